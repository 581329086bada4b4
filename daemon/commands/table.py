"""The one table of commands."""

import inspect
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import msgspec

from tidewheel.actors.reading import explain
from tidewheel.daemon.connection import Cost, Peer
from tidewheel.daemon.jsonrpc import UnknownMethod
from tidewheel.errors import Invalid, unknown
from tidewheel.payloads import check_depth

if TYPE_CHECKING:
    from tidewheel.daemon.tree import Daemon

Handler = Callable[["Daemon", Any, Peer], Awaitable[object]]
H = TypeVar("H", bound=Handler)

Id = Annotated[int, msgspec.Meta(ge=0, le=(1 << 63) - 1)]
Span = str | float


class Params(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A method's parameters. As it is, it stands for none."""


class Named(Params, frozen=True):
    name: str


@dataclass(frozen=True, slots=True)
class Command:
    handle: Handler
    decoder: msgspec.json.Decoder[Any]
    cost: Cost
    takes_any: bool  # Other methods leave what is nested undecoded.


COMMANDS: dict[str, Command] = {}


def command(method: str, cost: Cost = "heavy") -> Callable[[H], H]:
    """Registers a handler, whose second argument's type says what it takes.

    One that is a plain function and returns the store's future keeps its place in the order of
    writes, and costs no task.
    """

    def register(handle: H) -> H:
        params = list(inspect.signature(handle).parameters.values())[1].annotation
        COMMANDS[method] = Command(
            handle, msgspec.json.Decoder(params), cost, params == dict[str, Any]
        )
        return handle

    return register


def dispatch(
    daemon: "Daemon", peer: Peer, method: str, params: msgspec.Raw
) -> tuple[Cost, Awaitable[object]]:
    found = COMMANDS.get(method)
    if found is None:
        raise UnknownMethod(unknown("method", method, COMMANDS))
    if found.takes_any:
        check_depth(bytes(params), "the request")
    try:
        given = found.decoder.decode(
            b"{}" if len(params) <= 4 and bytes(params) in _NONE else params
        )
    except msgspec.DecodeError as error:
        raise Invalid(_refused(error, params) + explain(error, found.decoder.type)) from None
    return found.cost, found.handle(daemon, given, peer)


def _refused(error: Exception, params: msgspec.Raw) -> str:
    """The value at fault, if it is a parameter itself."""
    if found := re.search(r" - at `\$\.(\w+)`$", str(error)):
        with suppress(ValueError, KeyError):
            value = msgspec.json.decode(params, type=dict[str, msgspec.Raw])[found[1]]
            return f"{bytes(value).decode():.60}: "
    return ""


_NONE = (b"null", b"[]")
