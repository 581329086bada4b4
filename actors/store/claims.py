"""The queue's operations: claim what is due, record how it went, and release what was lost."""

import sqlite3
from collections.abc import Mapping
from itertools import starmap

import msgspec

from tidewheel.actors.calls import STOPPED, Call, Ending, Outcome, cause
from tidewheel.actors.store.endings import end, expire, find_calls
from tidewheel.actors.store.transaction import Transaction, ids_of, to_json
from tidewheel.actors.targets.settings import Target
from tidewheel.times import format_instant, to_datetime
from tidewheel.wire import AuditEntry, Failure

MOST_LOSSES = 20
_EXPIRED_A_TURN = 200
# Naming every priority makes the claim one seek for each, however many rows are not yet due.
_PRIORITIES = (9, 8, 7, 6, 5, 4, 3, 2, 1, 0)
_DUE = f"""
    SELECT id, claims + 1, attempts + 1, due, payload, headers, key, previous, run, job, edits,
           expires, max(due, ?2), ?1
    FROM messages INDEXED BY messages_due
    WHERE state = 'scheduled' AND target = ?1 AND priority IN {_PRIORITIES} AND due <= ?2 + ?4
    ORDER BY priority DESC, due, id LIMIT ?3
"""
_NEXT_DUE = f"""
    SELECT min((SELECT min(due) FROM messages
                WHERE state = 'scheduled' AND target = ?1 AND priority = column1))
    FROM (VALUES {", ".join(f"({priority})" for priority in _PRIORITIES)})
"""
_read_claims = msgspec.json.Decoder(dict[int, int]).decode


class Room(msgspec.Struct, frozen=True):
    """How many messages a target can take, of those that are due within `ahead`."""

    count: int
    ahead: int = 0


def take_turn(
    tx: Transaction, outcomes: list[Outcome], rooms: Mapping[str, Room]
) -> dict[str, list[Call]]:
    """Record the outcomes, then claim up to each target's room."""
    record(tx, outcomes)
    return {target: claim_due(tx, target, room) for target, room in rooms.items()}


def claim_due(tx: Transaction, target: str, room: Room) -> list[Call]:
    calls: list[Call] = []
    held = tx.db.execute(
        "SELECT copied NOTNULL OR ? IN (SELECT target FROM paused) FROM identity", (target,)
    ).fetchone()[0]
    if not held:
        calls = list(starmap(Call, tx.db.execute(_DUE, (target, tx.now, room.count, room.ahead))))
        if stale := [call for call in calls if call.expires and call.expires <= tx.now]:
            calls = [call for call in calls if not call.expires or call.expires > tx.now]
            expire(tx, find_calls(tx, "id IN (SELECT value FROM json_each(?))", ids_of(stale)))
    if calls:
        tx.db.execute(
            "UPDATE OR FAIL messages SET state = 'running', started = max(due, ?),"
            " claims = claims + 1, attempts = attempts + 1, slack = zeroblob(5),"
            " expires = iif(run IS NULL, expires, NULL)"  # max_lateness bounds only the first start
            " WHERE id IN (SELECT value FROM json_each(?))",
            (tx.now, ids_of(calls)),
        )
        tx.count(target, "scheduled", "running", len(calls))
        tx.changes.started.append(calls)
    tx.changes.sooner.pop(target, None)
    tx.changes.next_due[target] = None if held else next_due(tx.db, target)
    return calls


def next_due(db: sqlite3.Connection, target: str) -> int | None:
    due: int | None = db.execute(_NEXT_DUE, (target,)).fetchone()[0]
    return due


def record(tx: Transaction, outcomes: list[Outcome]) -> None:
    """An outcome counts only while its claim is still the message's current one."""
    if not outcomes:
        return
    (running,) = tx.db.execute(
        "SELECT json_group_object(CAST(id AS TEXT), claims) FROM messages NOT INDEXED"
        " WHERE id IN (SELECT value FROM json_each(?)) AND state = 'running'",
        (to_json([call.id for outcome in outcomes for call in outcome.calls]),),
    ).fetchone()
    claims = _read_claims(running)
    succeeded: dict[str, list[Call]] = {}
    answers: list[tuple[bytes | None, str | None, int]] = []
    for outcome in outcomes:
        calls = [call for call in outcome.calls if claims.get(call.id) == call.claim]
        has_answer = outcome.result or outcome.output
        if outcome.verdict != "done":
            for call in calls:
                _record_failure(tx, call, outcome)
        elif has_answer and any(call.run for call in calls):  # Its run reads it as the call ends.
            end(tx, "running", Ending(calls, "done", outcome.result, output=outcome.output))
        elif calls:
            succeeded.setdefault(calls[0].target, []).extend(calls)
            if has_answer:
                answers += ((outcome.result, outcome.output, call.id) for call in calls)
    for calls in succeeded.values():
        end(tx, "running", Ending(calls, "done"))
    if answers:
        tx.db.executemany(
            "UPDATE OR FAIL messages SET result = ?, output = ? WHERE id = ?", answers
        )


