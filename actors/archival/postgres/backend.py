"""The PostgreSQL back end. A batch is one transaction, so a crash leaves nothing to settle."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import date
from functools import partial
from typing import Any

import anyio
import asyncpg

from tidewheel.actors.archival import restoring
from tidewheel.actors.archival.backend import (
    Batch,
    Changed,
    Findings,
    Locked,
    RowLocked,
    Sessions,
    Setback,
    TooLong,
)
from tidewheel.actors.archival.family import PERIOD
from tidewheel.actors.archival.postgres.audit import Auditor
from tidewheel.actors.archival.postgres.catalog import exists
from tidewheel.actors.archival.postgres.connection import (
    FAILURES,
    Connection,
    connect,
    disconnect,
    explain,
)
from tidewheel.actors.archival.postgres.restore import Return
from tidewheel.actors.archival.postgres.schema import Schema
from tidewheel.actors.archival.postgres.shape import Shape, inspect
from tidewheel.actors.archival.postgres.transfer import Reshaped, Transfer, Unpartitioned
from tidewheel.actors.archival.results import Context, Restored
from tidewheel.actors.archival.selection import Selection, Span, period_name
from tidewheel.actors.archival.settings import ArchiveTables
from tidewheel.errors import Conflict, Invalid, StorageError
from tidewheel.times import SECOND


@asynccontextmanager
async def open_postgres(
    job: ArchiveTables, context: Context, *, writing: bool
) -> AsyncIterator["Postgres"]:
    sessions = Sessions(partial(connect, job, writing=writing), disconnect)
    try:
        backend = Postgres(job, job.cutoff(context.now), sessions)
        await backend.open()
        yield backend
    finally:
        await sessions.close()


class Postgres:
    _shape: Shape

    def __init__(self, job: ArchiveTables, cutoff: int, sessions: Sessions[Connection]) -> None:
        self._job = job
        self._cutoff = cutoff
        self._sessions = sessions
        self._schema = Schema(job.into, job.partition)

    @property
    def selection(self) -> Selection:
        return self._shape.selection

    @property
    def workers(self) -> int:
        return self._job.workers

    async def open(self) -> None:
        async with self._session() as connection:
            self._shape = await inspect(connection, self._job, self._cutoff)
            await self._schema.check(connection, self._shape.family)

    async def read(self, sql: str) -> Sequence[Sequence[Any]]:
        async with self._session() as connection:
            return [tuple(row) for row in await connection.fetch(sql)]

    async def recover(self) -> None:
        async with self._session() as connection:
            # The selection can heed restored families only once their table exists.
            if "restored" not in self.selection.holds:
                await self._schema.fit(connection, self._shape.family)
            await self._reshape(connection)

    async def prepare(self, spans: Sequence[Span]) -> None:
        async with self._session() as connection:
            periods: set[date] = set()
            for span in spans:
                sql = f"SELECT DISTINCT {PERIOD} FROM ({self.selection.parents(span)}) AS p"
                periods.update(row[0] for row in await connection.fetch(sql))
            await self._schema.add_periods(connection, self._shape.family, periods)

    async def move(self, span: Span, limit: int, child: int) -> Batch:
        async with self._session() as connection:
            while True:
                transfer = Transfer(connection, self._shape, self._schema)
                try:
                    return await self._attempt(connection, transfer, span, limit, child)
                except Reshaped:
                    await connection.execute("ROLLBACK")
                    await self._reshape(connection)
                except Unpartitioned:
                    await connection.execute("ROLLBACK")
                    await self._schema.add_periods(connection, self._shape.family, transfer.periods)

    async def confirm(self, child: int, span: Span) -> Findings:
        async with self._session() as connection:
            found = await Auditor(connection, self.selection, self._schema).audit_child(child, span)
            if not found.problems:
                # This commit waits for the disk, and so takes the child's own commits with it.
                await connection.execute(
                    f"UPDATE {self._schema.records} SET checked = true WHERE child = {child}"
                )
            return found

    async def audit(self) -> Findings:
        async with self._session() as connection:
            return await Auditor(connection, self.selection, self._schema).audit_all()

    async def restore(self, key: Sequence[str]) -> Restored:
        async with self._session() as connection:
            if not await exists(connection, self._schema.records):
                raise restoring.not_archived(self._shape.family, key)
            await self._schema.fit(connection, self._shape.family)
            try:
                day, rows = await Return(connection, self._shape, self._schema, key).restore()
            except Reshaped:
                raise Conflict("nothing was restored, as the tables changed; try again") from None
            except asyncpg.IntegrityConstraintViolationError as error:
                raise restoring.rejected(explain(error)) from None
        return Restored(key=list(key), period=period_name(day, self._job.partition), rows=rows)

    async def release(self, key: Sequence[str]) -> bool:
        async with self._session() as connection:
            return await Return(connection, self._shape, self._schema, key).release()

    async def _attempt(
        self, connection: Connection, transfer: Transfer, span: Span, limit: int, child: int
    ) -> Batch:
        setback: Setback | None = None
        started, allowed = anyio.current_time(), self._job.max_lock / SECOND
        try:
            await transfer.begin(allowed)
            started = anyio.current_time()
            # The search for a single parent locks nothing until it ends, so it may take its time.
            with anyio.fail_after(allowed if limit > 1 else None) as scope:
                await transfer.pick(span, limit)
                if limit == 1:
                    started = anyio.current_time()
                    scope.deadline = started + allowed
                if transfer.families:
                    await transfer.move(child)
        except Changed as error:
            setback = error
        except (TimeoutError, asyncpg.QueryCanceledError):
            setback = TooLong()
        except (asyncpg.LockNotAvailableError, asyncpg.TransactionRollbackError):
            setback = RowLocked() if transfer.families else Locked()
        await connection.execute("ROLLBACK" if setback else "COMMIT")
        return Batch(
            families=transfer.families,
            rows=transfer.rows,
            last_key=transfer.last_key,
            lock_seconds=anyio.current_time() - started,
            beside_writers=True,  # A server does not tell, and is seldom without.
            setback=setback,
        )

    async def _reshape(self, connection: Connection) -> None:
        shape = await inspect(connection, self._job, self._cutoff)
        await self._schema.fit(connection, shape.family)
        self._shape = shape

    @asynccontextmanager
    async def _session(self) -> AsyncIterator[Connection]:
        try:
            async with self._sessions.borrow() as connection:
                yield connection
        except asyncpg.InsufficientPrivilegeError as error:
            raise Invalid(f"{explain(error)}; grant that right to the source's role") from None
        except FAILURES as error:
            reason = self._job.without_password(explain(error))
            raise StorageError(f"{self._job.describe_source()}: {reason}") from None
