"""The one table that archival adds to a SQLite source. It alone decides a batch's fate."""

from collections.abc import Sequence

import msgspec

from tidewheel.actors.archival.backend import new_id
from tidewheel.actors.archival.family import Family, literal, quote
from tidewheel.actors.archival.restoring import held_by_another_key
from tidewheel.actors.archival.sqlite.connection import Connection

NAME = "tidewheel_receipts"
TABLE = f"main.{NAME}"

_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS {TABLE} (
    batch INTEGER PRIMARY KEY,
    outcome TEXT NOT NULL CHECK (outcome IN ('ledger', 'moved', 'restored', 'void')),
    root TEXT,     -- the family's parent table
    archive TEXT,  -- moved: the job's `into`
    child INTEGER, -- moved: which of a wave's children did it
    periods TEXT,  -- moved: rows for each period and table, as JSON
    held TEXT,     -- restored: the key that runs leave alone, until it is released
    held_by TEXT   -- restored: the columns of that key
)"""

Counts = dict[str, dict[str, int]]


class Receipt(msgspec.Struct, frozen=True):
    batch: int
    archive: str
    periods: Counts


def ledger(source: Connection) -> int | None:
    """The table's identity. One that was dropped or emptied knows nothing of earlier batches."""
    if not source.has_table("main", NAME):
        return None
    found: int | None = source.value(f"SELECT batch FROM {TABLE} WHERE outcome = 'ledger' LIMIT 1")
    return found


def open_ledger(source: Connection) -> int:
    source.execute(_SCHEMA)
    if (found := ledger(source)) is None:
        found = new_id()
        source.execute(f"INSERT INTO {TABLE} (batch, outcome) VALUES (?, 'ledger')", [found])
    return found


def outcome(source: Connection, batch: int) -> str | None:
    found: str | None = source.value(f"SELECT outcome FROM {TABLE} WHERE batch = ?", [batch])
    return found


def write(source: Connection, batch: int, fate: str, **details: object) -> bool:
    """Record the batch's fate, unless one already stands. The caller has the write lock."""
    if outcome(source, batch):
        return False
    columns = ", ".join(["batch", "outcome", *details])
    values = [batch, fate, *details.values()]
    source.execute(
        f"INSERT INTO {TABLE} ({columns}) VALUES ({','.join('?' * len(values))})", values
    )
    return True


def moved(source: Connection, root: str, child: int | None = None) -> list[Receipt]:
    if not source.has_table("main", NAME):
        return []
    rows = source.rows(
        f"SELECT batch, archive, periods FROM {TABLE} WHERE outcome = 'moved' AND root = ? "
        "AND (?2 IS NULL OR child = ?2)",
        [root, child],
    )
    return [Receipt(batch, into, msgspec.json.decode(n, type=Counts)) for batch, into, n in rows]


def destinations(source: Connection) -> dict[int, str]:
    """For each batch that has moved, the `into` that it went to."""
    if not source.has_table("main", NAME):
        return {}
    return dict(source.rows(f"SELECT batch, archive FROM {TABLE} WHERE outcome = 'moved'"))


def key_text(family: Family, alias: str) -> str:
    """SQL for a key of any type as one text, which is how a hold names it."""
    columns = (f"{alias}.{quote(term.column)}" for term in family.key)
    return " || ',' || ".join(f"typeof({name}) || ':' || hex({name})" for name in columns)


def check_holds(source: Connection, family: Family) -> None:
    query = f"SELECT held_by FROM {TABLE} WHERE root = ? AND held NOTNULL AND held_by != ?"
    if columns := source.value(query, [family.root.table.name, family.key_columns]):
        raise held_by_another_key(family, columns)


def is_held(family: Family, alias: str) -> str:
    root = literal(family.root.table.name)
    holds = f"FROM {TABLE} AS r WHERE r.root = {root} AND r.held IS NOT NULL"
    return f"EXISTS (SELECT 1 {holds}) AND {key_text(family, alias)} IN (SELECT r.held {holds})"


def release(source: Connection, family: Family, keys: Sequence[str]) -> bool:
    sql = f"UPDATE {TABLE} SET held = NULL WHERE root = ? AND held = ?"
    return sum(source.execute(sql, [family.root.table.name, key]).rowcount for key in keys) > 0
