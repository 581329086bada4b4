"""Backups. The client fetches the copy and writes it itself, so no path crosses the socket."""

import hashlib
import os
import sqlite3
from io import BufferedReader
from typing import TYPE_CHECKING

import anyio
import structlog

from tidewheel.actors.store import backup
from tidewheel.daemon.commands.daemon import status_of
from tidewheel.daemon.commands.table import Id, Params, command
from tidewheel.daemon.connection import Peer
from tidewheel.daemon.reports import Chunk, Copy, Health
from tidewheel.errors import NotFound, Stopping, StorageError
from tidewheel.times import to_datetime

if TYPE_CHECKING:
    from tidewheel.daemon.tree import Daemon

log = structlog.get_logger()

_CHUNK = 512 << 10


class Part(Params, frozen=True):
    offset: Id


@command("backup")
async def take(daemon: "Daemon", _: Params, peer: Peer) -> Copy:
    """The copy lasts as long as this connection, and takes no room after that."""
    now = daemon.clock.now()

    def check_wanted() -> None:
        if daemon.stopping or peer.gone:
            raise Stopping("the daemon is stopping")

    def copy() -> tuple[BufferedReader, str]:
        file = backup.take(daemon.store.path, now, check_wanted)
        return file, hashlib.file_digest(file, "sha256").hexdigest()

    try:
        file, digest = await anyio.to_thread.run_sync(copy)
    except (OSError, sqlite3.Error) as error:
        raise StorageError(f"the backup could not be made: {error}") from None
    size = os.fstat(file.fileno()).st_size
    peer.hold("backup", file, lambda held: held.close())
    log.info("backup.taken", by=peer.user, bytes=size)
    return Copy(size, digest, to_datetime(now))


@command("backup.read")
async def read(daemon: "Daemon", params: Part, peer: Peer) -> Chunk:
    file: BufferedReader | None = peer.held("backup")
    if file is None:
        raise NotFound("this connection has no backup, or the daemon has restarted; take another")
    offset = min(params.offset, os.fstat(file.fileno()).st_size)
    return Chunk(await anyio.to_thread.run_sync(os.pread, file.fileno(), _CHUNK, offset))


@command("resume")
async def resume(daemon: "Daemon", _: Params, peer: Peer) -> Health:
    await daemon.store.write(backup.resume, peer.user)
    await daemon.queue.recover()
    daemon.scheduler.distrust()
    return await status_of(daemon)
