"""The one place where a message ends."""

from itertools import starmap

from tidewheel.actors.calls import Call, Ending
from tidewheel.actors.greetings.rounds import TARGET as GREETING
from tidewheel.actors.store import greeting_rounds, notices, runs
from tidewheel.actors.store.transaction import Transaction, ids_of
from tidewheel.times import to_datetime
from tidewheel.wire import AuditEntry, State


def find_calls(tx: Transaction, where: str, *values: object) -> list[Call]:
    """Messages as the queue sees them, but without their contents."""
    rows = tx.db.execute(
        "SELECT id, claims, attempts, due, NULL, NULL, key, NULL, run, job, edits, expires,"
        f" started, target FROM messages WHERE {where}",
        values,
    )
    return list(starmap(Call, rows))


def end(tx: Transaction, was: State, ending: Ending) -> None:
    """The same transaction advances their runs and enqueues any notice of failure."""
    calls = ending.calls
    tx.db.execute(
        "UPDATE OR FAIL messages SET state = ?1, ended = ?2, slack = NULL, result = ?3,"
        " error = iif(?1 = 'cancelled', coalesce(?4, error), ?4),"
        " output = coalesce(?5, iif(?1 = 'done', NULL, output)),"
        " failure = ?6 WHERE id IN (SELECT value FROM json_each(?7))",
        (
            ending.state,
            tx.now,
            ending.result,
            ending.error,
            ending.output,
            ending.failure,
            ids_of(calls),
        ),
    )
    tx.count(calls[0].target, was, ending.state, len(calls))
    tx.changes.endings.append(ending)
    target = tx.targets.get(calls[0].target)
    if ending.state == "failed" and target and target.on_failure:
        causes = "id IN (SELECT value FROM json_each(?)) AND NOT notice"
        for call in find_calls(tx, causes, ids_of(calls)):
            notices.notify(tx, target.on_failure, call.id, call.target, call.job, ending.error)
    for call in calls:
        if call.run is not None:
            if call.target == GREETING:
                greeting_rounds.message_ended(tx, call, ending)
            runs.call_ended(tx, call, ending)


def expire(tx: Transaction, calls: list[Call]) -> None:
    for call in calls:
        tx.audit(call.id, AuditEntry(to_datetime(tx.now), "expired"))
        error = "expired: it could not start in time"
        end(tx, "scheduled", Ending([call], "failed", error=error, failure="expired"))
