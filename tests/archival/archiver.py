"""A real daemon with an archival job, for the tests that drive it, kill it or starve it of disk."""

import json
import resource
from contextlib import asynccontextmanager

from tests.archival.databases import CUTOFF

JOB = "old-cases"


def job_table(db, **changes):
    """`db.job()` as TOML. A setting that is None is left out."""
    settings = {
        "type": "archive-tables",
        "source": db.source,
        "into": "archive" if db.kind == "postgres" else str(db.folder / "archive"),
        "table": "work",
        "date_column": "resolved_at",
        "before": CUTOFF,
        "where": "status = 'Resolved'",
        "max_lock": "30s",
    } | changes
    lines = (f"{key} = {json.dumps(value)}" for key, value in settings.items() if value is not None)
    children = """children = [
        { table = "history", column = "work_id" },
        { table = "notes", column = "history_id", parent = "history" },
    ]"""
    return "\n".join([f"[jobs.{JOB}]", *lines, children, ""])


class Archiver:
    def __init__(self, client, run):
        self._client = client
        self.run = run

    async def moved_some(self):
        """Wait until a batch has moved, or the run has ended."""
        while True:
            run = await self._client.wait_run(self.run, timeout=0.005)
            if run.progress or run.ended:
                return run

    async def report(self):
        return await self._client.wait_run(self.run)


@asynccontextmanager
async def archiver(rig, db, *, largest_file=None, **settings):
    """Start a daemon, and a run unless it resumes one. Leaving the block kills it with SIGKILL."""
    served = await rig.serve(job_table(db, **settings))
    try:
        if largest_file:
            resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (largest_file,) * 2)
        resumed = (await rig.client.show_job(JOB)).running
        yield Archiver(rig.client, resumed[0] if resumed else (await rig.client.run_job(JOB)).id)
    finally:
        await rig.client.close()
        await served.kill()
