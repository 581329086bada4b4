"""The client's half of JSON-RPC, without any I/O."""

from functools import cache
from typing import Any, Generic, TypeVar

import msgspec

from tidewheel.errors import ConnectionLost, Invalid, NoDaemon, TooLarge, from_kind
from tidewheel.payloads import check_finite
from tidewheel.wire import MAX_REQUEST

R = TypeVar("R")


class Request(msgspec.Struct, Generic[R], frozen=True):
    method: str
    params: dict[str, Any]
    returns: type[R]


class _Fault(msgspec.Struct):
    message: str
    data: dict[str, Any] = {}


class Reply(msgspec.Struct, gc=False):
    id: int | None = None
    result: msgspec.Raw = msgspec.Raw(b"null")
    error: _Fault | None = None


_encode = msgspec.json.Encoder().encode
read_reply = msgspec.json.Decoder(Reply).decode


def write_request(ident: int, request: Request[Any]) -> bytes:
    try:
        line = _encode(
            {"jsonrpc": "2.0", "id": ident, "method": request.method, "params": request.params}
        )
    except (TypeError, ValueError, RecursionError) as error:
        raise Invalid(f"the request cannot be written as JSON: {error}") from None
    if b"null" in line:
        check_finite(request.params)
    if len(line) > MAX_REQUEST:
        raise TooLarge(f"the request is {len(line):,} bytes, over the limit of 16 MiB; split it")
    return line + b"\n"


def result_of(reply: Reply, request: Request[R]) -> R:
    if reply.error:
        raise from_kind(reply.error.data.get("kind", ""), reply.error.message)
    return decode(reply.result, request.returns)


def decode(raw: msgspec.Raw, returns: type[R]) -> R:
    try:
        result: R = _decoder(returns).decode(raw)  # type: ignore[arg-type]
    except msgspec.ValidationError:
        # One payload with a number too large for Python must not hide the messages beside it.
        import json

        result = msgspec.convert(json.loads(bytes(raw), parse_int=_integer), returns)
    return result


def _integer(digits: str) -> float:
    try:
        return int(digits)
    except ValueError:
        return float(digits)


_decoder = cache(msgspec.json.Decoder)


def no_daemon(path: str, error: OSError) -> NoDaemon:
    advice = "start it with `tidewheel serve`, or name its socket with --socket or TIDEWHEEL_SOCKET"
    if isinstance(error, PermissionError):
        advice = "this user needs to be the daemon's own, or in its socket_group"
    return NoDaemon(f"no daemon answers at {path} ({error.strerror or error}); {advice}")


def connection_lost() -> ConnectionLost:
    return ConnectionLost(
        "the daemon did not reply, so the request may or may not have taken effect; "
        "a send that has a key is safe to repeat"
    )
