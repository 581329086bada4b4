"""`tidewheel logs`."""

import os
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click
import msgspec

from tidewheel.daemon.cli.options import ask, emit, given, remember
from tidewheel.daemon.cli.reaching import config_path, state_folder
from tidewheel.daemon.cli.text import readable_event
from tidewheel.daemon.logs import files
from tidewheel.daemon.logs.events import LEVELS, Event, EventPage, Events, Selection
from tidewheel.errors import ConnectionLost, NoDaemon, NotFound, Stopping

_POLL = 0.2
_AWAY = (NoDaemon, ConnectionLost, Stopping)


@click.command(epilog="Example: tidewheel logs -f --level debug --job monday")
@click.option("-f", "--follow", is_flag=True, help="Go on printing, across restarts too.")
@click.option(
    "-n", "--lines", type=click.IntRange(0, files.MOST_EVENTS), default=50, help="Default: 50."
)
@click.option(
    "--level",
    type=click.Choice(LEVELS),
    help="This level and above. With -f, debug traces live, whatever the daemon's own level.",
)
@click.option("--target", metavar="NAME")
@click.option("--job", metavar="NAME")
@click.option("--run", type=int, metavar="ID")
@click.option("--message", type=int, metavar="ID")
@remember
def logs(follow: bool, lines: int, **chosen: Any) -> None:
    """Print recent events. They are kept in a file, so this needs no daemon."""
    tail = _Tail(Selection(**{key: value for key, value in chosen.items() if value is not None}))
    tracing = chosen["level"] == "debug"
    if not follow:
        tail.catch_up(lines)
        if tracing and sys.stderr.isatty():
            click.echo("To see debug events as they happen, add -f.", err=True)
        return
    with suppress(KeyboardInterrupt):
        tail.follow(lines, tracing)


class _Tail:
    def __init__(self, wanted: Selection) -> None:
        self._wanted = wanted
        self._params = msgspec.structs.asdict(wanted)
        self._place: int | None = None
        self._printed_to = ""
        self._ahead = False
        self._socket_named = bool(given("socket") or os.environ.get("TIDEWHEEL_SOCKET"))
        # A socket alone does not say whose folder to read.
        self._folder = state_folder() if config_path() or not self._socket_named else None

    def follow(self, lines: int, tracing: bool) -> None:
        waiting = False
        while True:
            try:
                if tracing:
                    self._trace(lines)
                self.catch_up(lines)
                waiting = False
            except (*_AWAY, NotFound) as error:
                if self._place is None and not waiting:
                    click.echo(f"Waiting: {error}", err=True)
                waiting = True
                with suppress(*_AWAY):
                    self.catch_up(lines)
            time.sleep(_POLL)

    def catch_up(self, lines: int) -> None:
        page = self._read(lines if self._place is None else files.MOST_EVENTS)
        events = page.events
        # The file may lag behind a trace, have lost its end in a crash, or have been deleted.
        # Numbers then say nothing of what has been printed, so times do, until there is news.
        self._ahead |= page.last < (self._place or 0)
        if self._ahead:
            events = [e for e in events if "seq" in e and e["at"] > self._printed_to]
        self._place = page.last
        self._print(events)

    def _trace(self, lines: int) -> None:
        """Listens first and reads the file second, so that nothing falls between the two."""
        ask("logs.trace", Events, **self._params)
        self.catch_up(lines)
        while True:
            place = self._place or 0
            events = [e for e in ask("logs.next", Events).events if e.get("seq", place + 1) > place]
            self._place = max([place, *(event.get("seq", 0) for event in events)])
            self._print(events)

    def _print(self, events: list[Event]) -> None:
        for event in events:
            emit(event, partial(_show, event))
            self._printed_to, self._ahead = event["at"], False

    def _read(self, limit: int) -> EventPage:
        # The file comes first: it works beside a hung daemon, and does not make systemd start one.
        if not self._socket_named and (page := self._from_file(limit)):
            return page
        try:
            return ask("logs", EventPage, **self._params, limit=limit, after=self._place)
        except NoDaemon as error:
            if page := self._from_file(limit):
                return page
            advice = f"nor can {self._folder / files.NAME} be read" if self._folder else ""
            raise NoDaemon(
                f"{error}; {advice or 'or give --config, to read its log file'}"
            ) from None

    def _from_file(self, limit: int) -> EventPage | None:
        if self._folder and _has_log(self._folder):
            return files.read(self._folder, self._wanted, limit, self._place)
        return None


def _has_log(folder: Path) -> bool:
    return any(os.access(folder / name, os.R_OK) for name in files.NAMES)


def _show(event: Event) -> None:
    click.echo(readable_event(event))
