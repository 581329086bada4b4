"""Looking at jobs, running them, and managing them."""

from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from tidewheel.actors.greetings.settings import Greeting
from tidewheel.actors.reading import check_name
from tidewheel.actors.store import edits, job_views, slots
from tidewheel.daemon.commands.table import Id, Named, Params, Span, command
from tidewheel.daemon.connection import Peer
from tidewheel.errors import Invalid, StorageError
from tidewheel.times import parse_duration
from tidewheel.wire import JobInfo, Jobs, RunInfo, RunPage

if TYPE_CHECKING:
    from tidewheel.daemon.tree import Daemon

_PLANS = {"archive-tables": "tables plan", "greeting": "greeting plan"}


class Start(Named, frozen=True):
    wait: bool = False
    dry_run: bool = False


class Wait(Params, frozen=True):
    run: Id
    timeout: Span | None = None


class Cancel(Named, frozen=True):
    run: Id | None = None


class Log(Named, frozen=True):
    after: Id | None = None
    limit: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 20


@command("job.list")
async def listing(daemon: "Daemon", _: Params, __: Peer) -> Jobs:
    return Jobs(await daemon.store.read(job_views.show_jobs, list(daemon.scheduler.jobs.values())))


@command("job.show")
async def show(daemon: "Daemon", params: Named, _: Peer) -> JobInfo:
    return await _show(daemon, params.name)


@command("job.log")
async def log(daemon: "Daemon", params: Log, _: Peer) -> RunPage:
    page = await daemon.store.read(job_views.log, params.name, params.after, params.limit)
    if not page.runs:  # The runs of a job that has been removed can still be read.
        daemon.scheduler.find(params.name)
    return RunPage([_with_progress(daemon, run) for run in page.runs], page.next)


@command("job.run", "waits")
async def run(daemon: "Daemon", params: Start, peer: Peer) -> RunInfo:
    definition = daemon.scheduler.find(params.name)
    if params.dry_run and not definition.job.can_dry_run:
        kind = definition.job.type
        advice = f"; try `{_PLANS[kind]} {params.name}`" if kind in _PLANS else ""
        raise Invalid(f"a job of type {kind} has no dry run, so nothing was started{advice}")
    if isinstance(definition.job, Greeting):
        ident = await daemon.planner.run_now(params.name, peer.user)
    else:
        ident = await daemon.store.write(slots.run_now, definition, peer.user, params.dry_run)
    return await await_run(daemon, ident, None if params.wait else 0)


@command("job.wait", "waits")
async def wait(daemon: "Daemon", params: Wait, _: Peer) -> RunInfo:
    timeout = None if params.timeout is None else parse_duration(params.timeout)
    return await await_run(daemon, params.run, timeout)


@command("job.cancel")
async def cancel(daemon: "Daemon", params: Cancel, peer: Peer) -> RunPage:
    cancelled = await daemon.store.write(edits.cancel_runs, params.name, params.run, peer.user)
    if not cancelled:
        daemon.scheduler.find(params.name)
    return RunPage([await await_run(daemon, ident, 0) for ident in cancelled], None)


@command("job.enable")
async def enable(daemon: "Daemon", params: Named, peer: Peer) -> JobInfo:
    await daemon.scheduler.switch(params.name, True, peer.user)
    return await _show(daemon, params.name)


@command("job.disable")
async def disable(daemon: "Daemon", params: Named, peer: Peer) -> JobInfo:
    await daemon.scheduler.switch(params.name, False, peer.user)
    return await _show(daemon, params.name)


@command("job.add")
async def add(daemon: "Daemon", params: dict[str, Any], peer: Peer) -> JobInfo:
    name = check_name("job", params.pop("name", None))
    await daemon.scheduler.add(name, params, peer.user)
    return await _show(daemon, name)


@command("job.edit")
async def edit(daemon: "Daemon", params: dict[str, Any], peer: Peer) -> JobInfo:
    name = check_name("job", params.pop("name", None))
    await daemon.scheduler.edit(name, params, peer.user)
    return await _show(daemon, name)


@command("job.remove")
async def remove(daemon: "Daemon", params: Named, peer: Peer) -> JobInfo:
    last = await _show(daemon, params.name)
    await daemon.scheduler.remove(params.name, peer.user)
    return last


async def _show(daemon: "Daemon", name: str) -> JobInfo:
    found = await daemon.store.read(job_views.show_jobs, [daemon.scheduler.find(name)])
    if not found:
        raise StorageError(f"the job {name!r} could not be stored yet; see `tidewheel status`")
    return found[0]


async def await_run(daemon: "Daemon", ident: int, timeout: int | None) -> RunInfo:
    async def unfinished() -> set[int]:
        return set() if (await daemon.store.read(job_views.show_run, ident)).ended else {ident}

    if timeout != 0:
        await daemon.run_waiters.wait([ident], unfinished, timeout)
    return _with_progress(daemon, await daemon.store.read(job_views.show_run, ident))


def _with_progress(daemon: "Daemon", run: RunInfo) -> RunInfo:
    return msgspec.structs.replace(run, progress=daemon.progress.get(run.id))
