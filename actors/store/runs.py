"""Runs. A run is a row that its messages advance as they end; nothing waits in memory."""

from typing import Any

import msgspec

from tidewheel.actors.calls import Call, Ending, cause
from tidewheel.actors.jobs.definition import Plan, Report
from tidewheel.actors.store import notices
from tidewheel.actors.store.intake import Draft, insert
from tidewheel.actors.store.transaction import Transaction
from tidewheel.errors import NotFound, TooLate
from tidewheel.times import MINUTE
from tidewheel.wire import BUILT_IN, CallInfo, RunStatus

_MOST_CALLS_KEPT = 100
_OUTPUT_KEPT = 2000
_OPEN = (
    "SELECT id, status FROM runs INDEXED BY runs_open"
    " WHERE job = ?1 AND ended IS NULL AND NOT dry_run"
)


class Tally(msgspec.Struct, omit_defaults=True):
    sent: int = 0
    pending: int = 0
    succeeded: int = 0
    failed: int = 0
    partial: bool = False
    cancelled_by: str | None = None
    calls: list[CallInfo] = []
    steps: list[dict[str, Any]] = []


class Run(msgspec.Struct):
    id: int
    job: str
    plan: Plan
    tally: Tally
    dry_run: bool = False
    processed: int = 0
    summary: str | None = None
    error: str | None = None


class _Counted(msgspec.Struct):
    processed: int = 1


_encode = msgspec.json.Encoder().encode
_read_plan = msgspec.json.Decoder(Plan).decode
read_tally = msgspec.json.Decoder(Tally).decode


def create(
    tx: Transaction,
    job: str,
    plan: Plan,
    *,
    slot: int | None = None,
    by: str | None = None,
    dry_run: bool = False,
    status: RunStatus = "queued",
) -> Run:
    ident = tx.db.execute(
        "INSERT INTO runs (job, status, slot, by, dry_run, plan) VALUES (?, ?, ?, ?, ?, ?)",
        (job, status, slot, by, dry_run, _encode(plan)),
    ).lastrowid
    return Run(ident or 0, job, plan, Tally(), dry_run)


def load(tx: Transaction, ident: int) -> Run | None:
    """The run, unless it has ended."""
    row = tx.db.execute(
        "SELECT job, plan, tally, dry_run, processed, summary, error FROM runs"
        " WHERE id = ? AND ended IS NULL",
        (ident,),
    ).fetchone()
    return row and Run(ident, row[0], _read_plan(row[1]), read_tally(row[2] or b"{}"), *row[3:])


def open_runs(tx: Transaction, job: str) -> list[tuple[int, RunStatus]]:
    return tx.db.execute(f"{_OPEN} ORDER BY id", (job,)).fetchall()


def runs_ahead(tx: Transaction, job: str) -> list[tuple[int, RunStatus]]:
    """The open runs that a new one would overlap.

    One that a step of the clock has left waiting in the future is not among them.
    """
    return tx.db.execute(
        f"{_OPEN} AND (ifnull(started, 0) <= ?2 OR EXISTS (SELECT 1 FROM messages m"
        " WHERE m.run = runs.id AND (state = 'running' OR state = 'scheduled' AND due <= ?2)))"
        " ORDER BY id",
        (job, tx.now + MINUTE),
    ).fetchall()


def begin(tx: Transaction, run: Run) -> None:
    mark_started(tx, run.id, run.job)
    plan = run.plan
    first = plan.targets[:1] if plan.mode == "sequence" else plan.targets
    _call(tx, run, first, plan.payload.encode() if plan.payload else None, None)
    if plan.mode == "enqueue":
        run.processed = run.tally.succeeded = len(first)
        run.tally.pending = 0
    save(tx, run)


def mark_started(tx: Transaction, run: int, job: str) -> None:
    change = "UPDATE runs SET status = 'running', started = ? WHERE id = ? AND started IS NULL"
    if tx.db.execute(change, (tx.now, run)).rowcount:
        tx.log("debug", "run.started", job=job, run=run)


def add_calls(tx: Transaction, run: Run, drafts: list[Draft], previous: bytes | None) -> range:
    run.tally.sent += len(drafts)
    run.tally.pending += len(drafts)
    awaited = int(run.plan.mode != "enqueue")
    return insert(tx, drafts, job=run.job, run=run.id, awaited=awaited, previous=previous)


def call_ended(tx: Transaction, call: Call, ending: Ending) -> None:
    change = "UPDATE messages SET awaited = 0 WHERE id = ? AND awaited"
    if not tx.db.execute(change, (call.id,)).rowcount or not (run := load(tx, call.run or 0)):
        return
    succeeded = _count(run, call, ending)
    plan, tally = run.plan, run.tally
    goes_on = (succeeded or not plan.stop_on_error) and not tally.cancelled_by
    if plan.mode == "sequence" and goes_on and tally.sent < len(plan.targets):
        payload = plan.payload.encode() if plan.payload else None
        following = [plan.targets[tally.sent]]
        _call(tx, run, following, ending.result if plan.pipe else payload, ending.result)
    save(tx, run)


def call_restarted(tx: Transaction, call: Call) -> None:
    """A parallel run that is still open waits for the call again. A sequence has moved on."""
    run = load(tx, call.run) if call.run else None
    if run and run.plan.mode == "parallel" and not run.tally.cancelled_by:
        tx.db.execute("UPDATE messages SET awaited = 1 WHERE id = ?", (call.id,))
        run.tally.pending += 1
        run.tally.failed -= 1
        run.tally.calls = [info for info in run.tally.calls if info.id != call.id]
        run.error = next((info.error for info in run.tally.calls if info.error), None)
        save(tx, run)


