"""Tables and labelled values. rich is imported only when one is drawn."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import click

from tidewheel.daemon.cli.text import plain, shown

if TYPE_CHECKING:
    from rich.text import Text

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


def light(word: str) -> "Text":
    from rich.text import Text

    return Text(f"● {word}", COLOURS.get(word, ""))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> None:
    """Aligned columns, a line a row, so that grep and awk can read it. Only the last is cut."""
    from rich.cells import cell_len
    from rich.console import Console
    from rich.text import Text

    cells = [[c if isinstance(c, Text) else Text(shown(c)) for c in row] for row in rows]
    if not cells and empty:
        click.echo(empty)
        return
    cells.insert(0, [Text(heading.upper(), "bold") for heading in headings])
    widths = [max(cell_len(row[n].plain) for row in cells) for n in range(len(headings))]
    console = Console()
    room = max(console.width - sum(widths[:-1]) - 2 * len(widths), 20)
    for row in cells:
        if console.is_terminal:
            row[-1].truncate(room, overflow="ellipsis")
        for cell, width in zip(row[:-1], widths, strict=False):
            cell.pad_right(width + 2 - cell_len(cell.plain))
        if console.is_terminal:
            console.print(Text("").join(row), soft_wrap=True)
        else:
            sys.stdout.write("".join(cell.plain for cell in row) + "\n")


def fields(values: Mapping[str, object]) -> None:
    """One labelled value a line. Those that are None are left out."""
    width = max(map(len, values))
    for label, value in values.items():
        if value is not None:
            click.echo(f"{plain(label):{width}}  {shown(value)}")


def block(text: str, indent: int = 2) -> None:
    for line in plain(text.rstrip().replace("\r\n", "\n"), lines=True).split("\n"):
        click.echo(" " * indent + line)
