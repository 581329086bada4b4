"""The `into` schema: partitioned tables that follow the source's, and the batch records."""

import hashlib
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from datetime import date, timedelta

from tidewheel.actors.archival.family import (
    BATCH,
    PERIOD,
    Column,
    Family,
    Member,
    Table,
    listed,
    literal,
    quote,
)
from tidewheel.actors.archival.postgres.catalog import exists, read_columns
from tidewheel.actors.archival.postgres.connection import Connection
from tidewheel.actors.archival.postgres.shape import HOLDS, bare_type
from tidewheel.actors.archival.selection import period_name
from tidewheel.actors.archival.settings import Partition
from tidewheel.errors import Invalid

_BOOKKEEPING = """
CREATE TABLE IF NOT EXISTS {records} (
    batch bigint NOT NULL,
    period date NOT NULL,
    table_name text NOT NULL,
    child bigint NOT NULL,              -- which of a wave's children moved it
    rows bigint NOT NULL,
    restored bigint NOT NULL DEFAULT 0, -- how many of the rows have gone back
    columns text[] NOT NULL,            -- those that the source had then
    checked boolean NOT NULL DEFAULT false,
    PRIMARY KEY (batch, period, table_name)
);
CREATE INDEX IF NOT EXISTS tidewheel_batches_child ON {records} (child);
CREATE TABLE IF NOT EXISTS {holds} (root text, key text[], held_by text, PRIMARY KEY (root, key))"""


class Schema:
    """Periods are dates, not instants, so that no session's time zone can shift their bounds."""

    def __init__(self, name: str, partition: Partition) -> None:
        self.name = name
        self._partition = partition
        self.records = f"{quote(name)}.tidewheel_batches"
        self.holds = f"{quote(name)}.{HOLDS}"
        self.periods: set[date] = set()  # that are known to have their partitions

    def archived(self, table: Table) -> str:
        return f"{quote(self.name)}.{quote(table.name)}"

    async def check(self, connection: Connection, family: Family) -> list[str]:
        """Refuse an archive that cannot take the family. Returns the DDL that it still needs."""
        statements = []
        for member in family.members:
            statements += await self._missing(connection, member)
        return statements

    async def fit(self, connection: Connection, family: Family) -> None:
        """Create the schema and its tables, or widen them."""
        async with self._altering(connection):
            # IF NOT EXISTS would demand the right to create even what is there.
            if not await connection.fetchval("SELECT to_regnamespace($1)::oid", quote(self.name)):
                await connection.execute(f"CREATE SCHEMA {quote(self.name)}")
            if not await exists(connection, self.records, self.holds):
                await connection.execute(
                    _BOOKKEEPING.format(records=self.records, holds=self.holds)
                )
            for statement in await self.check(connection, family):
                await connection.execute(statement)

    async def add_periods(
        self, connection: Connection, family: Family, periods: Iterable[date]
    ) -> None:
        missing = sorted(set(periods) - self.periods)
        # A transaction can hold only so many locks.
        for some in (missing[at : at + 32] for at in range(0, len(missing), 32)):
            async with self._altering(connection):
                for member in family.members:
                    await self._add_partitions(connection, member.table, some)
            self.periods.update(some)

    @asynccontextmanager
    async def _altering(self, connection: Connection) -> AsyncIterator[None]:
        async with connection.transaction(isolation="read_committed"):
            await connection.execute(
                "SELECT pg_advisory_xact_lock(hashtext('tidewheel'), hashtext($1))", self.name
            )
            yield

    async def _missing(self, connection: Connection, member: Member) -> list[str]:
        table, archived = member.table, self.archived(member.table)
        note = f"Tidewheel's archive of {table.sql}"
        oid, comment = await connection.fetchval(
            "SELECT (to_regclass($1)::oid, obj_description(to_regclass($1), 'pg_class'))", archived
        )
        if oid is None:
            columns = ", ".join(f"{quote(column.name)} {column.type}" for column in table.columns)
            return [
                f"CREATE TABLE {archived} ({columns}, {BATCH} bigint NOT NULL, "
                f"{PERIOD} date NOT NULL) PARTITION BY RANGE ({PERIOD})",
                f"CREATE INDEX ON {archived} ({listed(term.column for term in member.link)})",
                f"COMMENT ON TABLE {archived} IS {literal(note)}",
            ]
        present = {column.name: column.type for column in await read_columns(connection, oid)}
        foreign = (comment or "").startswith("Tidewheel's archive of ") and comment != note
        if BATCH not in present or foreign:
            raise Invalid(f"{archived} is not the archive of {table.sql}; name another `into`")
        for column in table.columns:
            if present.get(column.name, column.type) != column.type:
                raise Invalid(
                    f"{column.name!r} of {table.name!r} is {column.type} but is "
                    f"{present[column.name]} in the archive, which could alter its values; run: "
                    f"ALTER TABLE {archived} ALTER {quote(column.name)} TYPE {column.type}"
                    f"{_conversion(column)};"
                )
        return [
            f"ALTER TABLE {archived} ADD COLUMN {quote(column.name)} {column.type}"
            for column in table.columns
            if column.name not in present
        ]

    async def _add_partitions(
        self, connection: Connection, table: Table, periods: list[date]
    ) -> None:
        archived = self.archived(table)
        existing = await connection.fetchval(
            "SELECT ARRAY(SELECT pg_get_expr(relpartbound, oid) FROM pg_class "
            "JOIN pg_inherits ON inhrelid = oid WHERE inhparent = $1::text::regclass)",
            archived,
        )
        # Each reads: FOR VALUES FROM ('2021-03-01') TO ('2021-04-01')
        taken = [parts[1::2] for text in existing if len(parts := text.split("'")) == 5]
        statements = []
        for day in periods:
            start, end = str(day), str(self._next_period(day))
            period = period_name(day, self._partition)
            if any(low <= start and end <= high for low, high in taken):
                continue
            if any(low < end and start < high for low, high in taken):
                raise Invalid(
                    f"{archived} already has shorter partitions within {period}; "
                    "set `partition` as it was, or name another `into`"
                )
            partition = f"{quote(self.name)}.{quote(_partition_name(table.name, period))}"
            # PARTITION OF would lock out the archive's readers; ATTACH does not.
            statements += [
                f"CREATE TABLE {partition} (LIKE {archived})",
                f"ALTER TABLE {archived} ATTACH PARTITION {partition} "
                f"FOR VALUES FROM ('{start}') TO ('{end}')",
            ]
        if statements:
            await connection.execute("; ".join(statements))

    def _next_period(self, start: date) -> date:
        if self._partition == "day":
            return start + timedelta(days=1)
        if self._partition == "month":
            return (start + timedelta(days=31)).replace(day=1)
        return start.replace(year=start.year + 1)


def _conversion(column: Column) -> str:
    """An enum needs a cast. To a type with a length, one would cut values short in silence."""
    kind = bare_type(column)
    return "" if "(" in kind else f" USING {quote(column.name)}::text::{kind}"


def _partition_name(table: str, period: str) -> str:
    if len(table.encode()) > 52:  # PostgreSQL would cut off the period, at 63 bytes
        digest = hashlib.sha256(table.encode()).hexdigest()[:8]
        table = f"{table.encode()[:43].decode(errors='ignore')}_{digest}"
    return f"{table}_{period.replace('-', '_')}"
