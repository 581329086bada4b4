"""Planning and auditing table archival, and putting families back."""

from typing import TYPE_CHECKING, Any

import structlog

from tidewheel.actors.archival.results import Audit, Context, Plan, Released, Restored
from tidewheel.actors.archival.settings import ArchiveTables
from tidewheel.actors.jobs.work import load
from tidewheel.daemon.commands.table import Named, command
from tidewheel.daemon.connection import Peer
from tidewheel.errors import Invalid

if TYPE_CHECKING:
    from tidewheel.daemon.tree import Daemon

log = structlog.get_logger()


class Family(Named, frozen=True):
    key: str | list[str]


# These two only read, so they may be dropped when the client hangs up.
@command("tables.plan", "waits")
async def plan(daemon: "Daemon", params: Named, _: Peer) -> Plan:
    planned: Plan = await _call(daemon, "plan", params.name)
    return planned


@command("tables.verify", "waits")
async def verify(daemon: "Daemon", params: Named, _: Peer) -> Audit:
    audit: Audit = await _call(daemon, "verify", params.name)
    return audit


@command("tables.restore")
async def restore(daemon: "Daemon", params: Family, peer: Peer) -> Restored:
    restored: Restored = await _call(daemon, "restore", params.name, params.key)
    log.info("archival.restored", job=params.name, rows=sum(restored.rows.values()), by=peer.user)
    return restored


@command("tables.release")
async def release(daemon: "Daemon", params: Family, peer: Peer) -> Released:
    released: Released = await _call(daemon, "release", params.name, params.key)
    log.info("archival.released", job=params.name, by=peer.user)
    return released


async def _call(daemon: "Daemon", function: str, name: str, *arguments: object) -> Any:
    """The engine is imported only by a daemon that uses it."""
    job = daemon.scheduler.find(name).job
    if not isinstance(job, ArchiveTables):
        raise Invalid(f"the job {name!r} has the type {job.type}; name one of type archive-tables")
    context = Context(
        job=name,
        folder=daemon.config.path.parent,
        own_database=daemon.store.path,
        now=daemon.clock.now(),
    )
    perform = await load(f"tidewheel.actors.archival.tables:{function}")
    return await perform(job, context, *arguments)
