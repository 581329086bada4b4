"""The SQLite back end: copy, decide, settle. Recovery is the last of those steps."""

import sqlite3
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from tidewheel.actors.archival.backend import Batch, Findings, Setback
from tidewheel.actors.archival.results import Context, Restored
from tidewheel.actors.archival.selection import Selection, Span
from tidewheel.actors.archival.settings import ArchiveTables
from tidewheel.actors.archival.sqlite import files, receipts
from tidewheel.actors.archival.sqlite.audit import Auditor, origins
from tidewheel.actors.archival.sqlite.connection import Connection, in_thread
from tidewheel.actors.archival.sqlite.files import Record
from tidewheel.actors.archival.sqlite.restore import Return, load_key
from tidewheel.actors.archival.sqlite.source import Source
from tidewheel.actors.archival.sqlite.transfer import Transfer
from tidewheel.errors import Conflict, Invalid, StorageError

_OLDEST_SQLITE = (3, 38)
_TIDY_SECONDS = 0.5


@asynccontextmanager
async def open_sqlite(
    job: ArchiveTables, context: Context, *, writing: bool
) -> AsyncIterator["Sqlite"]:
    path, folder = await in_thread(partial(_locate, job, context))
    source = Source(job, path, job.cutoff(context.now), writing=writing)
    backend = Sqlite(source, folder)
    try:
        await source.open()
        yield backend
    except (sqlite3.Error, OSError, Setback) as error:
        if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_NOTADB:
            raise Invalid(f"{path}, or a file in {folder}, is not a SQLite database") from None
        raise StorageError(f"cannot use {path} and its archive {folder} now: {error}") from None
    finally:
        try:
            # The next run would do this, but until then a cancelled batch's copy would linger.
            with anyio.move_on_after(_TIDY_SECONDS, shield=True), suppress(Exception):
                await backend.settle_own()
        finally:
            await source.close()


