"""What a person can do to a stored message. The single writer gives each race one winner."""

from collections.abc import Callable
from typing import Any

import msgspec

from tidewheel.actors.calls import Call, Ending
from tidewheel.actors.store import runs, views
from tidewheel.actors.store.endings import end, find_calls
from tidewheel.actors.store.transaction import Transaction
from tidewheel.errors import Conflict, TooLate
from tidewheel.times import to_datetime
from tidewheel.wire import BUILT_IN, AuditEntry, Changed, MessageInfo, State


class Subject(msgspec.Struct, frozen=True):
    """The message being changed, and who is changing it."""

    call: Call
    state: State
    who: str


Edit = Callable[[Transaction, Subject], None]


def apply(tx: Transaction, which: views.Which, who: str, edit: Edit) -> MessageInfo:
    ident = views.find_id(tx.db, which)
    edit(tx, subject(tx, ident, who))
    return views.show(tx.db, ident)


def apply_where_possible(
    tx: Transaction, ids: list[int], who: str, edit: Edit, own_too: bool = True
) -> Changed:
    """For bulk changes: a message that has moved on since it was listed is passed over."""
    changed = too_late = 0
    for ident in ids:
        row = tx.db.execute("SELECT target FROM messages WHERE id = ?", (ident,)).fetchone()
        if row and (own_too or not row[0].startswith(BUILT_IN)):
            try:
                edit(tx, subject(tx, ident, who))
                changed += 1
            except (Conflict, TooLate) as refusal:
                too_late += isinstance(refusal, TooLate)
    return Changed(changed, too_late)


def subject(tx: Transaction, ident: int, who: str) -> Subject:
    (state,) = tx.db.execute("SELECT state FROM messages WHERE id = ?", (ident,)).fetchone()
    return Subject(find_calls(tx, "id = ?", ident)[0], state, who)


def cancel(tx: Transaction, it: Subject) -> None:
    if it.call.claim:
        advice = "; cancel with --interrupt to stop what is left" if it.state in _OPEN else ""
        raise TooLate(f"message {it.call.id} has already started, and is now {it.state}{advice}")
    if it.state != "cancelled":
        _end_cancelled(tx, it, "cancelled")


def interrupt(tx: Transaction, it: Subject) -> None:
    if it.state == "running":
        tx.db.execute("UPDATE messages SET interrupt = 1 WHERE id = ?", (it.call.id,))
        _audit(tx, it, "interrupted")
        tx.changes.interrupts.append(it.call.id)
    elif it.state == "scheduled":
        _end_cancelled(tx, it, "cancelled")
    elif it.state != "cancelled":
        cancel(tx, it)


def dismiss(tx: Transaction, it: Subject) -> None:
    _require(it, "dismissed", "failed")
    _end_cancelled(tx, it, "dismissed")


def restart(tx: Transaction, it: Subject, keep_expiry: bool = False) -> None:
    _require(it, "restarted", "failed")
    if it.call.target.startswith(BUILT_IN):  # Its run has ended, so its work would go unrecorded.
        raise Conflict(f"message {it.call.id} is the daemon's own; use `job run {it.call.job}`")
    expires = it.call.expires if keep_expiry else None
    tx.db.execute(
        "UPDATE messages SET state = 'scheduled', due = ?, expires = ?, ended = NULL,"
        " failure = NULL, forgiven = attempts, losses = 0, restarts = restarts + 1 WHERE id = ?",
        (tx.now, expires, it.call.id),
    )
    _audit(tx, it, "restarted")
    tx.count(it.call.target, "failed", "scheduled")
    tx.wake(it.call.target, tx.now, expires)
    runs.call_restarted(tx, it.call)


def reschedule(due: int, tx: Transaction, it: Subject) -> None:
    _require(it, "rescheduled", "scheduled")
    call = it.call
    # A retry's due time is not the one that its expiry was counted from.
    expires = call.expires and call.expires + (0 if call.claim else due - call.due)
    tx.db.execute("UPDATE messages SET due = ?, expires = ? WHERE id = ?", (due, expires, call.id))
    _audit(tx, it, "rescheduled", {"due": to_datetime(call.due)})
    tx.wake(call.target, due, expires)


def rewrite(contents: dict[str, bytes | str | None], tx: Transaction, it: Subject) -> None:
    """Replace the payload, the headers or both."""
    _require(it, "edited", "scheduled", "failed")
    if it.call.target.startswith(BUILT_IN):
        raise Conflict(f"message {it.call.id} is the daemon's own, and cannot be edited")
    before = {}
    for column, value in contents.items():
        (old,) = tx.db.execute(
            f"SELECT {column} FROM messages WHERE id = ?", (it.call.id,)
        ).fetchone()
        before[column] = msgspec.Raw(old or b"null")
        tx.db.execute(f"UPDATE messages SET {column} = ? WHERE id = ?", (value, it.call.id))
    tx.db.execute("UPDATE messages SET edits = edits + 1 WHERE id = ?", (it.call.id,))
    _audit(tx, it, "edited", before)


def cancel_runs(tx: Transaction, job: str, run: int | None, who: str) -> list[int]:
    """Cancel one run of a job, or all that are open. Each ends once its calls have stopped."""
    cancelled = runs.mark_cancelled(tx, job, run, who)
    for ident in cancelled:
        for call in find_calls(tx, "run = ? AND awaited", ident):
            interrupt(tx, subject(tx, call.id, who))
    return cancelled


_OPEN = ("scheduled", "running")


def _require(it: Subject, verb: str, *states: State) -> None:
    if it.state not in states:
        error = TooLate if "scheduled" in states and it.state in ("running", "done") else Conflict
        allowed = " or ".join(states)
        raise error(f"message {it.call.id} is {it.state}; only a {allowed} one can be {verb}")


def _end_cancelled(tx: Transaction, it: Subject, event: str) -> None:
    tx.audit(it.call.id, AuditEntry(to_datetime(tx.now), event, it.who))
    end(tx, it.state, Ending([it.call], "cancelled", by=it.who))


def _audit(tx: Transaction, it: Subject, event: str, before: Any = None) -> None:
    tx.audit(it.call.id, AuditEntry(to_datetime(tx.now), event, it.who, before=before))
    tx.log("info", f"message.{event}", message=it.call.id, target=it.call.target, by=it.who)
