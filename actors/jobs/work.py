"""Runs whose work the daemon does itself. Each arrives as a message to a built-in target."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import anyio
import msgspec

from tidewheel.actors.calls import Call, Outcome
from tidewheel.actors.jobs.definition import Report
from tidewheel.actors.jobs.scheduler import Scheduler
from tidewheel.actors.jobs.types import TYPES
from tidewheel.actors.queue import Queue
from tidewheel.actors.store.actor import Store
from tidewheel.actors.targets.settings import Target
from tidewheel.wire import BUILT_IN, Progress

TARGETS = {
    f"{BUILT_IN}{kind.__struct_config__.tag}": Target(attempts=1, concurrency=4)
    for kind, work in TYPES.items()
    if work
}


@dataclass(frozen=True)
class Work:
    """What the function of a type of job is given, beside the job."""

    name: str
    dry_run: bool
    folder: Path
    store: Store
    queue: Queue
    scheduler: Scheduler
    on_progress: Callable[[Progress], None]


async def perform(call: Call, work: Work) -> Outcome:
    job = work.scheduler.find(work.name).job
    if call.target != f"{BUILT_IN}{job.type}":
        return Outcome([call], "refused", error=f"the job's type has changed to {job.type}")
    function = await load(TYPES[type(job)] or "")
    reached = Progress(0)

    def note(progress: Progress) -> None:
        nonlocal reached
        reached = progress
        work.on_progress(progress)

    try:
        report: Report = await function(job, replace(work, on_progress=note))
    except asyncio.CancelledError:  # What it has done stays done, so its run must count it.
        return Outcome([call], "retry", msgspec.json.encode(Report(processed=reached.done)))
    return Outcome([call], "done", msgspec.json.encode(report))


async def load(name: str) -> Any:
    """The object named "module:attribute". An import on the event loop would make timers late."""
    return await anyio.to_thread.run_sync(resolve_name, name)
