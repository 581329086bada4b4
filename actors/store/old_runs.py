"""Pruning the jobs' logs. A job's totals are in its own row, so they outlast its runs."""

import sqlite3

from tidewheel.actors.store.transaction import Transaction, to_json
from tidewheel.times import DAY

_KEPT_FOR = 30 * DAY
_KEPT_A_JOB = 100


def find(db: sqlite3.Connection, now: int, after: int, limit: int) -> list[int]:
    """Runs that ended long ago, and are not among the latest of a job that still exists."""
    rows = db.execute(
        f"""SELECT id FROM runs old WHERE id > ? AND ended < ? AND (
                job NOT IN (SELECT name FROM jobs) OR id < (
                    SELECT id FROM runs WHERE job = old.job
                    ORDER BY id DESC LIMIT 1 OFFSET {_KEPT_A_JOB - 1}))
            ORDER BY id LIMIT ?""",
        (after, now - _KEPT_FOR, limit),
    )
    return [ident for (ident,) in rows]


def remove(tx: Transaction, ids: list[int]) -> int:
    removal = "DELETE FROM runs WHERE id IN (SELECT value FROM json_each(?))"
    return tx.db.execute(removal, (to_json(ids),)).rowcount
