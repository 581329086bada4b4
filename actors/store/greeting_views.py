"""A greeting's progress, as users see it."""

import sqlite3
from datetime import date

from tidewheel.actors.greetings.results import Status, Trouble, ZoneProgress
from tidewheel.actors.greetings.rounds import SERVER_FAILED, TARGET, Round
from tidewheel.actors.store import greeting_records as records
from tidewheel.times import DAY, to_datetime

MOST_NAMED = 100


def status(db: sqlite3.Connection, name: str, list_name: str, year: int | None, now: int) -> Status:
    """A whole year; or else what is under way, each occasion's latest turn, and what is planned."""
    rows = db.execute(
        """SELECT id, state, message, occasion, period, zone, day, send_at, ends_at FROM rounds r
           WHERE job = ?1 AND (message NOTNULL OR state = 'held')
             AND iif(?2 NOTNULL, CAST(period AS INTEGER) = ?2, ends_at > ?3 OR period = (
                 SELECT period FROM rounds WHERE job = ?1 AND occasion = r.occasion
                 AND message NOTNULL AND send_at <= ?4 ORDER BY period DESC LIMIT 1))
           ORDER BY send_at, zone""",
        (name, year, now - 2 * DAY, now),
    ).fetchall()
    zones: list[ZoneProgress] = []
    problems: list[Trouble] = []
    for ident, state, message, occasion, period, zone, day, send_at, ends_at in rows:
        turn = Round(occasion, period, zone, date.fromisoformat(day), send_at, ends_at)
        sheet, counts = records.Sheet(name, list_name, turn), records.tally(db, ident)
        waiting = 0 if state == "done" else records.count_awaiting(db, sheet, records.fresh(False))
        if state in ("held", "cancelled") and ends_at <= now and waiting:
            counts["missed"], waiting = counts.get("missed", 0) + waiting, 0
            state = "passed" if state == "held" else state
        error = None
        if state == "pending":
            (error,) = db.execute("SELECT error FROM messages WHERE id = ?", (message,)).fetchone()
            state = "scheduled" if now < send_at else "sending"
        if waiting or counts or state != "held":
            due = to_datetime(send_at)
            zones.append(
                ZoneProgress(
                    occasion, zone, turn.day, due, state, message, waiting, error, **counts
                )
            )
        problems += (
            Trouble(*row)
            for row in db.execute(
                "SELECT person, status, detail FROM greetings WHERE round = ?"
                " AND status IN ('unknown', 'failed', 'retrying', 'missed') LIMIT ?",
                (ident, MOST_NAMED - len(problems)),
            )
        )
    return Status(zones, problems)


def mail_faults(db: sqlite3.Connection) -> dict[str, str]:
    """By job, why a zone's mail is waiting for the server."""
    query = (
        "SELECT job, error FROM messages INDEXED BY messages_due"
        " WHERE target = ? AND state = 'scheduled' AND instr(error, ?) = 1"
    )
    return dict(db.execute(query, (TARGET, SERVER_FAILED)).fetchall())
