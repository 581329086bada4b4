"""`tidewheel top`."""

import os
import select
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from tidewheel.daemon.cli.options import ask, given, remember, tell
from tidewheel.daemon.cli.reaching import patience
from tidewheel.daemon.reports import Overview
from tidewheel.errors import NoDaemon, Stopping, StorageError

_EVERY = 1.0
_PATIENCE = 5.0
_ONCE_HEIGHT = 10_000


@click.command(epilog="Example: tidewheel top")
@click.option("--once", is_flag=True, help="Print one view and exit, as it does into a pipe.")
@remember
def top(once: bool) -> None:
    """Watch targets, jobs and failures live. Press q to leave."""
    from rich.console import Console
    from rich.live import Live

    from tidewheel.daemon.cli.top_screen import Screen

    console, screen = Console(highlight=False), Screen()
    if once or given("json") or not sys.stdout.isatty():
        with patience(_PATIENCE):
            tell("top", Overview, screen.update)
        if not given("json"):
            console.print(screen.draw(console.width, _ONCE_HEIGHT))
        return
    with patience(_PATIENCE):
        screen.update(ask("top", Overview))
    live = Live(console=console, screen=True, auto_refresh=False)
    with suppress(KeyboardInterrupt), _keyboard() as keys, live:
        while True:
            live.update(screen.draw(*console.size), refresh=True)
            if select.select(keys, [], [], _EVERY)[0] and os.read(keys[0], 64) in (b"", b"q", b"Q"):
                return
            try:
                with patience(_PATIENCE):
                    screen.update(ask("top", Overview))
            except (NoDaemon, Stopping, StorageError) as error:
                screen.trouble = str(error)


@contextmanager
def _keyboard() -> Iterator[list[int]]:
    """The descriptors on which keys arrive as they are pressed."""
    if not sys.stdin.isatty():
        yield []
        return
    fd = sys.stdin.fileno()
    before = termios.tcgetattr(fd)
    tty.setcbreak(fd)
    try:
        yield [fd]
    finally:
        termios.tcsetattr(fd, termios.TCSAFLUSH, before)
