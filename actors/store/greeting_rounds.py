"""The life of a round: planned, carried out by its message, and ended or cancelled."""

import sqlite3
from datetime import date
from typing import Literal

import msgspec

from tidewheel.actors.calls import Call, Ending
from tidewheel.actors.greetings import rounds
from tidewheel.actors.greetings.rounds import TARGET, Round
from tidewheel.actors.greetings.settings import Greeting
from tidewheel.actors.jobs.definition import Report
from tidewheel.actors.store import greeting_records as records
from tidewheel.actors.store import runs
from tidewheel.actors.store.greeting_records import Sheet
from tidewheel.actors.store.intake import Draft
from tidewheel.actors.store.matching import any_of
from tidewheel.actors.store.transaction import Transaction, to_json
from tidewheel.times import MINUTE, format_instant

State = Literal["held", "pending", "done", "cancelled"]

_JOINED = "r.revision IS NOT (SELECT revision FROM list_zones WHERE list = ?1 AND zone = r.zone)"


class Standing(msgspec.Struct, frozen=True):
    """What a job is allowed to send: since when it is on or off, and when it was last run."""

    enabled: bool
    since: int
    asked: int | None

    def allows(self, turn: Round) -> bool:
        if self.asked is not None and turn.send_at <= self.asked < turn.ends_at:
            return True
        return bool(self.enabled) and turn.send_at >= self.since


class Move(msgspec.Struct, frozen=True):
    round: Round
    state: State
    revision: int | None


class Survey(msgspec.Struct, frozen=True):
    """How a job's rounds must change, by occurrence. It holds only while `standing` does."""

    standing: Standing | None
    moves: list[list[Move]]


def survey(db: sqlite3.Connection, name: str, job: Greeting, now: int) -> Survey:
    """Read-only, as looking for people who are owed a mail can take a while."""
    standing = _standing(db, name)
    if standing is None:
        return Survey(None, [])
    query = "SELECT zone, born, revision FROM list_zones WHERE list = ?"
    zones = {zone: (born, revision) for zone, born, revision in db.execute(query, (job.list,))}
    found = []
    for occurrence in rounds.around(job, zones, now):
        over = rounds.is_over(occurrence, now)
        known = _known(db, name, occurrence[0])
        moves = []
        for turn in occurrence:
            born, revision = zones[turn.zone]
            state, seen, settled = known.get(turn.zone, (None, None, None))
            if state in ("pending", "cancelled") or (over and (state or born >= turn.ends_at)):
                continue
            if not standing.allows(turn):
                joined = state == "done" and seen != revision
                if (state is None or joined) and standing.enabled and not over:
                    moves.append(Move(turn, "held", None))
            # A round that was settled in the future was settled by a clock that was wrong.
            elif state != "done" or seen != revision or (settled or 0) >= turn.ends_at > now:
                which = any_of([records.fresh(now < turn.ends_at), records.retrying()])
                owed = records.awaiting(db, Sheet(name, job.list, turn), which, "", 1)
                moves.append(Move(turn, "pending" if owed else "done", revision))
        if moves:
            found.append(moves)
    return Survey(standing, found)


def plan(tx: Transaction, name: str, job: Greeting, found: Survey, asker: str | None) -> int | None:
    """Give each round that is owed a message. Those that `asker` set off share a run, returned."""
    asked = None
    if asker is not None:
        asked = runs.create(tx, name, job.plan(), by=asker, status="scheduled")
    for moves in found.moves if found.standing == _standing(tx.db, name) else ():
        ids = {move.round: _store(tx, name, move) for move in moves}
        owed = [move.round for move in moves if move.state == "pending"]
        now = [turn for turn in owed if asked and turn.send_at <= tx.now]
        if asked and now:
            _dispatch(tx, asked, now, ids)
        if later := [turn for turn in owed if turn not in now]:
            run = _run_for(tx, name, job, later[0])
            _dispatch(tx, run, later, ids)
            runs.save(tx, run)
    under_way = _hasten(tx, name, job.list, asked is not None)
    upcoming = _announce(tx, name)
    if asked is None:
        return None
    if under_way:
        asked.summary = f"some zones are being greeted already, in run {under_way}"
        asked.tally.partial = True
    elif not asked.tally.sent:
        following = f"; the next zone's turn is at {format_instant(upcoming)}" if upcoming else ""
        asked.summary = f"nobody is waiting to be greeted now{following}"
    if asked.tally.sent:  # A run that has nothing to do leaves the job's light as it is.
        runs.mark_started(tx, asked.id, name)
    runs.save(tx, asked)
    return asked.id


