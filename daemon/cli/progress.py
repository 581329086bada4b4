"""A progress bar with the rate and the time left, on standard error if that is a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console
from rich.text import Text


class _Rate(progress.ProgressColumn):
    def render(self, task: progress.Task) -> Text:
        return Text(f"{task.completed:,.0f} done, {task.speed or 0:,.0f}/s")


@contextmanager
def progress_bar(label: str, in_bytes: bool = False) -> Iterator[Callable[[int, int | None], None]]:
    """Yields a function that takes how much is done, and of what total."""
    console = Console(stderr=True)
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TransferSpeedColumn() if in_bytes else _Rate(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
