"""SQLite connections whose work runs in threads and can be stopped at any moment."""

import asyncio
import math
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, TypeVar

import anyio

from tidewheel.actors.archival.backend import Locked, TooLong

Value = TypeVar("Value")
Mode = Literal["ro", "rw", "rwc"]

_PATIENCE = 5.0
# SQLite's own wait for a lock cannot be interrupted, so it is kept short and repeated.
_BUSY_WAIT = 0.004
_STEPS_BETWEEN_LOOKS = 50_000


class Stopped(Exception):
    """The task that wanted this work was cancelled."""


class Stoppable:
    """A connection, or the owner of some, which `in_thread` tells when to stop."""

    stopping = False


class Connection(Stoppable):
    """Used by one thread at a time, through `in_thread`."""

    def __init__(self, path: Path, mode: Mode, owner: Stoppable | None = None) -> None:
        self._owner = owner
        self._deadline = math.inf
        self.raw = sqlite3.connect(
            _uri(path, mode),
            uri=True,
            timeout=_BUSY_WAIT,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=16,
        )
        self.raw.set_progress_handler(self._must_stop, _STEPS_BETWEEN_LOOKS)

    def execute(self, sql: str, values: Sequence[Any] = ()) -> sqlite3.Cursor:
        return self._patiently(lambda: self.raw.execute(sql, values))

    def rows(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        return self._patiently(lambda: self.raw.execute(sql, values).fetchall())

    def value(self, sql: str, values: Sequence[Any] = ()) -> Any:
        rows = self.rows(sql, values)
        return rows[0][0] if rows else None

    def has_table(self, schema: str, name: str) -> bool:
        sql = f"SELECT 1 FROM {schema}.sqlite_master WHERE name = ? COLLATE NOCASE"
        return bool(self.value(sql, [name]))

    @contextmanager
    def transaction(
        self, kind: Literal["DEFERRED", "IMMEDIATE"] = "IMMEDIATE", commit_wait: float = _PATIENCE
    ) -> Iterator[None]:
        self.execute(f"BEGIN {kind}")
        try:
            yield
            self._patiently(lambda: self.raw.execute("COMMIT"), commit_wait)
        finally:
            self.raw.rollback()

    @contextmanager
    def attached(self, path: Path, mode: Mode) -> Iterator[None]:
        """Open a period's file as the schema `archive`."""
        self.execute("ATTACH ? AS archive", [_uri(path, mode)])
        try:
            # EXTRA also syncs the journal's removal; without it a power cut could undo a copy.
            self.execute("PRAGMA archive.synchronous = EXTRA")
            self.execute("PRAGMA archive.cache_size = -12000")
            # A new file is then written in fewer calls.
            self.execute("PRAGMA archive.page_size = 16384")
            yield
        finally:
            self.raw.execute("DETACH archive")

    @contextmanager
    def until(self, deadline: float) -> Iterator[None]:
        """Raise `TooLong` from any statement that is running at `deadline`."""
        self._deadline = deadline
        try:
            yield
        finally:
            self._deadline = math.inf

    def _must_stop(self) -> bool:
        return self._cancelled or time.monotonic() > self._deadline

    @property
    def _cancelled(self) -> bool:
        return (self._owner or self).stopping

    def _patiently(self, statement: Callable[[], Value], patience: float = _PATIENCE) -> Value:
        give_up = time.monotonic() + patience
        waited = False
        while not self._must_stop() and not (waited and time.monotonic() > give_up):
            try:
                return statement()
            except sqlite3.OperationalError as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                waited = code == sqlite3.SQLITE_BUSY
                if waited:
                    time.sleep(0.001)
                elif code != sqlite3.SQLITE_INTERRUPT or not self._must_stop():
                    raise
        raise Stopped if self._cancelled else Locked if waited else TooLong


async def in_thread(work: Callable[[], Value], *connections: Stoppable) -> Value:
    """Run `work`. If cancelled, stop its statements and wait until it has rolled back."""
    loop = asyncio.get_running_loop()
    done: asyncio.Future[Value] = loop.create_future()

    def run() -> None:
        try:
            loop.call_soon_threadsafe(done.set_result, work())
        except Exception as error:
            loop.call_soon_threadsafe(done.set_exception, error)

    # Not a pool: a wave's long statements must not queue with the daemon's other threaded work.
    threading.Thread(target=run, name="archival").start()
    try:
        await asyncio.wait([done])
    except asyncio.CancelledError:
        for connection in connections:
            connection.stopping = True
        with anyio.CancelScope(shield=True):
            while not done.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([done])
        for connection in connections:
            connection.stopping = False
        done.exception()
        raise
    return done.result()


def _uri(path: Path, mode: Mode) -> str:
    return f"{path.absolute().as_uri()}?mode={mode}"
