"""Table archival, as the daemon calls it. Cancelling any of these stops its queries."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal

import anyio
import structlog

from tidewheel.actors.archival.backend import Backend
from tidewheel.actors.archival.checks import PASSED
from tidewheel.actors.archival.restoring import key_parts, shown
from tidewheel.actors.archival.results import Audit, Context, Plan, Released, Restored, Staying
from tidewheel.actors.archival.selection import STAYING
from tidewheel.actors.archival.settings import ArchiveTables
from tidewheel.actors.archival.sqlite.backend import open_sqlite
from tidewheel.actors.archival.survey import count_rows, survey
from tidewheel.actors.archival.sweep import Sweep
from tidewheel.actors.archival.waves import Limits, Outcome, run_waves
from tidewheel.actors.jobs.definition import Progress, Report
from tidewheel.errors import Invalid, NotFound
from tidewheel.times import SECOND, format_instant
from tidewheel.wording import counted

if TYPE_CHECKING:
    from tidewheel.actors.jobs.work import Work

__all__ = ["Context", "archive", "perform", "plan", "release", "restore", "verify"]

_MOST_PROBLEMS = 50

log = structlog.get_logger()


async def perform(job: ArchiveTables, work: "Work") -> Report:
    """One run of the job."""
    store = work.store
    context = Context(
        job=work.name, folder=work.folder, own_database=store.path, now=store.clock.now()
    )
    return await archive(job, context, work.on_progress)


async def archive(
    job: ArchiveTables, context: Context, on_progress: Callable[[Progress], None] = lambda _: None
) -> Report:
    """Move every due family. Once rows may have moved, a failure is a red report, not an error."""
    started = anyio.current_time()
    allowed = None if job.max_run_time is None else job.max_run_time / SECOND
    async with await _open(job, context, writing=True) as backend:
        await backend.recover()
        with anyio.move_on_after(allowed) as surveying:
            found = await survey(backend)
        if surveying.cancelled_caught:
            summary = "max_run_time was up before the due rows were counted; raise it"
            return Report(status="yellow", summary=summary)
        log.info("archival.started", job=context.job, families=found.due)
        sweep = Sweep(job, backend, found, on_progress)
        spent = round((anyio.current_time() - started) * SECOND)
        limits = Limits(
            workers=backend.workers,
            wave_timeout=job.wave_timeout,
            max_run_time=None if job.max_run_time is None else job.max_run_time - spent,
        )
        outcome = await run_waves(sweep, limits, job=context.job)
    report = _report(outcome, sweep, found.staying)
    log.info("archival.finished", job=context.job, status=report.status, rows=report.processed)
    return report


async def plan(job: ArchiveTables, context: Context) -> Plan:
    """Run the checks and count what a run would move. Nothing is written."""
    async with await _open(job, context, writing=False) as backend:
        found = await survey(backend)
        periods = await count_rows(backend, found.windows, job.partition)
    return Plan(
        source=job.describe_source(),
        into=job.into,
        cutoff=format_instant(job.cutoff(context.now)),
        checks=list(PASSED),
        families=found.due,
        rows=sum(each.rows for each in periods),
        periods=periods,
        staying=found.staying,
    )


async def verify(job: ArchiveTables, context: Context) -> Audit:
    """Count the archive against the batch records, and look for rows left without a parent."""
    async with await _open(job, context, writing=False) as backend:
        found = await backend.audit()
    problems = found.problems[:_MOST_PROBLEMS]
    if more := len(found.problems) - len(problems):
        problems.append(f"and {more:,} more")
    if found.strays:
        problems.append(_strays(found.strays))
    return Audit(
        ok=not problems,
        batches=found.batches,
        rows=found.rows,
        unsettled=found.unsettled,
        strays=found.strays,
        problems=problems,
    )


async def restore(job: ArchiveTables, context: Context, key: str | Sequence[str]) -> Restored:
    """Put a family back. Later runs leave it alone until it is released."""
    async with await _open(job, context, writing=True) as backend:
        return await backend.restore(key_parts(backend.selection.family, key))


async def release(job: ArchiveTables, context: Context, key: str | Sequence[str]) -> Released:
    """Let later runs take a restored family again."""
    async with await _open(job, context, writing=True) as backend:
        parts = key_parts(backend.selection.family, key)
        if not await backend.release(parts):
            raise NotFound(f"no restored family of {job.table!r} has the key {shown(parts)}")
    return Released(key=parts)


async def _open(
    job: ArchiveTables, context: Context, *, writing: bool
) -> AbstractAsyncContextManager[Backend]:
    if not job.is_postgres:
        return open_sqlite(job, context, writing=writing)
    # The first import of the driver takes long enough to make timers late.
    return await anyio.to_thread.run_sync(_open_postgres, job, context, writing)


def _open_postgres(
    job: ArchiveTables, context: Context, writing: bool
) -> AbstractAsyncContextManager[Backend]:
    if find_spec("asyncpg") is None:
        raise Invalid("a PostgreSQL source needs asyncpg; run: pip install 'tidewheel[postgres]'")
    from tidewheel.actors.archival.postgres.backend import open_postgres

    return open_postgres(job, context, writing=writing)


def _report(outcome: Outcome, sweep: Sweep, staying: list[Staying]) -> Report:
    notes = [f"{counted(each.families, 'family')} stayed: {each.reason}" for each in staying]
    # A family that someone restored is where they want it: worth a note, but not a warning.
    intended = sum(each.reason == STAYING["restored"] for each in staying)
    unchecked = [batch for batches in sweep.unchecked.values() for batch in batches]
    rows = outcome.rows + sum(batch.rows for batch in unchecked)
    families = sweep.families + sum(batch.families for batch in unchecked)
    if rows > outcome.rows:
        notes.append(f"{rows - outcome.rows:,} of the rows were not checked; run `tables verify`")
    if sweep.strays:
        notes.append(_strays(sweep.strays))
    reasons = [outcome.error] if outcome.error else list(outcome.abandoned)
    if outcome.out_of_time:
        reasons.append("max_run_time is up")
    if reasons:
        left = counted(max(0, sweep.due - families), "family")
        notes.insert(0, f"{left} left for the next run: {'; '.join(reasons)}")
    status: Literal["green", "yellow", "red"] = "yellow" if len(notes) > intended else "green"
    waves = counted(outcome.waves, "wave")
    moved = f"moved {rows:,} rows of {counted(families, 'family')} in {waves}"
    return Report(
        status="red" if outcome.error else status,
        processed=rows,
        summary=". ".join([moved, *notes]),
        steps=outcome.steps,
    )


def _strays(count: int) -> str:
    rows = "1 live row has" if count == 1 else f"{count:,} live rows have"
    return f"{rows} a parent that is archived; restore that family, or enforce the foreign key"
