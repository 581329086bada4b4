"""Fires slots. A run and the job's next slot commit together, so a slot fires once."""

from functools import lru_cache

import msgspec

from tidewheel.actors.jobs.definition import Definition
from tidewheel.actors.store import edits, notices, runs
from tidewheel.actors.store.database import copied_at
from tidewheel.actors.store.transaction import Transaction
from tidewheel.calendar.schedules import Schedule
from tidewheel.errors import Conflict
from tidewheel.times import MINUTE, format_instant
from tidewheel.wording import counted

MOST_QUEUED = 100
_MOST_PASSED = 1000
_HUNG_AFTER = 3
# With missed = "skip", a slot that is later than this was missed, though the daemon was up.
_PUNCTUAL = MINUTE


def fire(
    tx: Transaction, due: list[Definition], awake_since: int, ahead: int
) -> dict[str, int | None]:
    """Deal with these jobs' slots that come within `ahead`. Returns when each fires next."""
    if copied_at(tx.db) is not None:
        return {}  # A restored backup is held, and resuming it sets every alarm again.
    return {definition.name: _fire(tx, definition, awake_since, ahead) for definition in due}


def run_now(tx: Transaction, definition: Definition, who: str, dry_run: bool) -> int:
    """A run by hand is never dropped: where runs may not overlap, it waits its turn."""
    job = definition.job
    ahead = [] if dry_run or job.overlap == "allow" else runs.runs_ahead(tx, definition.name)
    if len(ahead) > MOST_QUEUED:
        raise Conflict(f"the job {definition.name!r} has {MOST_QUEUED} runs queued already")
    if ahead and job.overlap == "replace":
        edits.cancel_runs(tx, definition.name, None, who)
    run = runs.create(tx, definition.name, job.plan(dry_run), by=who, dry_run=dry_run)
    if ahead:
        runs.start_next(tx, definition.name)
    else:
        runs.begin(tx, run)
    return run.id


def aim(tx: Transaction, definition: Definition, anchor: int, slot: int | None) -> int | None:
    """Make `slot` the job's next, or else the first after it that has not fired."""
    schedule = definition.job.schedule(anchor)
    for _ in range(_MOST_PASSED):
        if slot is None or schedule is None or not _recorded(tx, definition.name, slot):
            break
        slot = schedule.next_after(slot)
    fires_at = definition.fires_at(slot, anchor)
    tx.db.execute(
        "UPDATE jobs SET next_slot = ?, next_run = ? WHERE name = ?",
        (slot, fires_at, definition.name),
    )
    return fires_at


def _fire(tx: Transaction, definition: Definition, awake_since: int, ahead: int) -> int | None:
    name, job = definition.name, definition.job
    anchor, first, fires_at = tx.db.execute(
        "SELECT anchor, next_slot, next_run FROM jobs WHERE name = ?", (name,)
    ).fetchone()
    schedule = job.schedule(anchor)
    if schedule is None or fires_at is None:
        return None
    if fires_at > tx.now:
        # Whether a run overlaps this slot can be told only when the slot has come.
        if fires_at > tx.now + ahead or runs.runs_ahead(tx, name):
            return int(fires_at)
        tx = tx.at(fires_at)

    def due(slot: int) -> int:
        return definition.fires_at(slot, anchor) or 0

    last = schedule.latest(first, tx.now)
    if due(last) > tx.now:
        last = schedule.latest(first, last - 1)
    slots = [last]
    while job.missed == "all" and slots[0] > first and len(slots) < MOST_QUEUED:
        slots.insert(0, schedule.latest(first, slots[0] - 1))
    earliest, reason = 0, "the daemon was down or held up"
    if job.missed == "skip":
        earliest = max(awake_since, tx.now - (job.max_lateness or _PUNCTUAL))
    if job.max_lateness and tx.now - job.max_lateness >= max(earliest, due(slots[0])):
        earliest, reason = tx.now - job.max_lateness, "later than max_lateness"
    slots = [slot for slot in slots if due(slot) >= earliest]
    if not slots or slots[0] > first:
        _skip_gap(tx, name, schedule, first, slots[0] - 1 if slots else last, reason)
    for slot in slots:
        if not _recorded(tx, name, slot):
            _admit(tx, definition, slot, due(slot), catching_up=len(slots) > 1)
    return aim(tx, definition, anchor, schedule.next_after(last))


def _admit(tx: Transaction, definition: Definition, slot: int, due: int, catching_up: bool) -> None:
    name, job = definition.name, definition.job
    ahead = runs.runs_ahead(tx, name) if catching_up or job.overlap != "allow" else []
    if len(ahead) > MOST_QUEUED or (ahead and job.overlap == "skip" and not catching_up):
        _skip_overlap(tx, definition, slot, ahead[0][0])
        return
    if ahead and job.overlap == "replace" and not catching_up:
        edits.cancel_runs(tx, name, None, "the next slot")
    plan = job.plan()
    if job.max_lateness:
        plan = msgspec.structs.replace(plan, start_by=due + job.max_lateness)
    run = runs.create(tx, name, plan, slot=slot)
    if ahead:
        runs.start_next(tx, name)
    else:
        runs.begin(tx, run)


def _skip_overlap(tx: Transaction, definition: Definition, slot: int, blocker: int) -> None:
    name = definition.name
    _skip(tx, name, slot, 1, f"run {blocker} had not ended")
    (dropped,) = tx.db.execute(
        "UPDATE jobs SET overlaps = overlaps + 1 WHERE name = ? RETURNING overlaps", (name,)
    ).fetchone()
    if dropped == _HUNG_AFTER:
        error = f"run {blocker} is still going, and {dropped} slots in a row were skipped"
        tx.db.execute("UPDATE jobs SET light = 'red' WHERE name = ?", (name,))
        tx.log("error", "job.hung", job=name, run=blocker, error=error)
        if definition.job.on_failure:
            notices.notify(tx, definition.job.on_failure, None, None, name, error)


def _skip_gap(
    tx: Transaction, job: str, schedule: Schedule, first: int, until: int, reason: str
) -> None:
    """One row for the whole gap, however long it is."""
    last = schedule.latest(first, until)
    count, exact = _count(schedule, first, last)
    slots = f"{'' if exact else 'over '}{counted(count, 'slot')}"
    _skip(tx, job, first, count, f"missed {slots}, up to {format_instant(last)}: {reason}")


@lru_cache(maxsize=256)
def _count(schedule: Schedule, first: int, last: int) -> tuple[int, bool]:
    # After an outage, jobs on one timetable have all missed the same slots.
    return schedule.count(first, last)


def _skip(tx: Transaction, job: str, slot: int, count: int, reason: str) -> None:
    tx.db.execute(
        "INSERT INTO runs (job, status, slot, skipped, summary, ended)"
        " VALUES (?, 'skipped', ?, ?, ?, ?)",
        (job, slot, count, reason, tx.now),
    )
    tx.log("warning", "job.skipped", job=job, slot=format_instant(slot), slots=count, reason=reason)


def _recorded(tx: Transaction, job: str, slot: int) -> bool:
    query = "SELECT 1 FROM runs WHERE job = ? AND slot = ? AND skipped = 0"
    return tx.db.execute(query, (job, slot)).fetchone() is not None
