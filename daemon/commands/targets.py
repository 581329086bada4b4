"""Listing, pausing and resuming targets."""

from typing import TYPE_CHECKING

from tidewheel.actors.store import claims, views
from tidewheel.daemon.commands.table import Named, Params, command
from tidewheel.daemon.connection import Peer
from tidewheel.errors import NotFound, unknown
from tidewheel.wire import TargetInfo, Targets

if TYPE_CHECKING:
    from tidewheel.daemon.tree import Daemon


@command("target.list")
async def listing(daemon: "Daemon", _: Params, __: Peer) -> Targets:
    return Targets(list((await _describe(daemon)).values()))


@command("target.pause")
async def pause(daemon: "Daemon", params: Named, peer: Peer) -> TargetInfo:
    return await _set_paused(daemon, params.name, True, peer.user)


@command("target.resume")
async def resume(daemon: "Daemon", params: Named, peer: Peer) -> TargetInfo:
    return await _set_paused(daemon, params.name, False, peer.user)


async def _set_paused(daemon: "Daemon", name: str, paused: bool, who: str) -> TargetInfo:
    if name not in daemon.config.targets and name not in (known := await _describe(daemon)):
        raise NotFound(unknown("target", name, known))
    await daemon.store.write(claims.set_paused, name, paused, who)
    return (await _describe(daemon, name))[name]


async def _describe(daemon: "Daemon", only: str | None = None) -> dict[str, TargetInfo]:
    """The config's targets, and any other that has unfinished messages or is paused."""
    backlogs = await daemon.store.read(views.backlogs)
    problems = daemon.queue.problems()
    callers: dict[str, list[str]] = {}
    for name, definition in sorted(daemon.scheduler.jobs.items()):
        for called in set(definition.job.plan().targets):
            callers.setdefault(called, []).append(name)
    others = [
        name
        for name, backlog in backlogs.items()
        if backlog.paused or any(backlog.messages[s] for s in ("scheduled", "running", "failed"))
    ]
    found = {}
    for name in (
        [only] if only else sorted({*daemon.config.targets, *daemon.config.inline, *others})
    ):
        lane = daemon.queue.lanes.get(name)
        target = lane.runner.target if lane and lane.runner else None
        backlog = backlogs.get(name) or views.Backlog(views.no_messages())
        found[name] = TargetInfo(
            name=name,
            kind=target and target.kind,
            calls=target and target.describe(),
            configured=target is not None,
            paused=backlog.paused,
            concurrency=target.concurrency if target else 0,
            messages=backlog.messages,
            next_due=views.moment(backlog.next_due),
            jobs=callers.get(name, []),
            problem=problems.get(name),
        )
    return found
