"""Read-only connections, so that no listing ever holds up the writer."""

import asyncio
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

import anyio

from tidewheel.actors.store.database import Connection, open_reader, storage_error

P = ParamSpec("P")
R = TypeVar("R")

_MOST = 4


class Readers:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._room = asyncio.Semaphore(_MOST)
        self._idle: list[Connection] = []

    async def read(
        self, query: Callable[Concatenate[sqlite3.Connection, P], R], *args: P.args, **_: P.kwargs
    ) -> R:
        """Run a query on one snapshot, which holds all that has been acknowledged."""
        async with self._room:
            try:
                if not self._idle:
                    await self._open()
                db = self._idle.pop()
                try:
                    return await db.run(_on_snapshot, query, args)
                except asyncio.CancelledError:
                    await db.interrupt()
                    raise
                finally:
                    self._idle.append(db)
            except sqlite3.Error as error:
                raise storage_error(error) or error from None

    async def _open(self) -> None:
        with anyio.CancelScope(shield=True):
            self._idle.append(await Connection.open(lambda: open_reader(self._path)))

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().close()


def _on_snapshot(db: sqlite3.Connection, query: Callable[..., R], args: tuple[object, ...]) -> R:
    if not db.in_transaction:
        db.execute("BEGIN")
    try:
        return query(db, *args)
    finally:
        db.rollback()