def ask(tx: Transaction, name: str) -> None:
    tx.db.execute("UPDATE jobs SET asked = ? WHERE name = ?", (tx.now, name))


def open_round(tx: Transaction, call: Call, list_name: str) -> Sheet | None:
    """Begin an attempt, unless the round has been withdrawn from this message."""
    row = tx.db.execute(
        "UPDATE rounds SET revision = (SELECT revision FROM list_zones z"
        "                              WHERE z.list = ? AND z.zone = rounds.zone)"
        " WHERE id = ? AND message = ? AND state = 'pending'"
        " RETURNING id, job, occasion, period, zone, day, send_at, ends_at, counted",
        (list_name, _round_of(tx, call), call.id),
    ).fetchone()
    if row is None:
        return None
    ident, job, occasion, period, zone, day, send_at, ends_at, counted = row
    records.doubt_unfinished(tx, ident)
    if tx.now >= send_at:
        runs.mark_started(tx, call.run or 0, job)
    turn = Round(occasion, period, zone, date.fromisoformat(day), send_at, ends_at)
    return Sheet(job, list_name, turn, ident, call.id, counted)


def has_newcomers(db: sqlite3.Connection, sheet: Sheet) -> bool:
    """Whether someone may have joined since the attempt began. If so, another message follows."""
    query = f"SELECT {_JOINED} FROM rounds r WHERE id = ?2"
    return bool(db.execute(query, (sheet.list, sheet.id)).fetchone()[0])


def message_ended(tx: Transaction, call: Call, ending: Ending) -> None:
    ident = _round_of(tx, call)
    # A message that crashes wore out gets a successor, so that nobody is skipped.
    changed = tx.db.execute(
        "UPDATE rounds SET state = iif(state = 'pending', ?, state), settled = ?,"
        " revision = iif(?, NULL, revision), counted = counted + ? WHERE id = ? AND message = ?",
        (
            "cancelled" if ending.state == "cancelled" else "done",
            tx.now,
            ending.failure == "interrupted",
            msgspec.json.decode(ending.result or b"{}", type=Report).processed,
            ident,
            call.id,
        ),
    ).rowcount
    if changed:
        records.doubt_unfinished(tx, ident)
        _announce(tx, call.job or "")


def withdraw(tx: Transaction, name: str) -> list[int]:
    """Take a job's rounds away from their messages. Returns the runs that must be cancelled."""
    tx.db.execute("UPDATE jobs SET asked = NULL WHERE name = ?", (name,))
    change = "UPDATE rounds SET state = 'held' WHERE job = ? AND state = 'pending' RETURNING run"
    return sorted({run for (run,) in tx.db.execute(change, (name,)).fetchall()})


def _standing(db: sqlite3.Connection, name: str) -> Standing | None:
    row = db.execute("SELECT enabled, since, asked FROM jobs WHERE name = ?", (name,)).fetchone()
    return row and Standing(*row)


def _known(
    db: sqlite3.Connection, name: str, turn: Round
) -> dict[str, tuple[State | None, int | None, int | None]]:
    rows = db.execute(
        "SELECT zone, state, revision, settled FROM rounds"
        " WHERE job = ? AND occasion = ? AND period = ?",
        (name, turn.occasion, turn.period),
    )
    return {zone: (state, revision, settled) for zone, state, revision, settled in rows}