class Sqlite:
    def __init__(self, source: Source, folder: Path) -> None:
        self._source = source
        self._folder = folder
        self._ledger = 0
        self._unsettled: dict[int, Collection[str]] = {}
        self._settling = anyio.Lock()

    @property
    def selection(self) -> Selection:
        return self._source.shape.selection

    @property
    def workers(self) -> int:
        # Without WAL, overlapping readers would leave the application no moment to commit.
        return self._source.job.workers if self._source.wal else 1

    async def read(self, sql: str) -> Sequence[Sequence[Any]]:
        return await self._source.read(lambda reader: reader.rows(sql))

    async def recover(self) -> None:
        pending: dict[tuple[int, int], set[str]] = {}
        for period, record in await self._source.read(self._check_records):
            if record.state == "pending":
                pending.setdefault((record.batch, record.ledger), set()).add(period)
        for (batch, ledger), periods in pending.items():
            await self._settle(batch, ledger, periods)
        found = await self._source.read(receipts.ledger)
        self._ledger = found or await self._source.write(receipts.open_ledger)
        await self._source.read(self._source.current_shape)

    async def prepare(self, spans: Sequence[Span]) -> None:
        await self.settle_own()

    async def move(self, span: Span, limit: int, child: int) -> Batch:
        source, setback, lock_seconds = self._source, None, 0.0
        async with source.readers.borrow() as reader:
            transfer = Transfer(source, reader, self._folder, self._ledger)
            self._unsettled[transfer.id] = transfer.copies
            try:
                await in_thread(partial(transfer.copy, span, limit), reader)
                if transfer.families:
                    await source.write(partial(transfer.decide, child=child), reader)
                    lock_seconds = source.lock_seconds
            except Setback as error:
                setback = error
        await self._settle(transfer.id, self._ledger, transfer.copies)
        return Batch(
            families=transfer.families,
            rows=transfer.rows,
            last_key=transfer.last_key,
            lock_seconds=max(lock_seconds, 0 if source.wal else transfer.longest_read),
            beside_writers=transfer.beside_writers,
            setback=setback,
        )

    async def confirm(self, child: int, span: Span) -> Findings:
        await self.settle_own()
        return await self._source.read(partial(self._audit, child))

    async def audit(self) -> Findings:
        return await self._source.read(partial(self._audit, None))

    async def restore(self, key: Sequence[str]) -> Restored:
        await self.recover()
        back = Return(self.selection.family, key, self._folder)
        try:
            await self._source.read(partial(back.mark, ledger=self._ledger))
            path = files.path_of(self._folder, back.period)
            await self._source.write(partial(back.insert, ledger=self._ledger), reading=path)
        except Setback as error:
            raise Conflict(f"nothing was restored, because {error}; try again") from None
        finally:
            if back.period:
                self._unsettled[back.id] = [back.period]
        await self.settle_own()
        rows = {record.table_name: record.rows for record in back.records}
        return Restored(key=list(key), period=back.period, rows=rows)

    async def release(self, key: Sequence[str]) -> bool:
        family = self.selection.family
        if await self._source.read(receipts.ledger) is None:
            return False
        names = await self._source.read(lambda reader: load_key(reader, family, key))
        return await self._source.write(lambda writer: receipts.release(writer, family, names))

    async def settle_own(self) -> None:
        """Settle the batches of children that failed or were cancelled. None may be running."""
        async with self._settling:
            for batch, periods in list(self._unsettled.items()):
                await self._settle(batch, self._ledger, periods)

    async def _settle(self, batch: int, ledger: int, periods: Collection[str]) -> None:
        def standing(connection: Connection) -> str | None:
            if receipts.ledger(connection) != ledger:
                raise Conflict(
                    f"batch {batch} in {files.path_of(self._folder, min(periods))} is pending, but "
                    f"the table {receipts.NAME} that knew its fate is gone from {self._source.path}"
                    "; the copy may be the only one, so it is kept. Put that table back"
                )
            return receipts.outcome(connection, batch)

        def void(writer: Connection) -> str:
            if (found := standing(writer)) is None:
                receipts.write(writer, batch, "void")
            return found or "void"

        def apply(outcome: str | None, reader: Connection) -> bool:
            if outcome := outcome or standing(reader):
                for path in (files.path_of(self._folder, period) for period in periods):
                    with reader.attached(path, "rw"):
                        files.settle(reader, batch, outcome)
            return outcome is not None

        if periods and not await self._source.read(partial(apply, None)):
            await self._source.read(partial(apply, await self._source.write(void)))
        self._unsettled.pop(batch, None)

    def _check_records(self, reader: Connection) -> list[tuple[str, Record]]:
        """Each period's records, unless the archive has rows that did not leave this source."""
        found: list[tuple[str, Record]] = []
        for period in files.periods_in(self._folder):
            found += files.records_in(reader, self._folder, period)
        _, problems = origins(reader, self.selection.family.root.table.name, found)
        if problems:
            raise Conflict(problems[0])
        return found

    def _audit(self, child: int | None, reader: Connection) -> Findings:
        auditor = Auditor(reader, self._folder, self.selection.family)
        return auditor.audit_child(child) if child else auditor.audit_all(self._source.job.into)


def _locate(job: ArchiveTables, context: Context) -> tuple[Path, Path]:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise Invalid(f"table archival needs SQLite 3.38 or later, not {sqlite3.sqlite_version}")
    path = (context.folder / Path(job.source.value).expanduser()).resolve()
    folder = (context.folder / Path(job.into).expanduser()).resolve()
    own = context.own_database
    if not path.is_file():
        raise Invalid(f"the source {path} is not a file; give the path of a SQLite database")
    if own.exists() and path.samefile(own):
        raise Invalid(
            f"the source {path} is the daemon's own database; an archive-messages job archives that"
        )
    existing = (files.path_of(folder, period) for period in files.periods_in(folder))
    if folder == path or any(each.exists() and path.samefile(each) for each in existing):
        raise Invalid(f"the archive {folder} is, or holds, the source; point `into` elsewhere")
    if next(each for each in (folder, *folder.parents) if each.exists()).is_file():
        raise Invalid(f"the archive {folder} is not a folder; `into` gets one file a period")
    return path, folder
