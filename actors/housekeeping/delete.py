"""The `delete-messages` job."""

from tidewheel.actors.housekeeping.removal import survey, turns_at
from tidewheel.actors.housekeeping.settings import ArchiveMessages, DeleteMessages
from tidewheel.actors.jobs.definition import Progress, Report
from tidewheel.actors.jobs.work import Work
from tidewheel.actors.store import greeting_records, old_runs, retention
from tidewheel.actors.store.matching import Clause, all_of
from tidewheel.wording import counted

_RECORDS_A_TRANSACTION = 200


async def perform(_: DeleteMessages, work: Work) -> Report:
    now = work.store.clock.now()
    messages = await _delete_messages(work, now)
    runs = await _prune_runs(work, now)
    counts = f"{counted(messages, 'message')}, {counted(runs, 'old run')}"
    if work.dry_run:
        return Report(processed=messages, summary=f"would delete {counts}")
    records = 0
    while pruned := await work.store.write(greeting_records.prune, _RECORDS_A_TRANSACTION):
        records += pruned
    summary = f"deleted {counts}, {counted(records, 'greeting record')}"
    return Report(processed=messages, summary=summary)


async def _delete_messages(work: Work, now: int) -> int:
    store = work.store
    windows = await survey(store, _deletable(work, now))
    total, deleted = sum(window.count for window in windows), 0
    if work.dry_run:
        return total
    for window in windows:
        async with turns_at(store).removing:
            # Judged anew, so that an archive job or a longer retention protects at once.
            leaving = all_of([window.clause, _deletable(work, now)])
            deleted += await store.write(retention.remove, leaving)
        work.on_progress(Progress(deleted, total))
    return deleted


def _deletable(work: Work, now: int) -> Clause:
    jobs = (definition.job for definition in work.scheduler.jobs.values())
    return retention.deletable(
        retention.past_retention(work.store.targets, now),
        [
            retention.wanted_by_archive(job.rules, job.edited)
            for job in jobs
            if isinstance(job, ArchiveMessages)
        ],
    )


async def _prune_runs(work: Work, now: int) -> int:
    pruned = after = 0
    while ids := await work.store.read(old_runs.find, now, after, _RECORDS_A_TRANSACTION):
        after = ids[-1]
        pruned += len(ids) if work.dry_run else await work.store.write(old_runs.remove, ids)
    return pruned
