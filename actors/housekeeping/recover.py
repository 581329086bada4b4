"""The `recover-messages` job."""

from tidewheel.actors.housekeeping.settings import RecoverMessages
from tidewheel.actors.jobs.definition import Report
from tidewheel.actors.jobs.work import Work
from tidewheel.wording import counted


async def perform(_: RecoverMessages, work: Work) -> Report:
    lost = await work.queue.recover(work.dry_run)
    verb = "would recover" if work.dry_run else "recovered"
    return Report(processed=lost, summary=f"{verb} {counted(lost, 'lost message')}")
