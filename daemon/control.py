"""The control actor: accepts clients on the Unix socket."""

import asyncio
import pwd
import socket
import struct
from collections.abc import Callable
from functools import cache, partial

import anyio
import structlog

from tidewheel.actors.runtime import Actor, Ready
from tidewheel.daemon.connection import Connection, Dispatch

log = structlog.get_logger()


class Control(Actor[None]):
    name = "control"

    def __init__(self, listener: socket.socket, dispatch: Dispatch) -> None:
        super().__init__()
        self._listener = listener
        self._dispatch = dispatch
        self._connections: set[Connection] = set()

    async def run(self, ready: Ready) -> None:
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(self._accept)
                ready()
                while True:
                    await self.mailbox.take()
        finally:
            with anyio.move_on_after(3, shield=True):
                await asyncio.gather(*(c.see_off() for c in self._connections))
            for connection in list(self._connections):
                connection.abort()

    async def _accept(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            await anyio.wait_readable(self._listener)
            try:
                client, _ = self._listener.accept()
            except BlockingIOError:
                continue
            except OSError as error:  # Out of descriptors: clients wait in the backlog.
                log.warning("control.busy", error=str(error))
                await anyio.sleep(1)
                continue
            credentials = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            user = user_name(struct.unpack("iII", credentials)[1])
            connect: Callable[[], Connection]
            connect = partial(Connection, self._dispatch, user, self._connections)
            with anyio.CancelScope(shield=True):  # Once accepted, it is owed an answer.
                await loop.connect_accepted_socket(connect, client)


@cache
def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"
