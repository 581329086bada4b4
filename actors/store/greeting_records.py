"""What became of each person's greeting."""

import sqlite3
from typing import Literal

import msgspec

from tidewheel.actors.greetings.rounds import Round
from tidewheel.actors.store.matching import Clause
from tidewheel.actors.store.recipients import SUBSCRIBED, as_recipient
from tidewheel.actors.store.transaction import Transaction, to_json
from tidewheel.calendar.occasions import anniversaries_on
from tidewheel.recipients.recipient import Recipient
from tidewheel.times import DAY

Status = Literal["sending", "sent", "retrying", "failed", "unknown", "missed"]

_KEPT_AT_LEAST = 90 * DAY
# Only these leave a person still to be greeted.
_UNLESS_SETTLED = """
    ON CONFLICT DO UPDATE
    SET round = excluded.round, status = excluded.status, at = excluded.at,
        detail = coalesce(excluded.detail, detail)
    WHERE status = 'retrying' OR status = 'missed'
"""


class Sheet(msgspec.Struct, frozen=True):
    """A round of one job, as it is stored, and the message that carries it out."""

    job: str
    list: str
    round: Round
    id: int = 0
    message: int = 0
    sent_before: int = 0


class Step(msgspec.Struct, frozen=True):
    """One connection's progress: how its last mail went, and whose is next."""

    sheet: Sheet
    finished: tuple[str, Status, str | None] | None
    starting: str | None = None
    token: str | None = None


def take_steps(tx: Transaction, steps: list[Step]) -> list[bool]:
    """For each, whether its next mail may go. If so, it is now on record as being sent."""
    return [_take_step(tx, step) for step in steps]


def _take_step(tx: Transaction, step: Step) -> bool:
    sheet, turn = step.sheet, step.sheet.round
    if step.finished:
        person, status, detail = step.finished
        tx.db.execute(
            "UPDATE greetings SET status = ?, detail = ?, at = ?"
            " WHERE job = ? AND occasion = ? AND year = ? AND person = ?",
            (status, detail, tx.now, sheet.job, turn.occasion, turn.year, person),
        )
    if step.starting is None or not turn.send_at <= tx.now < turn.ends_at:
        return False
    may_go = tx.db.execute(
        "INSERT INTO greetings SELECT ?, ?, ?, person, ?, 'sending', ?, NULL FROM members m"
        f" WHERE list = ? AND person = ? AND +zone = ? AND {SUBSCRIBED}"
        f" AND (SELECT NOT interrupt FROM messages WHERE id = ?) {_UNLESS_SETTLED}",
        (*_key(sheet), sheet.id, tx.now, sheet.list, step.starting, turn.zone, sheet.message),
    ).rowcount
    if may_go and step.token:
        tx.db.execute("INSERT OR IGNORE INTO tokens VALUES (?, ?)", (step.token, step.starting))
    return bool(may_go)


def record_unsent(
    tx: Transaction, sheet: Sheet, status: Status, people: dict[str, str | None]
) -> None:
    """`people` gives each one's reason."""
    tx.db.execute(
        "INSERT INTO greetings SELECT ?, ?, ?, key, ?, ?, ?, value FROM json_each(?)"
        f" WHERE true {_UNLESS_SETTLED}",
        (*_key(sheet), sheet.id, status, tx.now, to_json(people)),
    )


def doubt_unfinished(tx: Transaction, round_id: int) -> None:
    """Mail that was going out when its round was cut off may have arrived."""
    tx.db.execute(
        "UPDATE greetings SET status = 'unknown', detail = 'sending was cut off'"
        " WHERE round = ? AND status = 'sending'",
        (round_id,),
    )


def give_up_retrying(tx: Transaction, round_id: int) -> None:
    change = "UPDATE greetings SET status = 'missed' WHERE round = ? AND status = 'retrying'"
    tx.db.execute(change, (round_id,))


