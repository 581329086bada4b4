"""Planning, trying out and following greetings."""

from typing import TYPE_CHECKING, Annotated

import msgspec

from tidewheel.actors.greetings import results, trial
from tidewheel.actors.store import greeting_records, greeting_views
from tidewheel.daemon.commands.jobs import await_run
from tidewheel.daemon.commands.table import Named, command
from tidewheel.daemon.connection import Peer
from tidewheel.errors import Conflict
from tidewheel.recipients.addresses import parse_address
from tidewheel.wire import RunInfo

if TYPE_CHECKING:
    from tidewheel.daemon.tree import Daemon


class InYear(Named, frozen=True):
    year: Annotated[int, msgspec.Meta(ge=1971, le=8000)] | None = None


class Preview(Named, frozen=True):
    email: str | None = None
    to: str | None = None


class Rehearse(Named, frozen=True):
    occasion: str | None = None


class Resend(Named, frozen=True):
    failed: bool = False


@command("greeting.plan")
async def plan(daemon: "Daemon", params: InYear, _: Peer) -> results.Plan:
    supplies = daemon.supplies(params.name)
    return await daemon.store.read(trial.plan, supplies, params.year, daemon.clock.now())


@command("greeting.preview")
async def preview(daemon: "Daemon", params: Preview, _: Peer) -> results.Preview:
    email, to = (text and parse_address(text) for text in (params.email, params.to))
    return await trial.preview(daemon.store, daemon.supplies(params.name), email, to)


@command("greeting.rehearse", "waits")
async def rehearse(daemon: "Daemon", params: Rehearse, _: Peer) -> results.Rehearsal:
    supplies = daemon.supplies(params.name)
    maildir = daemon.config.daemon.state_dir / "rehearsal" / params.name
    async with daemon.rehearsing:
        return await trial.rehearse(daemon.store, supplies, params.occasion, maildir)


@command("greeting.status")
async def status(daemon: "Daemon", params: InYear, _: Peer) -> results.Status:
    job, now = daemon.supplies(params.name).job, daemon.clock.now()
    return await daemon.store.read(greeting_views.status, params.name, job.list, params.year, now)


@command("greeting.resend")
async def resend(daemon: "Daemon", params: Resend, peer: Peer) -> RunInfo:
    daemon.supplies(params.name)
    which: list[greeting_records.Status] = ["failed"] if params.failed else ["unknown"]
    if not await daemon.store.write(greeting_records.allow_again, params.name, which):
        raise Conflict(f"no mail is {which[0]} in a zone whose day still lasts; nothing was sent")
    return await await_run(daemon, await daemon.planner.run_now(params.name, peer.user, False), 0)
