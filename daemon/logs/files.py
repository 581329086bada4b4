"""The log on disk: two files of JSON lines, the older replaced when the newer is full.

Events are numbered without gaps, across restarts. So a number is a reader's place, and a gap says
how many were lost, whether to a full disk or to a reader that fell too far behind.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from tidewheel.daemon.logs.events import Event, EventPage, Selection, dropped, encode

NAMES = NAME, _OLDER = "events.log", "events.log.1"
MOST_EVENTS = 10_000


_BLOCK = 32 << 10
_FIELDS = {"seq", "at", "level", "event"}
_decode = msgspec.json.Decoder(Event).decode


class LogFile:
    def __init__(self, folder: Path, size: int) -> None:
        self._folder = folder
        self._half = size // 2

    def write(self, events: list[Event]) -> None:
        """It is opened each time, so it comes back after any failure, or if it is deleted."""
        lines = [encode(event) + b"\n" for event in reversed(events)]
        with suppress(OSError):
            while not self._append(lines):
                os.replace(self._folder / NAME, self._folder / _OLDER)

    def _append(self, lines: list[bytes]) -> bool:
        """Takes the lines that fit, from the end of the list. True if that was all of them."""
        with open(self._folder / NAME, "a+b", opener=_private) as file:
            size = file.tell()
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                size += file.write(b"\n")  # A crash or a full disk cut the last line short.
            while lines and (not size or size + len(lines[-1]) <= self._half):
                size += file.write(lines.pop())
        return not lines


def read(folder: Path, wanted: Selection, limit: int, after: int | None = None) -> EventPage:
    """The latest events that are wanted, oldest first. With `after`, only those that follow it."""
    found: list[Event] = []
    last = later = passed = 0
    for event in _newest_first(folder):
        seq = event["seq"]
        if later and seq >= later:
            continue  # The files were rotated between the opening of one and of the other.
        last = last or seq
        if after is not None and last < after:
            after = 0  # The numbers have gone back, so the place means nothing.
        gap = later - max(seq, after or 0) - 1
        if gap > 0:
            found.append(dropped(gap) | {"at": event["at"]})
        later = seq
        if len(found) >= limit if after is None else seq <= after:
            break
        if wanted.matches(event):
            if len(found) < limit:
                found.append(event)
            else:
                passed += 1
    else:
        if after is not None:
            passed += max(later - after - 1, 0)
    if passed:
        found.append(dropped(passed))
    return EventPage(found[::-1], last)


def _newest_first(folder: Path) -> Iterator[Event]:
    with ExitStack() as stack:
        files = []
        for name in NAMES:
            with suppress(FileNotFoundError):
                files.append(stack.enter_context(open(folder / name, "rb")))
        for file in files:
            for line in _backwards(file):
                try:
                    event = _decode(line)
                except ValueError:  # cut short, or still being written
                    continue
                if event.keys() >= _FIELDS:
                    yield event


def _backwards(file: BinaryIO) -> Iterator[bytes]:
    end, head = file.seek(0, os.SEEK_END), b""
    while end:
        start = max(end - _BLOCK, 0)
        head, *lines = (os.pread(file.fileno(), end - start, start) + head).split(b"\n")
        yield from reversed(lines)
        end = start
    yield head


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
