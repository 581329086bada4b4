"""The `restart-messages` job."""

from tidewheel.actors.housekeeping.settings import RestartMessages
from tidewheel.actors.jobs.definition import Progress, Report
from tidewheel.actors.jobs.work import Work
from tidewheel.actors.store import restarts, views
from tidewheel.wording import counted

_A_TRANSACTION = 50


async def perform(job: RestartMessages, work: Work) -> Report:
    store, rules, cap = work.store, job.rules, job.max_restarts
    restarted = capped = after = 0
    # One pass up the ids, so that a message which fails again meanwhile waits for the next run.
    last = await store.read(views.last_id)
    now = store.clock.now()
    while found := await store.read(restarts.find, rules, cap, now, after, last, _A_TRANSACTION):
        after = found[-1][0]
        ids = [ident for ident, allowed in found if allowed]
        capped += len(found) - len(ids)
        if work.dry_run:
            restarted += len(ids)
        elif ids:
            restarted += await store.write(restarts.restart, ids, rules, cap, f"job {work.name}")
        work.on_progress(Progress(restarted))
    summary = f"{'would restart' if work.dry_run else 'restarted'} {counted(restarted, 'message')}"
    if capped:
        summary += f"; left {capped:,} at max_restarts = {cap}, to restart or dismiss by hand"
    return Report(processed=restarted, summary=summary)
