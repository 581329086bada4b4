"""The store actor: the only writer. It commits all that waits with one fsync, then replies."""

import asyncio
import os
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import anyio
import structlog

from tidewheel.actors.clock import Clock
from tidewheel.actors.runtime import Actor, Ready, settle
from tidewheel.actors.store import upkeep
from tidewheel.actors.store.database import Connection, open_writer, storage_error
from tidewheel.actors.store.readers import Readers
from tidewheel.actors.store.transaction import Changes, Transaction
from tidewheel.actors.targets.settings import Target
from tidewheel.errors import StorageError, TidewheelError

log = structlog.get_logger()

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

_UPKEEP_EVERY = 1.0


@dataclass(slots=True)
class _Request:
    operation: Callable[..., Any]
    args: tuple[Any, ...]
    futures: list[asyncio.Future[Any]]
    pooled: bool = False
    result: Any = None


class Store(Actor[_Request]):
    name = "store"

    def __init__(self, path: Path, clock: Clock) -> None:
        super().__init__()
        self.path = path
        self._name = bytes(path)
        self.clock = clock
        self.identity = ""
        self.fault: str | None = None
        self.targets: Mapping[str, Target] = {}
        self.on_commit: list[Callable[[Changes], None]] = []
        self.on_events: list[Callable[[Changes], None]] = []
        self.on_mend: list[Callable[[], None]] = []
        self._readers = Readers(path)
        self.read = self._readers.read
        self._loop = asyncio.get_running_loop()
        self._last: _Request | None = None
        self._upkeep: asyncio.TimerHandle | None = None
        self._upkeep_due = True
        self._inode: int | None = None

    def check_file(self) -> None:
        """SQLite would go on writing to a file that has lost its name, and so lose the writes."""
        try:
            same = self._inode is None or self._inode == os.stat(self._name).st_ino
        except OSError:
            same = False
        if not same:
            raise StorageError(
                f"{self.path} has been moved or deleted; put it back before the daemon is restarted"
            )

    def write(
        self, operation: Callable[Concatenate[Transaction, P], R], *args: P.args, **_: P.kwargs
    ) -> asyncio.Future[R]:
        """Operations run in the order given. The result comes only once it is on disk."""
        future = self._loop.create_future()
        self._last = None
        self.mailbox.put(_Request(operation, args, [future]))
        return future

    def write_pooled(
        self, operation: Callable[[Transaction, list[T]], Sequence[R | TidewheelError]], item: T
    ) -> asyncio.Future[R]:
        """Items that arrive in a row go to one call, which gives a result or an error for each."""
        future = self._loop.create_future()
        last = self._last
        if last is not None and last.operation is operation:
            last.args[0].append(item)
            last.futures.append(future)
        else:
            request = _Request(operation, ([item],), [future], pooled=True)
            self.mailbox.put(request)
            self._last = request
        return future

    async def run(self, ready: Ready) -> None:
        requests: list[_Request] = []
        self.check_file()
        try:
            db = await Connection.open(lambda: open_writer(self.path, self.clock.now()))
        except sqlite3.Error as error:
            raise StorageError(f"{self.path}: {storage_error(error) or error}") from error
        try:
            self.identity = await db.run(upkeep.identity)
            self._inode = os.stat(self.path).st_ino
            self.mailbox.wake()
            ready()
            while True:
                requests = await self.mailbox.take()
                self._last = None
                if requests:
                    await self._serve(db, requests)
                    self._plan_upkeep(_UPKEEP_EVERY)
                if self._upkeep_due:
                    await self._keep_up(db)
        finally:
            for request in requests:
                for future in request.futures:
                    settle(future, TidewheelError("the store stopped before it could answer"))
            with anyio.CancelScope(shield=True):
                await self._readers.close()
                await db.close()

    async def _serve(self, db: Connection, requests: list[_Request]) -> None:
        try:
            changes = await db.run(self._commit, requests)
        except (sqlite3.Error, StorageError) as error:
            changes, refusal = Changes(), self._failed(error)
            for request in requests:
                request.result = refusal
        for request in requests:
            if request.pooled and isinstance(request.result, list):
                for future, result in zip(request.futures, request.result, strict=True):
                    settle(future, result)
            else:
                for future in request.futures:
                    settle(future, request.result)
        for listener in self.on_commit:
            listener(changes)
        for listener in self.on_events if changes.eventful else ():
            listener(changes)

    def _commit(self, db: sqlite3.Connection, requests: list[_Request]) -> Changes:
        """Savepoints would tax every request, so a batch is redone without one that half wrote."""
        self.check_file()
        while True:
            db.execute("BEGIN IMMEDIATE")
            try:
                tx = Transaction(db, self.clock.now(), self.targets)
                if all(_apply(tx, request) for request in requests):
                    tx.commit()
                    return tx.changes
            finally:
                if db.in_transaction:
                    db.execute("ROLLBACK")

    def _failed(self, error: Exception) -> StorageError:
        refusal = storage_error(error)
        if refusal is None:
            raise error
        if self.fault is None:
            log.error("storage.failed", error=str(refusal))
        self.fault = str(refusal)
        return refusal

    def _plan_upkeep(self, delay: float) -> None:
        if self._upkeep is None:
            self._upkeep = self._loop.call_later(delay, self._ask_for_upkeep)

    def _ask_for_upkeep(self) -> None:
        self._upkeep, self._upkeep_due = None, True
        self.mailbox.wake()

    async def _keep_up(self, db: Connection) -> None:
        self._upkeep_due = False
        try:
            self.check_file()
            if self.fault:
                await db.run(upkeep.probe)
                self.fault = None
                log.info("storage.recovered")
                for listener in self.on_mend:
                    listener()
            again = await db.run(upkeep.tidy, self.path)
        except (sqlite3.Error, StorageError) as error:
            self._failed(error)
            again = _UPKEEP_EVERY / 2
        if again is not None:
            if self._upkeep:
                self._upkeep.cancel()
                self._upkeep = None
            self._plan_upkeep(again)


def _apply(tx: Transaction, request: _Request) -> bool:
    """Run one request. False means that it failed after writing."""
    if isinstance(request.result, Exception):
        return True
    written = tx.db.total_changes
    try:
        request.result = request.operation(tx, *request.args)
    except Exception as error:
        if isinstance(error, sqlite3.Error) and storage_error(error):
            raise
        request.result = error
        return tx.db.total_changes == written
    return True
