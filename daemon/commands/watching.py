"""Watching the daemon: its log, its metrics and the live view."""

from importlib import import_module
from typing import TYPE_CHECKING, Annotated

import anyio
import msgspec

from tidewheel.actors.rules import Filter
from tidewheel.actors.store import views
from tidewheel.daemon.commands import jobs, targets
from tidewheel.daemon.commands.daemon import status_of
from tidewheel.daemon.commands.table import Id, Params, command
from tidewheel.daemon.connection import Peer
from tidewheel.daemon.logs import files
from tidewheel.daemon.logs.events import EventPage, Events, Selection
from tidewheel.daemon.logs.logbook import logbook
from tidewheel.daemon.logs.outlet import Trace
from tidewheel.daemon.reports import Failed, Metrics, Overview
from tidewheel.errors import NotFound, StorageError

if TYPE_CHECKING:
    from tidewheel.daemon.tree import Daemon

_FAILURES = 10
_ERROR_LENGTH = 200


class Tail(Selection, frozen=True):
    limit: Annotated[int, msgspec.Meta(ge=0, le=files.MOST_EVENTS)] = 50
    after: Id | None = None


@command("logs")
async def logs(daemon: "Daemon", params: Tail, _: Peer) -> EventPage:
    def read() -> EventPage:
        logbook.flush()
        return files.read(daemon.config.daemon.state_dir, params, params.limit, params.after)

    try:
        return await anyio.to_thread.run_sync(read)
    except OSError as error:
        raise StorageError(f"{error.filename} cannot be read: {error.strerror}") from None


@command("logs.trace")
async def trace(daemon: "Daemon", params: Selection, peer: Peer) -> Events:
    """Gather events for this connection from now on, whatever the daemon's own level."""
    peer.hold("trace", daemon.telemetry.tracer.begin(params), daemon.telemetry.tracer.end)
    await anyio.to_thread.run_sync(logbook.flush)  # Whatever came before is now in the file.
    return Events([])


@command("logs.next", "waits")
async def following(daemon: "Daemon", _: Params, peer: Peer) -> Events:
    found: Trace | None = peer.held("trace")
    if found is None:
        raise NotFound("this connection has no trace; call logs.trace first")
    return Events(await found.take())


@command("metrics")
async def metrics(daemon: "Daemon", _: Params, __: Peer) -> Metrics:
    # Loaded at first use, and on a thread, so that no message is late for it.
    module = await anyio.to_thread.run_sync(import_module, "tidewheel.daemon.metrics")
    return Metrics(await module.exposition(daemon))


@command("top")
async def top(daemon: "Daemon", none: Params, peer: Peer) -> Overview:
    failed = await daemon.store.read(views.page, Filter(state="failed"), None, _FAILURES, True)
    return Overview(
        status=await status_of(daemon),
        targets=(await targets.listing(daemon, none, peer)).targets,
        recent=daemon.telemetry.meters.recent(),
        jobs=(await jobs.listing(daemon, none, peer)).jobs,
        progress=dict(daemon.progress),
        failures=[
            Failed(m.id, m.target, m.ended, (m.error or "")[:_ERROR_LENGTH])
            for m in sorted(failed.messages, key=lambda m: m.ended or m.due, reverse=True)
        ],
    )