def mark_cancelled(tx: Transaction, job: str, only: int | None, who: str) -> list[int]:
    # A greeting that is planned for later has to be named.
    begun = [ident for ident, status in open_runs(tx, job) if status != "scheduled"]
    wanted = begun if only is None else [only]
    # The latest first, or the end of one would start the next in line.
    for ident in reversed(wanted):
        run = load(tx, ident)
        if run is None or run.job != job:
            if tx.db.execute(
                "SELECT 1 FROM runs WHERE id = ? AND job = ?", (ident, job)
            ).fetchone():
                raise TooLate(f"run {ident} has already ended")
            raise NotFound(f"the job {job!r} has no run {ident}")
        run.tally.cancelled_by = who
        save(tx, run)
    return wanted


def save(tx: Transaction, run: Run) -> None:
    """Store the run as it now stands, and end it if it awaits nothing."""
    tally = run.tally
    status = None if tally.pending else _verdict(run)
    if status == "cancelled":
        run.error = f"cancelled by {tally.cancelled_by}"
    tx.db.execute(
        "UPDATE runs SET tally = ?1, processed = ?2, summary = ?3, error = ?4,"
        " status = coalesce(?5, status), ended = iif(?5 IS NULL, NULL, ?6),"
        " plan = iif(?5 IS NULL, plan, NULL) WHERE id = ?7",
        (_encode(tally), run.processed, run.summary, run.error, status, tx.now, run.id),
    )
    if status:
        _ended(tx, run, status)


def _call(
    tx: Transaction, run: Run, targets: list[str], payload: bytes | None, previous: bytes | None
) -> None:
    expires = None if run.tally.sent else run.plan.start_by
    sender = f"job {run.job}"
    drafts = [Draft(target, tx.now, sender, payload, expires=expires) for target in targets]
    add_calls(tx, run, drafts, previous)


def _count(run: Run, call: Call, ending: Ending) -> bool:
    tally, error = run.tally, ending.error or ending.state
    succeeded = ending.state == "done"
    if call.target.startswith(BUILT_IN):
        report = msgspec.json.decode(ending.result or b"{}", type=Report)
        run.processed += report.processed
        run.summary, error = run.summary or report.summary or None, report.summary or error
        tally.steps += report.steps
        tally.partial |= report.status == "yellow"
        succeeded &= report.status != "red"
    elif succeeded:
        run.processed += _items_in(ending.result)
    tally.pending -= 1
    tally.succeeded += succeeded
    tally.failed += not succeeded
    if not succeeded:
        run.error = run.error or error
    if len(tally.calls) < _MOST_CALLS_KEPT or not succeeded:
        output = ending.output and ending.output[-_OUTPUT_KEPT:]
        info = CallInfo(call.id, call.target, ending.state, None if succeeded else error, output)
        tally.calls = [*tally.calls[: _MOST_CALLS_KEPT - 1], info]
    return succeeded


def _items_in(result: bytes | None) -> int:
    """A call counts as one item, unless it returns `{"processed": n}`."""
    try:
        count = msgspec.json.decode(result or b"{}", type=_Counted).processed
    except (msgspec.DecodeError, RecursionError):
        return 1
    return count if 0 <= count < 1 << 40 else 1


def _verdict(run: Run) -> RunStatus:
    tally, plan = run.tally, run.plan
    complete = tally.sent >= max(1, len(plan.targets)) and not tally.failed
    if tally.cancelled_by and not complete:
        return "cancelled"
    stopped = plan.mode == "sequence" and plan.stop_on_error
    if tally.failed and (stopped or not tally.succeeded):
        return "red"
    return "yellow" if tally.failed or tally.partial else "green"


def _ended(tx: Transaction, run: Run, status: RunStatus) -> None:
    tx.changes.runs_ended.append(run.id)
    level = {"green": "info", "red": "error"}.get(status, "warning")
    outcome = {"status": status, "processed": run.processed, "error": cause(run.error)}
    tx.log(level, "run.ended", job=run.job, run=run.id, **outcome)
    if run.dry_run:
        return
    tx.db.execute(
        "UPDATE jobs SET light = ?1, last_run = runs.started, runs = runs + 1, overlaps = 0,"
        " processed = ?2, processed_total = processed_total + ?2,"
        " last_success = iif(?1 = 'green', ?3, last_success)"
        " FROM runs WHERE name = ?4 AND runs.id = ?5 AND runs.started NOTNULL",
        ("yellow" if status == "cancelled" else status, run.processed, tx.now, run.job, run.id),
    )
    if run.plan.on_failure and run.tally.failed and status != "cancelled":
        failed = next((info for info in run.tally.calls if info.error), None)
        ident, target = (failed.id, failed.target) if failed else (None, None)
        notices.notify(tx, run.plan.on_failure, ident, target, run.job, run.error)
    start_next(tx, run.job)


def start_next(tx: Transaction, job: str) -> None:
    """Begin the first queued run, if no run is ahead of it."""
    for ident, status in runs_ahead(tx, job):
        if status != "queued":
            return
        run = load(tx, ident)
        assert run
        if run.plan.start_by is None or tx.now <= run.plan.start_by:
            begin(tx, run)
            return
        tx.db.execute(
            "UPDATE runs SET status = 'skipped', skipped = 1, ended = ?, plan = NULL,"
            " summary = 'it waited longer than max_lateness' WHERE id = ?",
            (tx.now, ident),
        )
        tx.changes.runs_ended.append(ident)
