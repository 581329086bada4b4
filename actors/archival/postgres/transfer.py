"""One batch, as one transaction: lock from the top down, then move from the bottom up."""

from datetime import date

from tidewheel.actors.archival.backend import Changed, new_id
from tidewheel.actors.archival.family import BATCH, PERIOD, Family, Member, listed, quote
from tidewheel.actors.archival.postgres import catalog
from tidewheel.actors.archival.postgres.connection import Connection, row_count
from tidewheel.actors.archival.postgres.schema import Schema
from tidewheel.actors.archival.postgres.shape import Shape, bare_type
from tidewheel.actors.archival.selection import Span

# The planner knows little about a batch or a new partition, and one bad guess is quadratic.
# These make it go from the parents down, through the index of each link.
BY_INDEX = "SET LOCAL join_collapse_limit = 1; " + "; ".join(
    f"SET LOCAL enable_{plan} = off" for plan in ("seqscan", "hashjoin", "mergejoin", "material")
)
_EPOCH = "DATE '1970-01-01'"  # days since then are quicker to write and read than dates


class Reshaped(Exception):
    """The tables are no longer as they were checked."""


class Unpartitioned(Exception):
    """A parent's date has moved into a period that has no partitions yet."""


async def lock_tables(connection: Connection, shape: Shape) -> None:
    """Hold off schema changes, but not writers, and make sure that none came before."""
    await connection.execute(f"LOCK TABLE {', '.join(shape.tables)} IN ROW EXCLUSIVE MODE")
    if await catalog.fingerprint(connection, shape.tables) != shape.fingerprint:
        raise Reshaped


class Transfer:
    """Each step is a statement of its own, so that its snapshot is younger than the locks."""

    def __init__(self, connection: Connection, shape: Shape, schema: Schema) -> None:
        self.id = new_id()
        self.families = self.rows = 0
        self.last_key: str | None = None
        self.periods: list[date] = []
        self._connection = connection
        self._shape = shape
        self._schema = schema
        self._picked = _unpack(shape.family)
        self._arrays: list[str] = []

    async def begin(self, allowed: float) -> None:
        # The caller keeps to the `allowed` seconds. This frees the rows if it is killed or frozen.
        self._backstop = min(round(allowed * 1000) + 1000, 2**31 - 1)
        # A crash undoes both halves of a batch together, and each wave ends with a synced commit.
        await self._connection.execute(
            "BEGIN ISOLATION LEVEL READ COMMITTED; "
            "SET LOCAL lock_timeout = '50ms'; SET LOCAL synchronous_commit = off; "
            "SET LOCAL enable_seqscan = off; "
            f"SET LOCAL idle_in_transaction_session_timeout = {self._backstop}"
        )
        await lock_tables(self._connection, self._shape)

    async def pick(self, span: Span, limit: int) -> None:
        selection = self._shape.selection
        # The keys come and go as one text a column, which Python never looks into.
        arrays = (f"array_agg({quote(name)}::text)::text" for name in selection.family.anchors)
        (row,) = await self._connection.fetch(
            f"WITH tidewheel_picked AS ({selection.parents(span, limit)} "
            f"FOR UPDATE OF {selection.alias} SKIP LOCKED) "
            f"SELECT count(*), ({selection.last_key('tidewheel_picked')}), "
            f"array_agg(DISTINCT {PERIOD}), {', '.join(arrays)}, "
            f"array_agg({PERIOD} - {_EPOCH})::text FROM tidewheel_picked"
        )
        self.families, last_key, periods, *self._arrays = row
        self.last_key = last_key if self.families == limit else None
        self.periods = periods or []
        if not self._schema.periods.issuperset(self.periods):
            raise Unpartitioned

    async def move(self, child: int) -> None:
        family = self._shape.family
        await self._connection.execute(
            f"{BY_INDEX}; SET LOCAL statement_timeout = {self._backstop}"
        )
        locked = {family.root: self.families}
        for member in family.members[1:]:
            # Unlocked, a middle row could gain a child that the cascade would then destroy.
            if any(each.parent is member for each in family.members):
                locked[member] = await self._count(member, "FOR UPDATE OF t")
        for member in reversed(family.members):
            moved = await self._move_table(member, child)
            # A trigger can cancel a delete, and the parent's would then cascade to what is left.
            if moved != locked.get(member, moved) or (
                family.has_triggers and await self._count(member)
            ):
                raise Changed
            self.rows += moved
        deleted = f"SELECT sum(rows) FROM {self._schema.records} WHERE batch = {self.id}"
        if await self._connection.fetchval(deleted) != self.rows:
            raise Changed

    async def _count(self, member: Member, lock: str = "") -> int:
        rows = self._shape.family.join(member, self._picked)
        sql = f"SELECT count(*) FROM (SELECT FROM {rows} {lock}) AS found"
        count: int = await self._connection.fetchval(sql, *self._arrays)
        return count

    async def _move_table(self, member: Member, child: int) -> int:
        table, join = member.table, self._shape.family.join(member, self._picked)
        columns, more = listed(table.column_names), len(self._arrays)
        status = await self._connection.execute(
            f"""
            WITH gone AS (
                DELETE FROM {join.table} USING {join.above} WHERE {join.condition}
                RETURNING {listed(table.column_names, "t")}, p.{PERIOD}
            ), recorded AS (
                INSERT INTO {self._schema.records} (batch, period, table_name, child, rows, columns)
                SELECT {self.id}, {PERIOD}, ${more + 1}, {child}, count(*), ${more + 2}
                FROM gone GROUP BY {PERIOD}
            )
            INSERT INTO {self._schema.archived(table)} ({columns}, {PERIOD}, {BATCH})
            SELECT *, {self.id} FROM gone""",
            *self._arrays,
            table.name,
            table.column_names,
        )
        return row_count(status)


def _unpack(family: Family) -> str:
    """The picked parents as a relation, from the arrays that are a statement's parameters."""
    columns = [family.root.table.column(name) for name in family.anchors]
    arrays = [f"${at + 1}::text::text[]" for at in range(len(columns))]
    typed = ", ".join(f"{quote(c.name)}::{bare_type(c)} AS {quote(c.name)}" for c in columns)
    return (
        f"(SELECT {typed}, {_EPOCH} + {PERIOD} AS {PERIOD} FROM unnest({', '.join(arrays)}, "
        f"${len(columns) + 1}::text::int[]) AS u ({listed(family.anchors)}, {PERIOD}) OFFSET 0)"
    )
