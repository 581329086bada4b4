"""The asyncio client."""

import asyncio
import os
import threading
from itertools import count
from typing import Self, cast

from tidewheel import rpc
from tidewheel.lines import LineBuffer
from tidewheel.locate import find_socket
from tidewheel.methods import Methods


class AsyncClient(Methods):
    """Tasks share one connection, and requests made together share a write and an fsync.

    It connects when first used, and again after the daemon restarts. It never sends a request
    twice: one that was cut off raises `ConnectionLost`. Each event loop gets its own connection.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = find_socket(path)
        self._here = threading.local()
        self._ids = count(1)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if link := self._connector().link:
            link.transport.abort()
            await asyncio.sleep(0)

    async def perform(self, request: rpc.Request[rpc.R]) -> rpc.R:
        ident = next(self._ids)
        line = rpc.write_request(ident, request)
        connector = self._connector()
        link = connector.link
        if link is None or link.transport.is_closing():
            link = await connector.connect(self.path)
        return rpc.result_of(await link.send(ident, line), request)

    def _connector(self) -> "_Connector":
        """A thread runs one loop at a time, but a client may outlive the loop."""
        found: _Connector | None = getattr(self._here, "connector", None)
        if found is None or found.loop is not asyncio.get_running_loop():
            found = self._here.connector = _Connector()
        return found


class _Connector:
    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.link: _Link | None = None
        self._connecting = asyncio.Lock()

    async def connect(self, path: str) -> "_Link":
        async with self._connecting:
            if self.link is None or self.link.transport.is_closing():
                try:
                    _, self.link = await self.loop.create_unix_connection(_Link, path)
                except OSError as error:
                    raise rpc.no_daemon(path, error) from None
            return self.link


class _Link(asyncio.Protocol):
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._lines = LineBuffer()
        self._unsent: list[bytes] = []
        self._waiting: dict[int | None, asyncio.Future[rpc.Reply]] = {}

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def send(self, ident: int, line: bytes) -> asyncio.Future[rpc.Reply]:
        reply = self._waiting[ident] = self._loop.create_future()
        if not self._unsent:
            self._loop.call_soon(self._flush)
        self._unsent.append(line)
        return reply

    def _flush(self) -> None:
        lines, self._unsent = self._unsent, []
        if not self.transport.is_closing():
            self.transport.write(b"".join(lines))

    def data_received(self, data: bytes) -> None:
        for line in self._lines.feed(data):
            reply = rpc.read_reply(line or b"")
            waiter = self._waiting.pop(reply.id, None)
            if waiter is None:
                # The daemon could not tell which request it refused, so no reply can be trusted.
                self.transport.abort()
            elif not waiter.cancelled():
                waiter.set_result(reply)

    def connection_lost(self, exc: Exception | None) -> None:
        for waiter in self._waiting.values():
            if not waiter.cancelled():
                waiter.set_exception(rpc.connection_lost())
        self._waiting.clear()
