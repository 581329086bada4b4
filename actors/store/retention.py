"""Which ended messages may leave, and removing them in windows of a few milliseconds each."""

import sqlite3
from collections.abc import Mapping

import msgspec

from tidewheel.actors.rules import Rules
from tidewheel.actors.store.intake import HIGHEST_ID
from tidewheel.actors.store.matching import Clause, all_of, any_of, matching_rules, negated
from tidewheel.actors.store.transaction import Transaction
from tidewheel.actors.targets.settings import DEFAULT_RETENTION, Target

_ROWS_A_WINDOW = 1500
_WINDOWS_A_READ = 20
# What removing a message costs the writer, in plain rows. A key may lie anywhere in its index.
_WEIGHT = """1 + 9 * (key NOTNULL) + (
    ifnull(length(payload), 0) + ifnull(length(previous), 0) + ifnull(length(result), 0)
    + ifnull(length(output), 0) + ifnull(length(audit), 0) + ifnull(length(headers), 0)) / 1024.0"""
_HEAVIEST_WINDOW = 2000
_SETTLED = Clause("state = 'done' OR state = 'cancelled'")


class Window(msgspec.Struct, frozen=True, gc=False):
    """A range of ids, with how many of its messages are to go and the months they ended in."""

    after: int
    through: int
    count: int
    months: tuple[str, ...]

    @property
    def clause(self) -> Clause:
        return _between(self.after, self.through)


def past_retention(targets: Mapping[str, Target], now: int) -> Clause:
    """A target that is not among `targets` has the default."""
    own = [(name, t.retention) for name, t in targets.items() if t.retention != DEFAULT_RETENTION]
    kept = f"CASE target {'WHEN ? THEN ? ' * len(own)} ELSE ? END" if own else "?"
    values = (value for pair in own for value in pair)
    return Clause(f"ended <= ? - {kept}", (now, *values, int(DEFAULT_RETENTION)))


def ended_by(now: int) -> Clause:
    return Clause("ended <= ?", (now,))


def wanted_by_archive(rules: Rules, edited: bool) -> Clause:
    """What an archive job takes, now or once it is old enough."""
    kind = [_SETTLED, Clause("edits > 0")] if edited else [Clause("state = 'done'")]
    return all_of([*kind, matching_rules(rules)])


def deletable(old: Clause, wanted_by_archives: list[Clause]) -> Clause:
    return all_of([old, _SETTLED, Clause("edits = 0"), negated(any_of(wanted_by_archives))])


def find_windows(
    db: sqlite3.Connection, leaving: Clause, after: int, through: int
) -> tuple[list[Window], int]:
    """The next windows that hold a leaving message, and the id that this short read reached."""
    windows, rows = [], _ROWS_A_WINDOW
    for _ in range(_WINDOWS_A_READ):
        if after >= through:
            break
        (end,) = db.execute(
            "SELECT id FROM messages WHERE id > ? AND id <= ? ORDER BY id LIMIT 1 OFFSET ?",
            (after, through, rows - 1),
        ).fetchone() or (through,)
        chosen = all_of([_between(after, end), leaving])
        source = f"FROM messages NOT INDEXED WHERE {chosen.sql}"
        count, weight, first, last = db.execute(
            f"SELECT count(*), total({_WEIGHT}), {_month('min(ended)')}, {_month('max(ended)')}"
            f" {source}",
            chosen.values,
        ).fetchone()
        if count <= 1 or weight <= _HEAVIEST_WINDOW:
            months = [(first,)]
            if first != last:  # Rare, and too slow to ask of every row.
                query = f"SELECT DISTINCT {_month('ended')} {source}"
                months = db.execute(query, chosen.values).fetchall()
            if count:
                windows.append(Window(after, end, count, tuple(month for (month,) in months)))
            after = end
        fitting = int(rows * 0.9 * _HEAVIEST_WINDOW / max(weight, 1))
        # At least halving a window that was too heavy is sure to end within one read.
        rows = max(1, min(fitting, _ROWS_A_WINDOW if after == end else rows // 2))
    return windows, after


def remove(tx: Transaction, leaving: Clause) -> int:
    """Delete the messages, whose clause must bound their ids. Returns how many there were."""
    chosen = f"FROM messages NOT INDEXED WHERE {leaving.sql}"
    groups = tx.db.execute(f"SELECT target, state, count(*) {chosen} GROUP BY 1, 2", leaving.values)
    for target, state, count in groups.fetchall():
        tx.count(target, state, None, count)
    tx.db.execute(f"UPDATE identity SET spent = {HIGHEST_ID}")
    return tx.db.execute(f"DELETE {chosen}", leaving.values).rowcount


def _between(after: int, through: int) -> Clause:
    return Clause("id > ? AND id <= ?", (after, through))


def _month(instant: str) -> str:
    return f"strftime('%Y-%m', {instant} / 1000000, 'unixepoch')"
