"""The source database: its current shape, its readers, and its one polite writer."""

import math
import sqlite3
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

import anyio
import msgspec

from tidewheel.actors.archival.backend import Sessions
from tidewheel.actors.archival.family import Family, Member, listed, literal, quote
from tidewheel.actors.archival.selection import Selection, Standing
from tidewheel.actors.archival.settings import ArchiveTables
from tidewheel.actors.archival.sqlite import dates, receipts
from tidewheel.actors.archival.sqlite.catalog import read_family
from tidewheel.actors.archival.sqlite.connection import Connection, Mode, in_thread

Value = TypeVar("Value")

# Without WAL a commit waits for readers, and the whole application waits behind that commit.
_COMMIT_WAIT = 0.04


def gap_after(held: float) -> float:
    """How long to leave the lock free, so that a writer who began to wait meanwhile gets it.

    SQLite's busy handler tries again at most 25 ms apart for 128 ms, and then 50 ms apart.
    """
    return min(held + 0.003, 0.027) if held < 0.12 else min(held / 2 + 0.002, 0.102)


class _Turns:
    """Every job on one file takes turns, or each would fill the gaps that the others leave."""

    def __init__(self) -> None:
        self.lock = anyio.Lock()
        self.free_at = -math.inf


_turns: WeakValueDictionary[Path, _Turns] = WeakValueDictionary()


class Shape(msgspec.Struct, frozen=True):
    schema_version: int
    selection: Selection


class Source:
    shape: Shape
    writer: Connection
    wal: bool

    def __init__(self, job: ArchiveTables, path: Path, cutoff: int, *, writing: bool) -> None:
        self.job = job
        self.path = path
        self._cutoff = cutoff
        self._writing = writing
        self._turns = _turns.setdefault(path, _Turns())
        self._opened: set[Connection] = set()
        self.readers = Sessions(self._open_reader, self._close)
        self.lock_seconds = 0.0  # of the last write
        # As the writer last saw it. Only other connections' commits change it.
        self.data_version: int | None = None

    async def open(self) -> None:
        # Only a connection that can write rolls back a crashed transaction, or removes the WAL
        # files that opening creates. It would also checkpoint those that were already there.
        reading = not self._writing and Path(f"{self.path}-wal").exists()
        writer = self.writer = await self._connect("ro" if reading else "rw")

        def inspect() -> None:
            self.wal = writer.value("PRAGMA main.journal_mode") == "wal"
            writer.execute("PRAGMA main.synchronous = EXTRA")
            writer.execute("PRAGMA foreign_keys = OFF")
            # Left to the commit, the usual passive checkpoint would count as time under lock.
            writer.execute("PRAGMA wal_autocheckpoint = 0")
            self.data_version = writer.value("PRAGMA main.data_version")
            self.shape = self._inspect(writer)

        await in_thread(inspect, writer)

    async def close(self) -> None:
        await self.readers.close()
        with anyio.CancelScope(shield=True):
            for connection in list(self._opened):
                await self._close(connection)

    async def read(self, work: Callable[[Connection], Value]) -> Value:
        async with self.readers.borrow() as reader:
            return await in_thread(lambda: work(reader), reader)

    async def write(
        self, work: Callable[[Connection], Value], *also: Connection, reading: Path | None = None
    ) -> Value:
        """Run `work` in a write transaction, once the application has had its turn."""

        def run() -> Value:
            with self.writer.attached(reading, "ro") if reading else nullcontext():
                return self._transact(work)

        async with self._turns.lock:
            await anyio.sleep(max(0, self._turns.free_at - time.monotonic()))
            return await in_thread(run, self.writer, *also)

    def _transact(self, work: Callable[[Connection], Value]) -> Value:
        locked = None
        try:
            with self.writer.transaction(commit_wait=_COMMIT_WAIT):
                locked = time.monotonic()
                self.data_version = self.writer.value("PRAGMA main.data_version")
                result = work(self.writer)
        finally:
            if locked is not None:
                self.lock_seconds = time.monotonic() - locked
                self._turns.free_at = time.monotonic() + gap_after(self.lock_seconds)
        if self.wal:
            # The commit stands whatever happens to this, and any later checkpoint does its work.
            with suppress(sqlite3.OperationalError):
                self.writer.raw.execute("PRAGMA main.wal_checkpoint(PASSIVE)").fetchall()
        return result

    def current_shape(self, connection: Connection) -> Shape:
        """The shape as it is now. If the schema has changed, every check runs again."""
        if connection.value("PRAGMA main.schema_version") != self.shape.schema_version:
            self.shape = self._inspect(connection)
        return self.shape

    def _inspect(self, connection: Connection) -> Shape:
        with connection.transaction("DEFERRED"):
            version = connection.value("PRAGMA main.schema_version")
            family = read_family(connection, self.job)
            has_receipts = connection.has_table("main", receipts.NAME)
        alias = quote(family.root.table.name)
        date = f"{alias}.{quote(family.date.name)}"
        holds: dict[Standing, str] = {}
        if has_receipts:
            receipts.check_holds(connection, family)
            holds["restored"] = receipts.is_held(family, alias)
        if owners := [_owns_top_id(family, m, alias) for m in family.members if m.table.reuses_ids]:
            holds["newest"] = " OR ".join(owners)
        selection = Selection(
            family=family,
            where=self.job.where,
            old=dates.is_old(self.job, date, self._cutoff),
            period=dates.period(self.job, date),
            holds=holds,
            key_literal=_key_literal(family, alias),
        )
        return Shape(version, selection)

    async def _open_reader(self) -> Connection:
        return await self._connect("ro")

    async def _connect(self, mode: Mode) -> Connection:
        def connect() -> Connection:
            connection = Connection(self.path, mode)
            self._opened.add(connection)
            connection.execute("PRAGMA main.cache_size = -12000")
            connection.execute("ATTACH ':memory:' AS batch")
            dates.install_zone(connection, self.job)
            return connection

        return await in_thread(connect)

    async def _close(self, connection: Connection) -> None:
        self._opened.discard(connection)
        await in_thread(connection.raw.close)


def _owns_top_id(family: Family, member: Member, alias: str) -> str:
    top = f"SELECT max({quote(member.table.rowid)}) FROM {member.table.sql}"
    tables, tests = [f"{member.table.sql} AS m0"], [f"m0.{quote(member.table.rowid)} = ({top})"]
    while member.parent:
        below, above = f"m{len(tables) - 1}", f"m{len(tables)}"
        tables.append(f"{member.parent.table.sql} AS {above}")
        for own, target in zip(member.link, member.targets, strict=True):
            tests.append(target.equals(above, f"{below}.{quote(own.column)}"))
        member = member.parent
    owner = listed((term.column for term in family.key), f"m{len(tables) - 1}")
    key = ", ".join(term.sql(alias) for term in family.key)
    path = f"{' CROSS JOIN '.join(tables)} WHERE {' AND '.join(tests)}"
    return f"({key}) IS (SELECT {owner} FROM {path})"


def _key_literal(family: Family, alias: str) -> str:
    parts = []
    for term in family.key:
        column = f"{alias}.{quote(term.column)}"
        # As hex, because text may hold a NUL or not be UTF-8.
        text = f"'(x''' || hex({column}) || ''' || '''')'"
        value = f"CASE typeof({column}) WHEN 'text' THEN {text} ELSE quote({column}) END"
        parts.append(f"{value} || {literal(term.collate)}")
    return " || ', ' || ".join(parts)
