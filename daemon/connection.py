"""One client's connection: JSON-RPC 2.0, a line a value, in bounded memory."""

import asyncio
import select
import socket
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Literal, TypeVar, cast

import msgspec
import structlog

from tidewheel.errors import Invalid, Stopping, TidewheelError, TooLarge, describe
from tidewheel.lines import LineBuffer
from tidewheel.wire import MAX_MESSAGES, MAX_REQUEST

log = structlog.get_logger()

T = TypeVar("T")
Id = int | float | str | None
# How much of the connection's allowance a request takes until it is answered. One that waits for
# something else to happen takes none, and is dropped if the client goes away.
Cost = Literal["light", "heavy", "waits"]

_WEIGHTS = {"light": 1, "heavy": 64, "waits": 0}
_ALLOWANCE = 4096
_BYTES_A_WEIGHT = 4096
_MOST_WAITS = 10_000
_FIRST_WORD = 0.25
_MOST_UNREAD = 128 << 20
_PARSE_ERROR, _INVALID_REQUEST, _INVALID_PARAMS, _REFUSED = -32700, -32600, -32602, -32000


class UnknownMethod(Invalid):
    code = -32601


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


class _Request(msgspec.Struct, gc=False):
    method: str
    params: msgspec.Raw = msgspec.Raw(b"{}")
    id: Id | msgspec.UnsetType = msgspec.UNSET


class _Identified(msgspec.Struct):
    id: Id = None


class _Result(msgspec.Struct, gc=False):
    jsonrpc: str
    id: Id
    result: object


_read = msgspec.json.Decoder(_Request).decode
_encode = msgspec.json.Encoder().encode
Reply = Callable[[bytes | None], None]


class Connection(asyncio.Protocol):
    def __init__(self, dispatch: Dispatch, user: str, everyone: set["Connection"]) -> None:
        self._dispatch = dispatch
        self._peer = Peer(user)
        self._everyone = everyone
        self._loop = asyncio.get_running_loop()
        self._buffer = LineBuffer(MAX_REQUEST)
        self._lines: deque[bytes | None] = deque()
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
            self._take(lines.popleft(), self._reply)
        if self._ended:
            if not (lines or self._pending or self._flushing):
                self._transport.close()
        elif self._paused != bool(lines):
            self._paused = bool(lines)
            (self._transport.pause_reading if lines else self._transport.resume_reading)()

    def _take(self, line: bytes | None, reply: Reply) -> None:
        if line is None:
            reply(_refusal(None, TooLarge("the request is over the limit of 16 MiB; split it")))
            return
        try:
            if not line.isascii():
                line.decode()  # Payloads are passed on undecoded, so they are checked here.
            request = _read(line)
        except (ValueError, RecursionError) as error:
            self._take_other(line, error, reply)
            return
        try:
            if len(self._waits) >= _MOST_WAITS:
                raise TooLarge(f"{_MOST_WAITS:,} requests are waiting on this connection already")
            cost, answer = self._dispatch(self._peer, request.method, request.params)
        except Exception as error:
            reply(None if request.id is msgspec.UNSET else _refusal(request.id, error))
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

    def _take_other(self, line: bytes, error: Exception, reply: Reply) -> None:
        """A line that is not one request: a blank, a batch, or a mistake."""
        if not line.strip():
            return
        code, ident, batch = _PARSE_ERROR, None, []
        try:
            if isinstance(error, msgspec.ValidationError):
                msgspec.json.decode(line, type=msgspec.Raw)
                code = _INVALID_REQUEST
                if reply == self._reply and line.lstrip().startswith(b"["):
                    batch = msgspec.json.decode(line, type=list[msgspec.Raw])
                else:
                    ident = msgspec.json.decode(line, type=_Identified).id
        except (ValueError, RecursionError):
            pass
        if len(batch) > MAX_MESSAGES:
            reply(_refusal(None, TooLarge(f"a batch holds at most {MAX_MESSAGES:,} requests")))
        elif batch:
            self._take_batch(batch)
        else:
            reply(_refusal(ident, Invalid(f"not a JSON-RPC request: {error}"), code))

    def _take_batch(self, batch: list[msgspec.Raw]) -> None:
        replies: list[bytes | None] = []

        def collect(reply: bytes | None) -> None:
            replies.append(reply)
            if len(replies) == len(batch):
                joined = b",".join(filter(None, replies))
                self._reply(b"[%b]" % joined if joined else None)

        for request in batch:
            self._take(bytes(request), collect)

    def _answer(self, future: asyncio.Future[Any]) -> None:
        ident, weight, reply = self._pending.pop(future)
        self._load -= weight
        if not weight:
            self._waits.discard(future)
        error = Stopping("the daemon is stopping") if future.cancelled() else future.exception()
        if ident is msgspec.UNSET:
            reply(None)
        elif error:
            reply(_refusal(ident, error))
        else:
            reply(_encode(_Result("2.0", ident, future.result())))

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


def _refusal(ident: Id, error: BaseException, code: int | None = None) -> bytes:
    if not isinstance(error, TidewheelError):
        log.error("control.crashed", exc_info=error)
    kind = getattr(error, "kind", "internal")
    code = code or getattr(error, "code", _INVALID_PARAMS if kind == "invalid" else _REFUSED)
    fault = {"code": code, "message": describe(error), "data": {"kind": kind}}
    return _encode({"jsonrpc": "2.0", "id": ident, "error": fault})
