"""What table archival needs from a database."""

import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, Generic, Protocol, TypeVar

import anyio
import msgspec

from tidewheel.actors.archival.results import Restored
from tidewheel.actors.archival.selection import Selection, Span

Session = TypeVar("Session")


class Setback(Exception):
    """A batch was undone and nothing moved. A smaller one may succeed."""


class Changed(Setback):
    def __init__(self) -> None:
        super().__init__("rows kept changing, or a trigger kept them from being deleted")


class Locked(Setback):
    def __init__(self) -> None:
        super().__init__("another connection kept a table or the database locked")


class RowLocked(Setback):
    def __init__(self) -> None:
        super().__init__("another connection kept rows locked")


class TooLong(Setback):
    def __init__(self) -> None:
        super().__init__("a family cannot be moved within max_lock; raise it for a quiet hour")


class Batch(msgspec.Struct, frozen=True, kw_only=True):
    """One attempt to move the first due families of a span."""

    families: int = 0
    rows: int = 0
    last_key: str | None = None  # None: the span has no more
    lock_seconds: float = 0
    beside_writers: bool = False
    setback: Setback | None = None


class Findings(msgspec.Struct, frozen=True, kw_only=True):
    """The archive, counted and compared with the batch records."""

    batches: int = 0
    families: int = 0
    rows: int = 0
    unsettled: int = 0
    strays: int = 0
    problems: list[str] = []


class Backend(Protocol):
    @property
    def selection(self) -> Selection: ...

    @property
    def workers(self) -> int:
        """How many connections may usefully work at once."""

    async def read(self, sql: str) -> Sequence[Sequence[Any]]:
        """Query the source."""

    async def recover(self) -> None:
        """Create the bookkeeping, and settle what a crash left. The first step that writes."""

    async def prepare(self, spans: Sequence[Span]) -> None:
        """Make the archive ready for a wave."""

    async def move(self, span: Span, limit: int, child: int) -> Batch:
        """Move at most `limit` families, whole or not at all, recording them as `child`'s."""

    async def confirm(self, child: int, span: Span) -> Findings:
        """Find what an ended child moved, and make sure that it is final."""

    async def audit(self) -> Findings: ...

    async def restore(self, key: Sequence[str]) -> Restored: ...

    async def release(self, key: Sequence[str]) -> bool: ...


def new_id() -> int:
    """A number for a batch or a child: ordered by time, and distinct between processes."""
    return time.time_ns() // 1000 << 10 | secrets.randbits(10)


def miscount(batch: int, table: str, period: str, recorded: int, found: int) -> str:
    return (
        f"{table!r} in {period}: batch {batch} is recorded with {recorded:,} rows, "
        f"but the archive has {found:,}"
    )


class Sessions(Generic[Session]):
    """Connections that are opened as needed, and kept unless their last use went wrong."""

    def __init__(
        self,
        connect: Callable[[], Awaitable[Session]],
        disconnect: Callable[[Session], Awaitable[None]],
    ) -> None:
        self._connect = connect
        self._disconnect = disconnect
        self._idle: list[Session] = []

    @asynccontextmanager
    async def borrow(self) -> AsyncIterator[Session]:
        session = self._idle.pop() if self._idle else await self._connect()
        try:
            yield session
        except BaseException:
            # Whatever broke this one has probably broken the idle ones too.
            self._idle.append(session)
            await self.close()
            raise
        self._idle.append(session)

    async def close(self) -> None:
        sessions, self._idle = self._idle, []
        with anyio.CancelScope(shield=True):
            for session in reversed(sessions):
                await self._disconnect(session)
