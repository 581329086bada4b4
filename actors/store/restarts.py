"""Messages that used up their attempts, and giving them more."""

import sqlite3
from functools import partial

from tidewheel.actors.rules import Rules
from tidewheel.actors.store import edits
from tidewheel.actors.store.intake import SUPERSEDED
from tidewheel.actors.store.matching import Clause, all_of, matching_rules
from tidewheel.actors.store.transaction import Transaction, to_json


def _restartable(rules: Rules, now: int) -> Clause:
    """Not one that has expired or been replaced since, nor a call whose run has ended."""
    exhausted = Clause(
        "state = 'failed' AND failure = 'exhausted' AND (expires IS NULL OR expires > ?)"
        " AND NOT instr(audit, ?) AND (run IS NULL"
        " OR EXISTS (SELECT 1 FROM runs r WHERE r.id = messages.run AND r.ended IS NULL))",
        (now, f'"event":"{SUPERSEDED}"'),
    )
    return all_of([exhausted, matching_rules(rules)])


def find(
    db: sqlite3.Connection, rules: Rules, cap: int, now: int, after: int, through: int, limit: int
) -> list[tuple[int, bool]]:
    """The next exhausted messages that match, each with whether it is under the cap."""
    wanted = _restartable(rules, now)
    return db.execute(
        "SELECT id, restarts < ? FROM messages INDEXED BY messages_failed"
        f" WHERE id > ? AND id <= ? AND {wanted.sql} ORDER BY id LIMIT ?",
        (cap, after, through, *wanted.values, limit),
    ).fetchall()


def restart(tx: Transaction, ids: list[int], rules: Rules, cap: int, who: str) -> int:
    """Each is judged again, as it may have changed since it was found."""
    wanted = _restartable(rules, tx.now)
    rows = tx.db.execute(
        "SELECT id FROM messages NOT INDEXED WHERE id IN (SELECT value FROM json_each(?))"
        f" AND restarts < ? AND {wanted.sql}",
        (to_json(ids), cap, *wanted.values),
    ).fetchall()
    edit = partial(edits.restart, keep_expiry=True)
    return edits.apply_where_possible(tx, [ident for (ident,) in rows], who, edit).changed