def _record_failure(tx: Transaction, call: Call, outcome: Outcome) -> None:
    # Nothing says that a target which has left the config may be called twice.
    target = tx.targets.get(call.target) or Target(rerun=False)
    lost = outcome.verdict == "lost"
    interrupt, used, losses = tx.db.execute(
        "UPDATE messages SET attempts = attempts - ?1, losses = losses + ?1 WHERE id = ?2"
        " RETURNING interrupt, attempts - forgiven, losses",
        (lost, call.id),
    ).fetchone()
    event = "attempt cut off" if lost else "attempt failed"
    started = to_datetime(call.started or tx.now)
    tx.audit(
        call.id, AuditEntry(to_datetime(tx.now), event, None, call.attempt, started, outcome.error)
    )
    failure: Failure | None = None
    if lost:
        failure = "interrupted" if not target.rerun or losses > MOST_LOSSES else None
    elif outcome.verdict == "refused":
        failure = "refused"
    elif used >= target.attempts:
        failure = "exhausted"
    elif outcome.verdict == "crashed" and not target.rerun:
        failure = "interrupted"
    if interrupt:
        ending = Ending([call], "cancelled", outcome.result, outcome.error, outcome.output)
        end(tx, "running", ending)
    elif failure:
        end(tx, "running", Ending([call], "failed", None, outcome.error, outcome.output, failure))
    elif lost:
        _retry(tx, call, outcome, call.due)
    else:
        delay = target.delay_after(used) if outcome.retry_after is None else outcome.retry_after
        _retry(tx, call, outcome, tx.now + delay)


def _retry(tx: Transaction, call: Call, outcome: Outcome, due: int) -> None:
    tx.db.execute(
        "UPDATE messages SET state = 'scheduled', due = ?, error = ?, output = ? WHERE id = ?",
        (due, outcome.error, outcome.output, call.id),
    )
    tx.count(call.target, "running", "scheduled")
    tx.wake(call.target, due, call.expires)
    tx.log(
        "warning",
        "message.retrying",
        message=call.id,
        target=call.target,
        job=call.job,
        run=call.run,
        attempt=call.attempt,
        error=cause(outcome.error),
        due=format_instant(due),
    )


def expire_overdue(tx: Transaction) -> int | None:
    """Fail some of the messages whose time has run out. Returns when the next one's does."""
    waiting = "state = 'scheduled' AND expires NOTNULL"
    overdue = f"{waiting} AND expires <= ? ORDER BY expires LIMIT {_EXPIRED_A_TURN}"
    expire(tx, find_calls(tx, overdue, tx.now))
    query = f"SELECT min(expires) FROM messages WHERE {waiting}"
    soonest: int | None = tx.db.execute(query).fetchone()[0]
    return soonest


def fail_orphans(tx: Transaction, configured: list[str]) -> None:
    """A run must not wait, and so block its job, for a target that has left the config."""
    awaited = (
        "run IN (SELECT id FROM runs WHERE ended IS NULL) AND awaited AND +state = 'scheduled'"
        " AND +target NOT IN (SELECT value FROM json_each(?))"
    )
    for call in find_calls(tx, awaited, to_json(configured)):
        error = f"the target {call.target!r} has left the config"
        end(tx, "scheduled", Ending([call], "failed", error=error, failure="refused"))


def find_lost(tx: Transaction, live: list[int]) -> list[Call]:
    lost = "state = 'running' AND id NOT IN (SELECT value FROM json_each(?))"
    return find_calls(tx, lost, to_json(live))


def release_lost(tx: Transaction, lost: list[Call]) -> None:
    record(tx, [Outcome([call], "lost", error=STOPPED) for call in lost])


def waiting_targets(tx: Transaction) -> dict[str, int]:
    """When each target that is free to work next has a message due."""
    rows = tx.db.execute(
        "SELECT target FROM counts, identity WHERE state = 'scheduled' AND n > 0"
        " AND copied IS NULL AND target NOT IN (SELECT target FROM paused)"
    ).fetchall()
    dues = {target: next_due(tx.db, target) for (target,) in rows}
    return {target: due for target, due in dues.items() if due is not None}


def recover(tx: Transaction, live: list[int], known: Mapping[str, int | None], dry: bool) -> int:
    """Release claims that have no live attempt, and wake every target that has messages.

    Returns how many messages were lost: those claims, and any due before the queue knew of one.
    """
    unheard = 0
    for target, due in waiting_targets(tx).items():
        if target in known:
            heard = [at for at in (known[target], tx.changes.sooner.get(target)) if at is not None]
            unheard += tx.db.execute(
                "SELECT count(*) FROM messages WHERE state = 'scheduled' AND target = ?"
                f" AND priority IN {_PRIORITIES} AND due < ?",
                (target, min([*heard, tx.now])),
            ).fetchone()[0]
        if not dry:
            tx.wake(target, due)
    lost = find_lost(tx, live)
    if not dry:
        release_lost(tx, lost)
        tx.changes.expiry = tx.now
    return len(lost) + unheard


def set_paused(tx: Transaction, target: str, paused: bool, who: str) -> None:
    if paused:
        tx.db.execute("INSERT OR IGNORE INTO paused VALUES (?)", (target,))
    else:
        tx.db.execute("DELETE FROM paused WHERE target = ?", (target,))
        if (due := next_due(tx.db, target)) is not None:
            tx.wake(target, due)
    tx.log("info", "target.paused" if paused else "target.resumed", target=target, by=who)
