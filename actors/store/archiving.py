"""The writer's part in archiving: a note of each batch, and deleting just what was verified."""

import msgspec

from tidewheel.actors.store import retention
from tidewheel.actors.store.matching import Clause
from tidewheel.actors.store.transaction import Transaction


class Batch(msgspec.Struct, frozen=True):
    """What one child copies into one month's file."""

    id: int
    month: str
    after: int
    through: int


class Receipt(msgspec.Struct, frozen=True):
    """Messages whose copies are on disk and equal to them. Both parts are JSON from SQLite."""

    batch: int
    ids: str
    audit_lengths: str  # by id, for those that have a trail


def begin(tx: Transaction, batches: list[Batch]) -> None:
    rows = map(msgspec.structs.astuple, batches)
    tx.db.executemany("INSERT OR IGNORE INTO archiving VALUES (?, ?, ?, ?, 0)", rows)


def release(tx: Transaction, receipt: Receipt) -> int:
    """Delete a receipt's messages. One whose audit trail has grown since it was verified has
    been changed, so it stays, to be copied again."""
    is_open = "SELECT 1 FROM archiving WHERE batch = ? AND NOT closed"
    if not tx.db.execute(is_open, (receipt.batch,)).fetchall():
        return 0
    unchanged = Clause(
        "id IN (SELECT value FROM json_each(?)) AND (audit IS NULL"
        " OR id || ' ' || length(audit) IN (SELECT key || ' ' || value FROM json_each(?)))",
        (receipt.ids, receipt.audit_lengths),
    )
    return retention.remove(tx, unchanged)


def close(tx: Transaction, batch: int | None) -> list[Batch]:
    """Stop one batch, or all, from deleting any more: what is still here now stays here."""
    rows = tx.db.execute(
        "UPDATE archiving SET closed = 1 WHERE batch = ifnull(?, batch)"
        " RETURNING batch, month, after, through",
        (batch,),
    )
    return [Batch(*row) for row in rows.fetchall()]


def forget(tx: Transaction, batch: int | None) -> None:
    tx.db.execute("DELETE FROM archiving WHERE closed AND batch = ifnull(?, batch)", (batch,))