def _store(tx: Transaction, name: str, move: Move) -> int:
    turn = move.round
    (ident,) = tx.db.execute(
        "INSERT INTO rounds (job, occasion, period, zone, day, send_at, ends_at, state, revision)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET settled = NULL,"
        " (send_at, ends_at, state, revision)"
        " = (excluded.send_at, excluded.ends_at, excluded.state, excluded.revision) RETURNING id",
        (
            *(name, turn.occasion, turn.period, turn.zone, turn.day.isoformat()),
            *(turn.send_at, turn.ends_at, move.state, move.revision),
        ),
    ).fetchone()
    return int(ident)


def _run_for(tx: Transaction, name: str, job: Greeting, turn: Round) -> runs.Run:
    """The occurrence's own run while that is open, or else a new one."""
    for (ident,) in tx.db.execute(
        "SELECT DISTINCT runs.id FROM rounds JOIN runs ON runs.id = run WHERE rounds.job = ?"
        " AND occasion = ? AND period = ? AND ended IS NULL AND by IS NULL",
        (name, turn.occasion, turn.period),
    ).fetchall():
        if (run := runs.load(tx, ident)) and not run.tally.cancelled_by:
            return run
    run = runs.create(tx, name, job.plan(), status="scheduled")
    run.summary = f"{turn.occasion} {turn.period}"
    return run


def _dispatch(tx: Transaction, run: runs.Run, owed: list[Round], ids: dict[Round, int]) -> None:
    drafts = [
        Draft(
            TARGET,
            turn.send_at,
            f"job {run.job}",
            payload=b'{"round":%d}' % ids[turn],
            key=f"{run.job} {turn.occasion} {turn.period} {turn.zone}",
            headers=to_json({"zone": turn.zone, "occasion": turn.occasion}),
        )
        for turn in owed
    ]
    tx.db.execute(
        "UPDATE messages SET key = NULL"
        " WHERE target = ? AND key IN (SELECT value FROM json_each(?))",
        (TARGET, to_json([draft.key for draft in drafts])),
    )
    for turn, message in zip(owed, runs.add_calls(tx, run, drafts, None), strict=True):
        change = "UPDATE rounds SET message = ?, run = ? WHERE id = ?"
        tx.db.execute(change, (message, run.id, ids[turn]))


def _hasten(tx: Transaction, name: str, list_name: str, asked: bool) -> int | None:
    """Cut short the backoff of zones that have newcomers, or of all if someone asks.

    Returns a run in which a zone is under way, if there is one.
    """
    under_way = tx.db.execute(
        f"SELECT m.id, m.run, m.started, {_JOINED} FROM rounds r JOIN messages m ON m.id = message"
        " WHERE r.job = ?2 AND r.state = 'pending' AND send_at <= ?3 AND claims",
        (list_name, name, tx.now),
    ).fetchall()
    for message, _, started, joined in under_way:
        # A stream of newcomers must not hammer a server that has asked for patience.
        due = tx.now if asked else max(tx.now, started + MINUTE)
        change = "UPDATE messages SET due = ?1 WHERE id = ?2 AND state = 'scheduled' AND due > ?1"
        if (asked or joined) and tx.db.execute(change, (due, message)).rowcount:
            tx.wake(TARGET, due)
    return under_way[0][1] if under_way else None


def _announce(tx: Transaction, name: str) -> int | None:
    upcoming: int | None = tx.db.execute(
        "SELECT min(send_at) FROM rounds WHERE job = ? AND state = 'pending' AND send_at > ?",
        (name, tx.now),
    ).fetchone()[0]
    change = "UPDATE jobs SET next_run = ?1 WHERE name = ?2 AND next_run IS NOT ?1"
    tx.db.execute(f"{change} AND next_slot IS NULL", (upcoming, name))
    return upcoming


def _round_of(tx: Transaction, call: Call) -> int:
    query = "SELECT json_extract(CAST(payload AS TEXT), '$.round') FROM messages WHERE id = ?"
    return int(tx.db.execute(query, (call.id,)).fetchone()[0])
