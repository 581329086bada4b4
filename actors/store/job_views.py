"""Jobs and runs, as users see them."""

import sqlite3
from typing import Any

from tidewheel.actors.jobs.definition import Definition
from tidewheel.actors.store.runs import read_tally
from tidewheel.actors.store.transaction import to_json
from tidewheel.actors.store.views import moment
from tidewheel.errors import NotFound
from tidewheel.times import to_datetime
from tidewheel.wire import CallInfo, JobInfo, RunInfo, RunPage

_RUN = (
    "SELECT id, job, status, slot, by, dry_run, started, ended, processed, skipped, summary,"
    " error, tally FROM runs"
)


def show_jobs(db: sqlite3.Connection, definitions: list[Definition]) -> list[JobInfo]:
    by_name = {definition.name: definition for definition in definitions}
    running: dict[str, list[int]] = {}
    for job, run in db.execute("SELECT job, id FROM runs WHERE ended IS NULL AND started NOTNULL"):
        running.setdefault(job, []).append(run)
    rows = db.execute(
        "SELECT name, enabled, light, next_run, last_run, last_success, runs, processed,"
        " processed_total, changed_by, changed_at FROM jobs"
        " WHERE name IN (SELECT value FROM json_each(?)) ORDER BY name",
        (to_json(list(by_name)),),
    )
    return [_job(by_name[row[0]], running.get(row[0], []), *row[1:]) for row in rows]


def show_run(db: sqlite3.Connection, run: int) -> RunInfo:
    row = db.execute(f"{_RUN} WHERE id = ?", (run,)).fetchone()
    if row is None:
        raise NotFound(f"there is no run {run}")
    return _run(db, *row)


def log(db: sqlite3.Connection, job: str, after: int | None, limit: int) -> RunPage:
    """The latest first."""
    rows = db.execute(
        f"{_RUN} WHERE job = ? AND id < ? ORDER BY id DESC LIMIT ?",
        (job, after or 1 << 62, limit + 1),
    ).fetchall()
    found = [_run(db, *row) for row in rows[:limit]]
    return RunPage(found, found[-1].id if len(rows) > limit else None)


def _job(definition: Definition, running: list[int], *row: Any) -> JobInfo:
    enabled, light, next_run, last_run, last_success, runs, processed, total, who, when = row
    return JobInfo(
        name=definition.name,
        type=definition.job.type,
        source=definition.source,
        enabled=bool(enabled),
        status=light,
        schedule=definition.job.describe_schedule(),
        next_run=moment(next_run),
        last_run=moment(last_run),
        last_success=moment(last_success),
        running=running,
        targets=definition.job.plan().targets,
        runs=runs,
        processed=processed,
        processed_total=total,
        changed_by=who,
        changed_at=to_datetime(when),
        definition=definition.written,
    )


def _run(db: sqlite3.Connection, *row: Any) -> RunInfo:
    ident, job, status, slot, by, dry_run, started, ended, processed, skipped = row[:10]
    summary, error, tally = row[10], row[11], read_tally(row[12] or b"{}")
    return RunInfo(
        id=ident,
        job=job,
        status=status,
        slot=moment(slot),
        by=by,
        dry_run=bool(dry_run),
        started=moment(started),
        ended=moment(ended),
        processed=processed,
        skipped=skipped,
        summary=summary,
        error=error,
        calls=tally.calls if ended else tally.calls + _retrying(db, ident),
        steps=tally.steps,
    )


def _retrying(db: sqlite3.Connection, run: int) -> list[CallInfo]:
    query = (
        "SELECT id, target, state, error FROM messages WHERE run = ? AND awaited AND error NOTNULL"
    )
    return [CallInfo(*row) for row in db.execute(query, (run,))]
