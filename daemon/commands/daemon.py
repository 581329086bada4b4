"""The daemon as a whole: its health, and reloading its config."""

import os
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING

from tidewheel.actors.store import backup, greeting_views, recipients, upkeep, views
from tidewheel.actors.store.database import WAL_LIMIT
from tidewheel.daemon.commands.table import Params, command
from tidewheel.daemon.connection import Peer
from tidewheel.daemon.reports import Health, Hold
from tidewheel.errors import StorageError, unknown
from tidewheel.times import SECOND, format_instant, to_datetime
from tidewheel.wording import counted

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
    fault, held, of_greetings = store.fault, None, []
    backlogs: dict[str, views.Backlog] = {}
    try:
        store.check_file()
        backlogs, held = await store.read(
            lambda db: (views.backlogs(db), backup.overdue(db, daemon.clock.now()))
        )
        if daemon.config.letters:
            of_greetings = await _greeting_warnings(daemon)
    except StorageError as error:
        fault = str(error)
    counts = {name: backlog.messages for name, backlog in backlogs.items()}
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
        if n["scheduled"] and daemon.queue.target(name) is None
    }
    warnings = [
        f"the target {name!r} is not in the config, and has {counted(count, 'message')} waiting"
        for name, count in unconfigured.items()
    ]
    warnings += [
        f"the target {name!r} is paused, and has due messages"
        for name, backlog in backlogs.items()
        if backlog.paused and backlog.next_due and backlog.next_due <= daemon.clock.now()
    ]
    warnings += of_greetings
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
        database_bytes=upkeep.size_of(store.path) + wal,
        held=Hold(to_datetime(held.copied), held.messages, held.jobs) if held else None,
    )


async def _greeting_warnings(daemon: "Daemon") -> list[str]:
    jobs = {name: daemon.supplies(name).job for name in daemon.config.letters}
    lists, faults = await daemon.store.read(
        lambda db: (recipients.lists(db), greeting_views.mail_faults(db))
    )
    return [f"the greeting {name!r} is waiting: {fault}" for name, fault in faults.items()] + [
        f"the greeting {name!r} has nobody to greet: {unknown('list', job.list, lists)}"
        for name, job in jobs.items()
        if job.list not in lists
    ]
