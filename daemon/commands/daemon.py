"""The daemon as a whole: its health, and reloading its config."""

import os
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING

from tidewheel.actors.store import backup, upkeep, views
from tidewheel.actors.store.database import WAL_LIMIT
from tidewheel.daemon.commands.table import Params, command
from tidewheel.daemon.connection import Peer
from tidewheel.daemon.reports import Health, Hold
from tidewheel.errors import StorageError
from tidewheel.times import SECOND, format_instant, to_datetime

if TYPE_CHECKING:
    from tidewheel.daemon.tree import Daemon

_version = cache(version)


@command("status")
async def status(daemon: "Daemon", _: Params, __: Peer) -> Health:
    return await status_of(daemon)


@command("reload")
async def reload(daemon: "Daemon", _: Params, peer: Peer) -> Health:
    await daemon.reload(peer.user)
    return await status_of(daemon)


async def status_of(daemon: "Daemon") -> Health:
    store = daemon.store
    fault, counts, held = store.fault, {}, None
    try:
        counts = await store.read(views.counts)
        held = await store.read(backup.overdue, daemon.clock.now())
    except StorageError as error:
        fault = str(error)
    problems = [fault] if fault else []
    if held:
        problems.append(
            f"held: this is a backup from {format_instant(held.copied // SECOND * SECOND)}, "
            "so nothing starts; cancel what has been done since, then run `tidewheel resume`"
        )
    problems += daemon.supervisor.problems()
    problems += [f"target {name}: {why}" for name, why in daemon.queue.problems().items()]
    unconfigured = {
        name: n["scheduled"]
        for name, n in counts.items()
        if n["scheduled"] and not ((lane := daemon.queue.lanes.get(name)) and lane.runner)
    }
    warnings = [
        f"{count:,} messages wait for the target {name!r}, which is not in the config"
        for name, count in unconfigured.items()
    ]
    try:
        size = store.path.stat().st_size
    except OSError as error:
        size = 0
        problems.append(f"{store.path}: {error.strerror}; the next start would lose its contents")
    wal = upkeep.wal_bytes(store.path)
    if wal > 2 * WAL_LIMIT:
        warnings.append(
            f"the write-ahead log has grown to {wal >> 20} MiB: "
            "another process holds a read transaction on the database"
        )
    return Health(
        healthy=not problems,
        problems=problems,
        warnings=warnings,
        messages={state: sum(n[state] for n in counts.values()) for state in views.no_messages()},
        unconfigured=unconfigured,
        stopping=daemon.stopping,
        version=_version("tidewheel"),
        pid=os.getpid(),
        started=to_datetime(daemon.started),
        now=to_datetime(daemon.clock.now()),
        database_bytes=size + wal,
        held=Hold(to_datetime(held.copied), held.messages, held.jobs) if held else None,
    )