def allow_again(tx: Transaction, job: str, statuses: list[Status]) -> int:
    """Let these people be sent their mail once more, where their day has not ended."""
    today = "job = ?1 AND send_at <= ?2 AND ?2 < ends_at AND state != 'cancelled'"
    tx.db.execute(f"UPDATE rounds SET revision = NULL WHERE {today}", (job, tx.now))
    return tx.db.execute(
        "UPDATE greetings SET status = 'retrying', at = min(at, ?2 - 1)"
        f" WHERE round IN (SELECT id FROM rounds WHERE {today})"
        " AND status IN (SELECT value FROM json_each(?3))",
        (job, tx.now, to_json(statuses)),
    ).rowcount


def fresh(is_open: bool) -> Clause:
    """Those who have not been tried. While the day lasts, a miss elsewhere does not count."""
    return Clause("g.status IS NULL OR g.status = 'missed'" if is_open else "g.status IS NULL")


def retrying(before: int = 1 << 62) -> Clause:
    return Clause("g.status = 'retrying' AND g.at < ?", (before,))


def awaiting(
    db: sqlite3.Connection, sheet: Sheet, which: Clause, after: str, limit: int
) -> list[tuple[str, Recipient]]:
    """The next of the people whose mail the round still owes."""
    source = _owed(sheet, which)
    rows = db.execute(
        f"SELECT m.person, email, name, zone, fields {source.sql} AND m.person > ?"
        " ORDER BY m.person LIMIT ?",
        (*source.values, after, limit),
    )
    return [(person, as_recipient(*row)) for person, *row in rows]


def count_awaiting(db: sqlite3.Connection, sheet: Sheet, which: Clause) -> int:
    source = _owed(sheet, which)
    return int(db.execute(f"SELECT count(*) {source.sql}", source.values).fetchone()[0])


def tally(db: sqlite3.Connection, round_id: int) -> dict[str, int]:
    query = "SELECT status, count(*) FROM greetings WHERE round = ? GROUP BY status"
    return dict(db.execute(query, (round_id,)).fetchall())


def token_key(db: sqlite3.Connection) -> bytes:
    return bytes(db.execute("SELECT key FROM token_key").fetchone()[0])


def prune(tx: Transaction, limit: int) -> int:
    """Delete up to `limit` old records, and return how many.

    An occasion's latest two years stay whatever the clock says, since it may be wrong.
    """
    old = tx.db.execute(
        """SELECT id FROM rounds r WHERE ends_at < ? AND state != 'pending'
           AND CAST(period AS INTEGER) + 1 < (
               SELECT CAST(period AS INTEGER) FROM rounds
               WHERE job = r.job AND occasion = r.occasion AND state = 'done'
               ORDER BY period DESC LIMIT 1)
           LIMIT ?""",
        (tx.now - _KEPT_AT_LEAST, limit),
    ).fetchall()
    deleted = 0
    for (round_id,) in old:
        deleted += tx.db.execute(
            "DELETE FROM greetings WHERE (job, occasion, year, person) IN"
            " (SELECT job, occasion, year, person FROM greetings WHERE round = ? LIMIT ?)",
            (round_id, limit - deleted),
        ).rowcount
        if deleted == limit:
            break
        deleted += tx.db.execute("DELETE FROM rounds WHERE id = ?", (round_id,)).rowcount
    return deleted


def _key(sheet: Sheet) -> tuple[str, str, int]:
    return sheet.job, sheet.round.occasion, sheet.round.year


def _owed(sheet: Sheet, which: Clause) -> Clause:
    turn = sheet.round
    sql = (
        "FROM members m LEFT JOIN greetings g"
        " ON g.job = ? AND g.occasion = ? AND g.year = ? AND g.person = m.person"
        f" WHERE m.list = ? AND m.zone = ? AND ({which.sql}) AND {SUBSCRIBED}"
    )
    values = (*_key(sheet), sheet.list, turn.zone, *which.values)
    if turn.field:
        days = anniversaries_on(turn.day)
        # A stored date is YYYY-MM-DD or --MM-DD.
        sql += " AND substr(json_extract(fields, ?), -6) IN (?, ?)"
        values += (f'$."{turn.field}"', f"-{days[0]}", f"-{days[-1]}")
    return Clause(sql, values)
