"""A move in reverse, in one transaction with the hold that keeps later runs off the family."""

from collections.abc import Sequence

import asyncpg

from tidewheel.actors.archival import restoring
from tidewheel.actors.archival.family import BATCH, PERIOD, Family, Member, listed, quote
from tidewheel.actors.archival.postgres.catalog import exists
from tidewheel.actors.archival.postgres.connection import Connection, row_count
from tidewheel.actors.archival.postgres.schema import Schema
from tidewheel.actors.archival.postgres.shape import Shape, key_texts, typed_key
from tidewheel.actors.archival.postgres.transfer import BY_INDEX, lock_tables
from tidewheel.errors import Invalid


class Return:
    """One family's way back. `$1` is its key throughout."""

    def __init__(
        self, connection: Connection, shape: Shape, schema: Schema, key: Sequence[str]
    ) -> None:
        self._connection = connection
        self._shape = shape
        self._family = shape.family
        self._schema = schema
        self._key = key
        self._texts = _as_texts(shape.family, key)
        self._given = f"(SELECT {typed_key(shape.family, '$1::text[]')})"

    async def restore(self) -> tuple[str, dict[str, int]]:
        """Returns the first day of the family's period, and its rows in each table."""
        family, connection = self._family, self._connection
        await self._check_key()
        async with connection.transaction(isolation="read_committed"):
            await lock_tables(connection, self._shape)
            await connection.execute(BY_INDEX)
            parents, batch, period = await self._find()
            live = family.join(family.root, self._given)
            if await connection.fetchval(f"SELECT count(*) FROM {live}", self._texts):
                raise restoring.in_use(family, self._key)
            if batch is None:
                raise restoring.not_archived(family, self._key)
            parents = f"(SELECT t.* FROM {parents} AND t.{BATCH} = {batch})"
            share = f"batch = {batch} AND period = '{period}'"
            records = f"SELECT table_name, columns FROM {self._schema.records} WHERE {share}"
            had = {row[0]: row[1] for row in await connection.fetch(records)}
            for name in had.keys() - {member.table.name for member in family.members}:
                raise restoring.left_out(name)
            rows = {}
            for member in family.members:
                name = member.table.name
                rows[name] = await self._insert(
                    member, parents, had.get(name, member.table.column_names)
                )
            for member in reversed(family.members):
                await self._remove(member, parents, rows[member.table.name], share)
            await connection.execute(
                f"INSERT INTO {self._schema.holds} SELECT $2, {key_texts(family, 't')}, $3 "
                f"FROM {live} AND NOT EXISTS (SELECT FROM {self._holds()})",
                self._texts,
                family.root.table.name,
                family.key_columns,
            )
        return period, rows

    async def release(self) -> bool:
        await self._check_key()
        if not await exists(self._connection, self._schema.holds):
            return False
        sql = f"DELETE FROM {self._holds()} RETURNING true"
        return bool(await self._connection.fetch(sql, self._texts, self._family.root.table.name))

    def _holds(self) -> str:
        # Compared as values: 1.0 and 1.00, or one instant in two zones, are the same key.
        held = f"(SELECT {typed_key(self._family, 'h.key')}) AS t"
        return (
            f"{self._schema.holds} AS h WHERE CASE WHEN h.root = $2 THEN EXISTS "
            f"(SELECT FROM {held}, {self._given} AS p "
            f"WHERE {self._family.root.linked('t', 'p')}) END"
        )

    async def _check_key(self) -> None:
        try:
            await self._connection.fetch(f"SELECT p::text FROM {self._given} AS p", self._texts)
        except asyncpg.DataError:
            root = self._family.root.table
            types = ", ".join(root.column(term.column).type for term in self._family.key)
            raise Invalid(
                f"{restoring.shown(self._key)} is not a key of {root.name!r}; expected ({types})"
            ) from None

    async def _find(self) -> tuple[str, int | None, str]:
        """The family that last had the key, locked against another restore."""
        root = self._family.root
        parents = (
            f"{self._given} AS p, {self._schema.archived(root.table)} AS t "
            f"WHERE {root.linked('t', 'p')}"
        )
        found = await self._connection.fetchrow(
            f"SELECT t.{BATCH}, t.{PERIOD}::text FROM {parents} "
            "ORDER BY 1 DESC LIMIT 1 FOR UPDATE OF t",
            self._texts,
        )
        return (parents, found[0], found[1]) if found else (parents, None, "")

    async def _insert(self, member: Member, parents: str, had: Sequence[str]) -> int:
        table, rows = member.table, self._family.join(member, parents, self._schema.archived)
        for name in restoring.dropped_columns(table, had):
            if await self._connection.fetchval(
                f"SELECT count(t.{quote(name)}) FROM {rows}", self._texts
            ):
                raise restoring.would_lose(table, name)
        columns = restoring.columns_to_restore(table, had)
        status = await self._connection.execute(
            f"INSERT INTO {table.sql} ({listed(columns)}) OVERRIDING SYSTEM VALUE "
            f"SELECT {listed(columns, 't')} FROM {rows}",
            self._texts,
        )
        return row_count(status)

    async def _remove(self, member: Member, parents: str, inserted: int, share: str) -> None:
        join = self._family.join(member, parents, self._schema.archived)
        status = await self._connection.execute(
            f"DELETE FROM {join.table} USING {join.above} WHERE {join.condition}", self._texts
        )
        if row_count(status) != inserted:
            raise restoring.rejected(f"a trigger skipped rows of {member.table.name!r}")
        await self._connection.execute(
            f"UPDATE {self._schema.records} SET restored = restored + {inserted} "
            f"WHERE {share} AND table_name = $1",
            member.table.name,
        )


def _as_texts(family: Family, key: Sequence[str]) -> list[str]:
    texts = []
    for term, part in zip(family.key, key, strict=True):
        is_binary = family.root.table.column(term.column).type == "bytea"
        binary = restoring.binary_key(part) if is_binary else None
        texts.append(part if binary is None else f"\\x{binary.hex()}")
    return texts
