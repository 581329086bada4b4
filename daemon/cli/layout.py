"""Tables and labelled values."""

import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence

import click

from tidewheel.daemon.cli.text import colour_allowed, plain, shown

COLOURS = {
    "green": "green",
    "done": "green",
    "yellow": "yellow",
    "running": "cyan",
    "red": "red",
    "failed": "red",
    "grey": "bright_black",
    "skipped": "bright_black",
}


def table(
    headings: Sequence[str],
    rows: Iterable[Sequence[object]],
    empty: str = "",
    colours: Iterable[str | None] = (),
) -> None:
    """Aligned columns, a line a row, so that grep and awk can read it.

    On a terminal the last column is cut to fit, and the first has the rows' `colours`.
    """
    from rich.cells import cell_len, set_cell_size

    cells = [list(map(shown, row)) for row in rows]
    if not cells and empty:
        click.echo(empty)
        return
    cells.insert(0, [heading.upper() for heading in headings])
    widths = [max(map(cell_len, column)) + 2 for column in zip(*cells, strict=True)][:-1]
    terminal = sys.stdout.isatty()
    room = max(shutil.get_terminal_size().columns - sum(widths) - 2, 20)
    for row in cells:
        row[:-1] = map(set_cell_size, row[:-1], widths)
        if terminal and cell_len(row[-1]) > room:
            row[-1] = set_cell_size(row[-1], room - 1) + "…"
    if terminal and colour_allowed():
        cells[0] = [click.style("".join(cells[0]), bold=True)]
        for row, colour in zip(cells[1:], colours, strict=False):
            row[0] = click.style(row[0], colour)
    click.echo("\n".join(map("".join, cells)))


def fields(values: Mapping[str, object]) -> None:
    """One labelled value a line. Those that are None are left out."""
    width = max(map(len, values))
    for label, value in values.items():
        if value is not None:
            click.echo(f"{plain(label):{width}}  {shown(value)}")


def block(text: str, indent: int = 2) -> None:
    for line in plain(text.rstrip().replace("\r\n", "\n"), lines=True).split("\n"):
        click.echo(" " * indent + line)
