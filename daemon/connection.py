"""One client's connection: JSON-RPC 2.0, a line a value, in bounded memory."""

import asyncio
import select
import socket
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Literal, TypeVar, cast

import msgspec

from tidewheel.daemon import jsonrpc
from tidewheel.daemon.jsonrpc import Batch, Id, Reply, refusal
from tidewheel.errors import Stopping, TooLarge
from tidewheel.lines import LineBuffer
from tidewheel.wire import MAX_REQUEST

T = TypeVar("T")
# How much of the connection's allowance a request takes until it is answered. One that waits for
# something else to happen takes none, and is dropped if the client goes away.
Cost = Literal["light", "heavy", "waits"]

_WEIGHTS = {"light": 1, "heavy": 64, "waits": 0}
_ALLOWANCE = 4096
_BYTES_A_WEIGHT = 4096
_MOST_WAITS = 10_000
_FIRST_WORD = 0.25
_MOST_UNREAD = 128 << 20


class Peer:
    """The client, as a command sees it."""

    def __init__(self, user: str) -> None:
        self.user = user
        self._held: dict[str, tuple[Any, Callable[[Any], object]]] = {}
        self.gone = False

    def hold(self, name: str, thing: T, release: Callable[[T], object]) -> None:
        """Keep something until the connection closes, or another takes its name."""
        self._release(name)
        self._held[name] = thing, release
        if self.gone:
            self._release(name)

    def held(self, name: str) -> Any:
        return self._held[name][0] if name in self._held else None

    def leave(self) -> None:
        self.gone = True
        for name in list(self._held):
            self._release(name)

    def _release(self, name: str) -> None:
        if name in self._held:
            thing, release = self._held.pop(name)
            release(thing)


Dispatch = Callable[[Peer, str, msgspec.Raw], tuple[Cost, Awaitable[object]]]


class Connection(asyncio.Protocol):
    def __init__(self, dispatch: Dispatch, user: str, everyone: set["Connection"]) -> None:
        self._dispatch = dispatch
        self._peer = Peer(user)
        self._everyone = everyone
        self._loop = asyncio.get_running_loop()
        self._buffer = LineBuffer(MAX_REQUEST)
        self._lines: deque[bytes | Batch | None] = deque()
        self._pending: dict[asyncio.Future[Any], tuple[Id | msgspec.UnsetType, int, Reply]] = {}
        self._waits: set[asyncio.Future[Any]] = set()
        self._replies: list[bytes] = []
        self._load = 0
        self._flushing = self._unread = self._paused = self._ended = self._leaving = False
        self._spoken = asyncio.Event()
        self._closed = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._everyone.add(self)

    def data_received(self, data: bytes) -> None:
        self._spoken.set()
        self._lines.extend(self._buffer.feed(data))
        self._serve()

    def eof_received(self) -> bool:
        # A client such as socat closes its side first, and then reads the replies.
        self._ended = True
        self.data_received(b"\n")
        self._loop.call_later(1, self._check_gone)
        return True

    def pause_writing(self) -> None:
        self._unread = True

    def resume_writing(self) -> None:
        self._unread = False
        self._soon()

    def connection_lost(self, exc: Exception | None) -> None:
        self._everyone.discard(self)
        self._closed.set()
        self._lines.clear()
        for wait in self._waits:
            wait.cancel()
        self._peer.leave()

    async def see_off(self) -> None:
        """Answer all that has been sent, and close.

        Shutting the reading side draws a line: a request is either answered, or fails before its
        first byte is taken, so that the client can safely bring it to the next daemon.
        """
        self._leaving = True
        for wait in self._waits:
            wait.cancel()
        with suppress(TimeoutError):  # A client that has just connected is about to ask.
            await asyncio.wait_for(self._spoken.wait(), _FIRST_WORD)
        if not self._transport.is_closing():
            fd = self._transport.get_extra_info("socket").fileno()
            with suppress(OSError), socket.fromfd(fd, socket.AF_UNIX, socket.SOCK_STREAM) as twin:
                twin.shutdown(socket.SHUT_RD)
        await self._closed.wait()

    def abort(self) -> None:
        self._transport.abort()

    def _serve(self) -> None:
        lines = self._lines
        while lines and self._load < _ALLOWANCE and not self._unread:
            if not isinstance(first := lines.popleft(), Batch):
                self._take(first, None)
            elif first.untaken:
                lines.appendleft(first)
                self._take(bytes(first.untaken.pop()), first)
        if self._ended:
            if not (lines or self._pending or self._flushing):
                self._transport.close()
        elif self._paused != bool(lines):
            self._paused = bool(lines)
            (self._transport.pause_reading if lines else self._transport.resume_reading)()

    def _take(self, line: bytes | None, batch: Batch | None) -> None:
        reply = batch.collect if batch else self._reply
        if line is None:
            reply(refusal(None, TooLarge("the request is over the limit of 16 MiB; split it")))
            return
        try:
            if not line.isascii():
                line.decode()  # Payloads are passed on undecoded, so they are checked here.
            request = jsonrpc.read_request(line)
        except (ValueError, RecursionError) as error:
            if found := jsonrpc.read_other(line, error, reply, nested=batch is not None):
                self._lines.appendleft(found)
            return
        try:
            if batch:
                batch.check_room()
            if len(self._waits) >= _MOST_WAITS:
                raise TooLarge(f"{_MOST_WAITS:,} requests are waiting on this connection already")
            cost, answer = self._dispatch(self._peer, request.method, request.params)
        except Exception as error:
            reply(None if request.id is msgspec.UNSET else refusal(request.id, error))
            return
        future = asyncio.ensure_future(answer)
        weight = _WEIGHTS[cost] and _WEIGHTS[cost] + len(line) // _BYTES_A_WEIGHT
        self._load += weight
        self._pending[future] = request.id, weight, reply
        if not weight:
            self._waits.add(future)
            if self._leaving:
                future.cancel()
        future.add_done_callback(self._answer)

    def _answer(self, future: asyncio.Future[Any]) -> None:
        ident, weight, reply = self._pending.pop(future)
        self._load -= weight
        if not weight:
            self._waits.discard(future)
        error = Stopping("the daemon is stopping") if future.cancelled() else future.exception()
        planned, self._flushing = self._flushing, True
        if ident is msgspec.UNSET:
            reply(None)
        elif error:
            reply(refusal(ident, error))
        else:
            reply(jsonrpc.answer(ident, future.result()))
        if not planned:  # Only other replies are worth waiting for.
            (self._soon if self._pending else self._flush)()

    def _reply(self, line: bytes | None) -> None:
        if line:
            self._replies.append(line)
        if not self._flushing:
            self._soon()

    def _soon(self) -> None:
        self._flushing = True
        self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        replies, self._replies, self._flushing = self._replies, [], False
        if self._transport.is_closing():
            return
        if self._unread and self._transport.get_write_buffer_size() > _MOST_UNREAD:
            self._transport.abort()
            return
        if replies:
            self._transport.write(b"\n".join(replies) + b"\n")
        self._serve()

    def _check_gone(self) -> None:
        if not self._transport.is_closing():
            poll = select.poll()
            poll.register(self._transport.get_extra_info("socket").fileno(), 0)
            if poll.poll(0) and not self._lines:
                self._transport.abort()
            else:
                self._loop.call_later(1, self._check_gone)
