"""Counts the archive's rows against the batch records."""

from collections import Counter

from tidewheel.actors.archival.backend import Findings, miscount
from tidewheel.actors.archival.checks import is_link
from tidewheel.actors.archival.family import BATCH, PERIOD, Member, count_strays, listed
from tidewheel.actors.archival.postgres.catalog import exists
from tidewheel.actors.archival.postgres.connection import Connection
from tidewheel.actors.archival.postgres.schema import Schema
from tidewheel.actors.archival.postgres.transfer import BY_INDEX
from tidewheel.actors.archival.selection import Selection, Span


class Auditor:
    def __init__(self, connection: Connection, selection: Selection, schema: Schema) -> None:
        self._connection = connection
        self._family = selection.family
        self._schema = schema

    async def audit_all(self) -> Findings:
        async with self._connection.transaction(isolation="repeatable_read", readonly=True):
            rows = {}
            for member in self._family.members:
                if await exists(self._connection, table := self._schema.archived(member.table)):
                    rows[member] = f"{table} AS t"
            return await self._compare(rows, None)

    async def audit_child(self, child: int, span: Span) -> Findings:
        """Reaches the child's rows by key range and period, so that the cost stays flat."""
        async with self._connection.transaction(isolation="repeatable_read", readonly=True):
            ((batches, periods),) = await self._connection.fetch(
                "SELECT array_agg(DISTINCT batch)::text, array_agg(DISTINCT period)::text "
                f"FROM {self._schema.records} WHERE child = {child}"
            )
            if batches is None:
                return Findings()
            await self._connection.execute(BY_INDEX)
            ours = f"t.{BATCH} = ANY('{batches}') AND t.{PERIOD} = ANY('{periods}')"
            rows = {m: f"{self._rows_within(m, span)} AND {ours}" for m in self._family.members}
            return await self._compare(rows, child)

    def _rows_within(self, member: Member, span: Span) -> str:
        family, archived = self._family, self._schema.archived
        link = [term.column for term in member.link]
        if member.parent in (None, family.root) and member.targets == family.key:
            types = [family.root.table.column(term.column).type for term in family.key]
            if types == [member.table.column(name).type for name in link]:
                return f"{archived(member.table)} AS t WHERE {span.holds(link, 't')}"
        key = [term.column for term in family.key]
        parents = f"(SELECT * FROM {archived(family.root.table)} AS r WHERE {span.holds(key, 'r')})"
        return str(family.join(member, parents, archived))

    async def _compare(self, rows: dict[Member, str], child: int | None) -> Findings:
        records = []
        if await exists(self._connection, self._schema.records):
            records = await self._connection.fetch(
                f"SELECT batch, table_name, period::text, rows, restored "
                f"FROM {self._schema.records} "
                f"WHERE table_name = ANY($1) AND {'true' if child is None else f'child = {child}'}",
                [member.table.name for member in self._family.members],
            )
        found: dict[tuple[int, str, str], int] = {}
        for member, source in rows.items():
            kept = {tuple(r[:3]): r[3] - r[4] for r in records if r[1] == member.table.name}
            # A wave's check looks at each batch only if their total is wrong.
            total = f"SELECT count(*) FROM {source}"
            if child and await self._connection.fetchval(total) == sum(kept.values()):
                found |= kept
                continue
            for batch, period, count in await self._connection.fetch(
                f"SELECT t.{BATCH}, t.{PERIOD}, count(*) FROM {source} GROUP BY 1, 2"
            ):
                found[batch, member.table.name, str(period)] = count
        problems, totals = [], Counter[str]()
        for batch, table, period, moved, restored in records:
            if (count := found.pop((batch, table, period), 0)) != moved - restored:
                problems.append(miscount(batch, table, period, moved - restored, count))
            totals[table] += moved - restored if child is None else moved
        problems += (miscount(*name, 0, count) for name, count in found.items())
        return Findings(
            batches=len({record[0] for record in records}),
            families=totals[self._family.root.table.name],
            rows=totals.total(),
            strays=await self._count_strays(rows, trust_keys=child is not None),
            problems=problems,
        )

    async def _count_strays(self, rows: dict[Member, str], *, trust_keys: bool) -> int:
        strays = 0
        for member in self._family.members:
            if member.parent is None or member.parent not in rows:
                continue
            if trust_keys and any(is_link(key, member) for key in member.parent.table.references):
                continue
            targets = listed((term.column for term in member.targets), "t")
            parents = f"(SELECT DISTINCT {targets} FROM {rows[member.parent]})"
            strays += await self._connection.fetchval(count_strays(member, parents))
        return strays
