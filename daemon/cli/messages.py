"""`tidewheel message`."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any, get_args

import click

from tidewheel import wire
from tidewheel.daemon.cli import layout
from tidewheel.daemon.cli.options import (
    Decorator,
    ask,
    json_argument,
    pairs,
    remember,
    tell,
    together,
)
from tidewheel.daemon.cli.text import shown
from tidewheel.daemon.cli.waiting import await_messages
from tidewheel.errors import Invalid
from tidewheel.wording import counted

_one: Decorator = together(
    click.argument("id", type=int, required=False),
    click.option("--target", help="With --key, names the message in place of ID."),
    click.option("--key"),
    remember,
)
_filters: Decorator = together(
    click.option("--job", help="Only the calls of this job."),
    click.option(
        "--where",
        multiple=True,
        metavar="CONDITION",
        help="FIELD=TEXT (equals) or FIELD~TEXT (contains), "
        "on target, key, error, job or headers.NAME. May be repeated.",
    ),
)
_bulk: Decorator = together(
    _one,
    _filters,
    click.option("--all", is_flag=True, help="Every message that the filters match."),
)


@click.group(epilog="Example: tidewheel message list --state failed")
def message() -> None:
    """Look at messages and change them."""


@message.command("list", epilog="Example: tidewheel message list --where 'error~timed out'")
@click.option("--target")
@click.option("--state", type=click.Choice(get_args(wire.State)))
@click.option("--key")
@click.option("--run", type=int, help="Only the calls of this run.")
@_filters
@click.option("--archived", is_flag=True, help="Search the archive files instead.")
@click.option("--newest-first", is_flag=True)
@click.option("--limit", type=int, help="How many. Default: 50.")
@click.option("--after", type=int, metavar="ID", help="Go on from the page that ended here.")
@remember
def listing(where: tuple[str, ...], **params: Any) -> None:
    """List messages, a page at a time."""
    tell("message.list", wire.MessagePage, _show_page, where=conditions(where), **params)


@message.command(epilog="Example: tidewheel message show 42")
@_one
def show(**params: Any) -> None:
    """Show a message and its audit trail."""
    tell("message.show", wire.MessageInfo, _show_message, **params)


@message.command(epilog="Example: tidewheel message cancel --target transfers --key transfer-7")
@_bulk
@click.option("--interrupt", is_flag=True, help="Stop it even if it has started.")
def cancel(interrupt: bool, **params: Any) -> None:
    """Cancel a message. Success means that it never started and never will."""
    _change("cancel", "Cancelled", interrupt=interrupt or None, **params)


@message.command(epilog="Example: tidewheel message restart --all --target transfers")
@_bulk
def restart(**params: Any) -> None:
    """Give a failed message a fresh allowance of attempts."""
    _change("restart", "Restarted", **params)


@message.command(epilog="Example: tidewheel message dismiss 42")
@_bulk
def dismiss(**params: Any) -> None:
    """Give up on a failed message, so that housekeeping may delete it."""
    _change("dismiss", "Dismissed", **params)


@message.command(epilog="Example: tidewheel message reschedule 42 --at now")
@_one
@click.option("--in", "delay", metavar="DURATION", help="From now.")
@click.option("--at", metavar="INSTANT", help='An instant, or "now".')
def reschedule(**params: Any) -> None:
    """Move a scheduled message to another time."""
    tell("message.reschedule", wire.MessageInfo, _show_state, **params)


@message.command(epilog="""Example: tidewheel message edit 42 --payload '{"id": 8}'""")
@_one
@click.option("--payload", metavar="JSON", help="The new payload, or - for standard input.")
@click.option("--header", multiple=True, metavar="NAME=VALUE", help="Set it; the others stay.")
@click.option("--drop-header", multiple=True, metavar="NAME")
def edit(
    payload: str | None, header: tuple[str, ...], drop_header: tuple[str, ...], **which: Any
) -> None:
    """Change the payload or headers of a scheduled or failed message."""
    headers = None
    if header or drop_header:
        headers = ask("message.show", wire.MessageInfo, **which).headers | pairs(header, "--header")
        headers = {name: value for name, value in headers.items() if name not in drop_header}
    changes = {"payload": json_argument(payload), "headers": headers}
    tell("message.edit", wire.MessageInfo, _show_message, **changes, **which)


@message.command(epilog="Example: tidewheel message wait 41 42 --timeout 1m")
@click.argument("ids", metavar="ID...", type=int, nargs=-1)
@click.option("--target", help="With --key, names the message in place of ID.")
@click.option("--key")
@click.option("--timeout", metavar="DURATION")
@remember
def wait(ids: tuple[int, ...], timeout: str | None, **which: Any) -> None:
    """Wait for messages to end. Exits 1 unless all succeed."""
    wanted = ids or [ask("message.show", wire.MessageInfo, **which).id]
    sys.exit(await_messages(wanted, timeout))


def conditions(written: Sequence[str]) -> list[dict[str, str]]:
    found = []
    for text in written:
        at = min((text.index(sign) for sign in "=~" if sign in text), default=None)
        if at is None or text[:at].endswith("!"):
            raise Invalid(f"the condition {text!r} needs the form FIELD=TEXT or FIELD~TEXT")
        found.append(
            {"field": text[:at], "equals" if text[at] == "=" else "contains": text[at + 1 :]}
        )
    return found


def _change(
    verb: str, past: str, all: bool, job: str | None, where: tuple[str, ...], **params: Any
) -> None:
    if not (all or job or where):
        if params["id"] is None and params["key"] is None:
            raise click.UsageError("give an ID, or --target and --key; or --all, for many")
        tell(f"message.{verb}", wire.MessageInfo, _show_state, **params)
    elif params["id"] is not None:
        raise click.UsageError("filters and --all do not go with an ID")
    else:
        show = partial(_show_changed, past)
        filters = {"all": all, "job": job, "where": conditions(where), **params}
        if tell(f"message.{verb}_many", wire.Changed, show, **filters).too_late:
            sys.exit(1)


def _show_changed(past: str, result: wire.Changed) -> None:
    click.echo(f"{past} {counted(result.changed, 'message')}")
    if result.too_late:
        click.echo(f"Too late for {result.too_late:,} that had started; --interrupt stops those")


def _show_state(info: wire.MessageInfo) -> None:
    state = {"scheduled": f"due {shown(info.due)}", "running": "being interrupted"}
    click.echo(f"Message {info.id} is {state.get(info.state, info.state)}")


def _show_page(page: wire.MessagePage) -> None:
    layout.table(
        ("id", "target", "state", "due", "attempts", "key", "error"),
        [(m.id, m.target, m.state, m.due, m.attempts, m.key, m.error) for m in page.messages],
        empty="No messages match.",
    )
    if page.next:
        click.echo(f"There are more: add --after {page.next}", err=True)


def _show_message(info: wire.MessageInfo) -> None:
    names = "id target state failure due expires priority key headers payload attempts result error"
    values = {name: getattr(info, name) for name in [*names.split(), "job", "run"]}
    layout.fields(values | {"headers": info.headers or None, "archived": info.archived or None})
    if info.output:
        click.echo("output")
        layout.block(info.output)
    click.echo("audit")
    for entry in info.audit:
        details = (("attempt", entry.attempt), ("by", entry.by), ("before:", entry.before))
        words = [f"{label} {shown(value)}" for label, value in details if value is not None]
        words += [shown(entry.error)] if entry.error else []
        click.echo(f"  {shown(entry.at)}  {', '.join([entry.event, *words])}")
