"""The daemon's half of JSON-RPC 2.0, without any I/O."""

from collections.abc import Callable
from contextlib import suppress

import msgspec
import structlog

from tidewheel.errors import Invalid, TidewheelError, TooLarge, describe
from tidewheel.wire import MAX_MESSAGES, MAX_REPLY

log = structlog.get_logger()

Id = int | float | str | None
# Takes a request's reply, or None if it is owed none.
Reply = Callable[[bytes | None], None]

_SMALL = 1024
_PARSE_ERROR, _INVALID_REQUEST, _INVALID_PARAMS, _REFUSED = -32700, -32600, -32602, -32000


class UnknownMethod(Invalid):
    code = -32601


class Request(msgspec.Struct, gc=False):
    method: str
    params: msgspec.Raw = msgspec.Raw(b"{}")
    id: Id | msgspec.UnsetType = msgspec.UNSET


class Result(msgspec.Struct, gc=False):
    jsonrpc: str
    id: Id
    result: object


class _Identified(msgspec.Struct):
    id: Id = None


read_request = msgspec.json.Decoder(Request).decode
encode = msgspec.json.Encoder().encode


class Batch:
    """Requests that came as one list, and are answered as one."""

    def __init__(self, requests: list[msgspec.Raw], reply: Reply) -> None:
        self.untaken = requests[::-1]
        self._count = len(requests)
        self._reply = reply
        self._replies: list[bytes | None] = []
        self._size = 0

    def check_room(self) -> None:
        if self._size > MAX_REPLY:
            raise TooLarge("not done, as the batch's replies are over 64 MiB already; split it")

    def collect(self, reply: bytes | None) -> None:
        if reply and len(reply) > _SMALL and self._size > MAX_REPLY:
            error = TooLarge("done, but the batch's replies are over 64 MiB already; split it")
            reply = refusal(msgspec.json.decode(reply, type=_Identified).id, error)
        self._replies.append(reply)
        self._size += len(reply or b"")
        if len(self._replies) == self._count:
            joined = b",".join(filter(None, self._replies))
            self._replies = []
            self._reply(b"[%b]" % joined if joined else None)


def read_other(line: bytes, error: Exception, reply: Reply, nested: bool) -> Batch | None:
    """A line that is not one request is a batch, a blank, or a mistake that is refused here."""
    code, ident, batch = _PARSE_ERROR, None, []
    with suppress(ValueError, RecursionError):
        if isinstance(error, msgspec.ValidationError):
            msgspec.json.decode(line, type=msgspec.Raw)
            code = _INVALID_REQUEST
            if not nested and line.lstrip().startswith(b"["):
                batch = msgspec.json.decode(line, type=list[msgspec.Raw])
            else:
                ident = msgspec.json.decode(line, type=_Identified).id
    if len(batch) > MAX_MESSAGES:
        reply(refusal(None, TooLarge(f"a batch holds at most {MAX_MESSAGES:,} requests")))
    elif batch:
        return Batch(batch, reply)
    elif line.strip():
        reply(refusal(ident, Invalid(f"not a JSON-RPC request: {error}"), code))
    return None


def answer(ident: Id, result: object) -> bytes:
    try:
        return encode(Result("2.0", ident, result))
    except (ValueError, RecursionError) as error:
        return refusal(ident, error)


def refusal(ident: Id, error: BaseException, code: int | None = None) -> bytes:
    if not isinstance(error, TidewheelError):
        log.error("control.crashed", exc_info=error)
    kind = getattr(error, "kind", "internal")
    code = code or getattr(error, "code", _INVALID_PARAMS if kind == "invalid" else _REFUSED)
    text = describe(error).encode(errors="backslashreplace").decode()  # A path may not be UTF-8.
    fault = {"code": code, "message": text, "data": {"kind": kind}}
    return encode({"jsonrpc": "2.0", "id": ident, "error": fault})
