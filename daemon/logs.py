"""Sets structlog up: JSON lines, or readable ones on a terminal, and never a blocked daemon."""

import logging
import os
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import msgspec
import structlog
from structlog.typing import EventDict

from tidewheel.daemon.cli.text import readable_event

_MOST_WAITING = 10_000


class Outlet:
    """Writes lines on a thread of its own. If the reader stalls, lines are dropped and counted."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._lines: deque[str] = deque()
        self._dropped = 0
        self._wake = threading.Event()
        self._open = True
        self._thread = threading.Thread(target=self._write, name="log", daemon=True)
        self._thread.start()

    def msg(self, line: str) -> None:
        if len(self._lines) >= _MOST_WAITING:
            self._dropped += 1
            return
        self._lines.append(line)
        self._wake.set()

    debug = info = warning = error = msg

    def close(self) -> None:
        self._open = False
        self._wake.set()
        self._thread.join(1)

    def _write(self) -> None:
        with suppress(OSError), open(self._fd, "w", encoding="utf-8", closefd=False) as stream:
            while self._open or self._lines:
                self._wake.wait()
                self._wake.clear()
                lines = [self._lines.popleft() for _ in range(len(self._lines))]
                dropped, self._dropped = self._dropped, 0
                if dropped:
                    structlog.get_logger().warning("log.dropped", count=dropped)
                stream.write("".join(f"{line}\n" for line in lines))
                stream.flush()


@contextmanager
def logging_to_stdout(level: str) -> Iterator[None]:
    terminal = sys.stdout.isatty()
    colour = terminal and not os.environ.get("NO_COLOR")

    def render(_: object, method: str, event: EventDict) -> str:
        fields = {"at": datetime.now(UTC), "level": method, "event": event["event"]}
        fields.update((key, value) for key, value in event.items() if value is not None)
        line = msgspec.json.encode(fields, enc_hook=str).decode()
        return readable_event(msgspec.json.decode(line), colour) if terminal else line

    outlet = Outlet(sys.stdout.fileno())
    structlog.configure(
        processors=[structlog.processors.format_exc_info, render],
        wrapper_class=structlog.make_filtering_bound_logger(getattr(logging, level.upper())),
        logger_factory=lambda *_: outlet,
        cache_logger_on_first_use=True,
    )
    try:
        yield
    finally:
        outlet.close()
