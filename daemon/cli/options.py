"""The options that commands share, and asking the daemon."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click
import msgspec

from tidewheel.client import Client
from tidewheel.daemon.cli.text import without_controls
from tidewheel.errors import Invalid
from tidewheel.locate import find_socket
from tidewheel.rpc import Request, decode

F = TypeVar("F", bound=Callable[..., Any])
R = TypeVar("R")
Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def _keep(context: click.Context, option: click.Parameter, value: object) -> None:
    if value:
        context.meta[option.name or ""] = value


def _kept(*names: str, **settings: Any) -> Callable[[F], F]:
    return click.option(*names, expose_value=False, callback=_keep, **settings)


def json_option(command: F) -> F:
    return _kept("--json", is_flag=True, help="Print the result as JSON.")(command)


def config_option(command: F) -> F:
    return _kept("--config", type=click.Path(), help="The config file.")(command)


def remember(command: F) -> F:
    """`--socket`, `--config` and `--json`, which may come before or after a command's name."""
    socket = _kept("--socket", type=click.Path(), help="The daemon's socket.")
    return socket(config_option(json_option(command)))


def together(*options: Callable[[F], F]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def given(name: str) -> Any:
    return click.get_current_context().meta.get(name)


def client() -> Client:
    context = click.get_current_context()
    if "client" not in context.meta:
        path = find_socket(given("socket"), given("config"))
        context.meta["client"] = context.find_root().with_resource(Client(path))
    found: Client = context.meta["client"]
    return found


def ask(method: str, returns: type[R], /, **params: object) -> R:
    """Call a method. Parameters that are None are left out."""
    return client().perform(Request(method, _present(params), returns))


def tell(method: str, returns: type[R], show: Callable[[R], object], /, **params: object) -> R:
    """Call a method and print its result: unchanged with `--json`, and otherwise by `show`."""
    raw = ask(method, msgspec.Raw, **params)
    result = decode(raw, returns)
    emit(raw, lambda: show(result))
    return result


def emit(result: object, show: Callable[[], object]) -> None:
    if given("json"):
        click.echo(without_controls(msgspec.json.encode(result).decode()))
    else:
        show()


def json_argument(text: str | None, what: str = "payload") -> msgspec.Raw | None:
    """JSON from the command line, or from standard input for `-`. Numbers keep every digit."""
    if text is None:
        return None
    try:
        content = sys.stdin.buffer.read().decode("utf-8-sig") if text == "-" else text
        return msgspec.Raw(msgspec.json.format(content.encode(), indent=-1))
    except (ValueError, RecursionError) as error:
        raise Invalid(
            f"the {what} {text!r:.60} is not JSON ({error}); "
            """write it like '{"id": 7}', or '"some text"'"""
        ) from None


def pairs(items: Iterable[str], option: str) -> dict[str, str]:
    found = {}
    for item in items:
        name, equals, value = item.partition("=")
        if not name or not equals:
            raise Invalid(f"{option} {item!r} needs the form NAME=VALUE")
        found[name] = value
    return found


def _present(params: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in params.items() if value is not None}
