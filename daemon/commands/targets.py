"""Listing, pausing and resuming targets."""

from typing import TYPE_CHECKING

from tidewheel.actors.store import claims, views
from tidewheel.actors.store.views import Backlog
from tidewheel.daemon.commands.table import Named, Params, command
from tidewheel.daemon.connection import Peer
from tidewheel.errors import NotFound, unknown
from tidewheel.wire import BUILT_IN, TargetInfo, Targets

if TYPE_CHECKING:
    from tidewheel.daemon.tree import Daemon


@command("target.list")
async def listing(daemon: "Daemon", _: Params, __: Peer) -> Targets:
    backlogs = await daemon.store.read(views.backlogs)
    return Targets(_describe(daemon, sorted(_known(daemon, backlogs)), backlogs))


@command("target.pause")
async def pause(daemon: "Daemon", params: Named, peer: Peer) -> TargetInfo:
    return await _set_paused(daemon, params.name, True, peer.user)


@command("target.resume")
async def resume(daemon: "Daemon", params: Named, peer: Peer) -> TargetInfo:
    return await _set_paused(daemon, params.name, False, peer.user)


async def _set_paused(daemon: "Daemon", name: str, paused: bool, who: str) -> TargetInfo:
    if daemon.queue.target(name) is None or name.startswith(BUILT_IN):
        known = _known(daemon, await daemon.store.read(views.backlogs))
        if name not in known:
            raise NotFound(unknown("target", name, known))
    await daemon.store.write(claims.set_paused, name, paused, who)
    return _describe(daemon, [name], await daemon.store.read(views.backlogs, name))[0]


def _known(daemon: "Daemon", backlogs: dict[str, Backlog]) -> set[str]:
    """The config's targets, and any other that has unfinished messages or is paused."""
    return {*daemon.config.targets, *daemon.config.inline} | {
        name
        for name, backlog in backlogs.items()
        if backlog.paused or any(backlog.messages[s] for s in ("scheduled", "running", "failed"))
    }


def _describe(daemon: "Daemon", names: list[str], backlogs: dict[str, Backlog]) -> list[TargetInfo]:
    problems = daemon.queue.problems()
    callers: dict[str, list[str]] = {}
    for job, definition in sorted(daemon.scheduler.jobs.items()):
        for called in set(definition.job.plan().targets):
            callers.setdefault(called, []).append(job)

    def describe(name: str) -> TargetInfo:
        target, backlog = daemon.queue.target(name), backlogs.get(name) or Backlog()
        return TargetInfo(
            name=name,
            kind=target.kind if target else None,
            calls=target.describe() if target else None,
            configured=target is not None,
            paused=backlog.paused,
            concurrency=target.concurrency if target else 0,
            messages=backlog.messages,
            next_due=views.moment(backlog.next_due),
            jobs=callers.get(name, []),
            problem=problems.get(name),
        )

    return list(map(describe, names))
