"""Takes every event from structlog, and hands it to standard output, the file and the traces."""

import logging
import os
import select
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import structlog
from structlog.typing import EventDict

from tidewheel.daemon import systemd
from tidewheel.daemon.cli.text import readable_event, without_controls
from tidewheel.daemon.logs import files
from tidewheel.daemon.logs.events import RANKS, Event, Level, Selection, encode, make_event
from tidewheel.daemon.logs.outlet import Outlet, Trace

log = structlog.get_logger()

_PRIORITIES = {"debug": "<7>", "info": "<6>", "warning": "<4>", "error": "<3>"}


class Logbook:
    def __init__(self) -> None:
        self.level: Level = "info"
        self.traces: list[Trace] = []
        self._stdout: Outlet | None = None
        self._file: Outlet | None = None
        self._seq = 0
        self._in_order = threading.Lock()

    @contextmanager
    def opened(self, level: Level) -> Iterator[None]:
        self.level, self._stdout = level, Outlet(_Stream(sys.stdout.fileno()).write)
        structlog.configure(
            processors=[structlog.processors.format_exc_info, self._process],
            wrapper_class=structlog.make_filtering_bound_logger(logging.DEBUG),
            cache_logger_on_first_use=True,
        )
        logging.basicConfig(level=logging.WARNING, handlers=[_Libraries()], force=True)
        try:
            yield
        finally:
            for outlet in filter(None, (self._file, self._stdout)):
                outlet.close()

    def keep_in(self, folder: Path, size: int) -> None:
        """Only once the folder is this daemon's own, as two must never share a file."""
        if self._stdout:
            with suppress(OSError):
                self._seq = files.read(folder, Selection(), 0).last
            file = files.LogFile(folder, size)
            # The gap in the numbers is the file's own record of what was dropped.
            self._file = Outlet(lambda events: file.write([e for e in events if "seq" in e]))

    def flush(self) -> None:
        if self._file:
            self._file.flush()

    def record(self, event: Event) -> None:
        with self._in_order:
            if self._stdout and RANKS[event["level"]] >= RANKS[self.level]:
                if self._file:
                    event["seq"] = self._seq = self._seq + 1
                    self._file.put(event)
                self._stdout.put(event)
            for trace in self.traces:
                if trace.wanted.matches(event):
                    trace.put(event)

    def _process(self, _: object, method: str, fields: EventDict) -> EventDict:
        level = method if method in RANKS else "error"
        if self.traces or RANKS[level] >= RANKS[self.level]:
            name = fields.pop("event")
            self.record(make_event(level, name, **{k: _sound(v) for k, v in fields.items()}))
        raise structlog.DropEvent


# One for the process, as structlog's own configuration is.
logbook = Logbook()


class _Stream:
    """Readable lines on a terminal, and otherwise JSON, after a priority if journald reads it."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._terminal = os.isatty(fd)
        self._priorities = _PRIORITIES if systemd.is_journal(fd) else {}
        self._torn = False

    def write(self, events: list[Event]) -> int:
        text = b"\n" * self._torn + "".join(f"{self._line(e)}\n" for e in events).encode()
        sent = 0
        with suppress(OSError):
            while sent < len(text):
                try:
                    sent += os.write(self._fd, memoryview(text)[sent:])
                except BlockingIOError:
                    select.select([], [self._fd], [])
        unsent = events[max(text.count(b"\n", 0, sent) - self._torn, 0) :]
        self._torn = text[sent - 1 : sent] != b"\n" if sent else self._torn
        return sum(e["count"] if e["event"] == "log.dropped" else 1 for e in unsent)

    def _line(self, event: Event) -> str:
        if self._terminal:
            return readable_event(event)
        return self._priorities.get(event["level"], "") + without_controls(encode(event).decode())


class _Libraries(logging.Handler):
    """Left alone, they would write to standard error from the event loop, and could block it."""

    def emit(self, record: logging.LogRecord) -> None:
        # The lines after the first show values, which may be payloads.
        first = record.getMessage().partition("\n")[0]
        raised = record.exc_info and record.exc_info[0]
        log.warning(
            "library.warned", logger=record.name, error=first, type=raised and raised.__name__
        )


def _sound(value: object) -> object:
    """A file's name may hold bytes that are not UTF-8, which JSON cannot carry."""
    if isinstance(value, os.PathLike | BaseException):
        value = str(value)
    if isinstance(value, str) and not value.isascii():
        return value.encode(errors="backslashreplace").decode()
    return value
