"""`tidewheel send`."""

import sys
from typing import Any, BinaryIO

import click

from tidewheel import wire
from tidewheel.daemon.cli.options import ask, json_argument, pairs, remember, tell
from tidewheel.daemon.cli.text import shown


@click.command(epilog="""Example: tidewheel send transfers '{"id": 7}' --in 15m --key transfer-7""")
@click.argument("target")
@click.argument("payload", metavar="[JSON]", required=False)
@click.option(
    "--in", "--delay", "delay", metavar="DURATION", help="Start after this long, such as 15m."
)
@click.option("--at", metavar="INSTANT", help="Start at this instant.")
@click.option("--key", help="Makes sending it again harmless, and names the message.")
@click.option("--replace", is_flag=True, help="Replace the message that has this key.")
@click.option("--header", multiple=True, metavar="NAME=VALUE", help="May be repeated.")
@click.option("--priority", type=click.IntRange(0, 9), help="9 goes first. Default: 5.")
@click.option("--expires", metavar="WHEN", help="Fail it if not started within this, or by then.")
@click.option("--wait", is_flag=True, help="Wait for its end; exit 1 unless it succeeds.")
@click.option(
    "--from",
    "file",
    type=click.File("rb"),
    help='Send each line of a JSON Lines file, such as {"payload": 7, "key": "a", "delay": "1h"}.',
)
@remember
def send(
    payload: str | None, header: tuple[str, ...], wait: bool, file: BinaryIO | None, **options: Any
) -> None:
    """Send a message to TARGET. The payload is JSON, or - to read it from standard input."""
    options["headers"] = pairs(header, "--header") or None
    if file:
        from tidewheel.daemon.cli.send_file import send_file

        if payload is not None or options["key"]:
            raise click.UsageError("with --from, payloads and keys come from the file")
        ids = send_file(file, options, quiet=wait)
    elif wait:
        ids = [ask("message.send", wire.Sent, payload=json_argument(payload), **options).id]
    else:
        tell("message.send", wire.Sent, _show, payload=json_argument(payload), **options)
    if wait:
        from tidewheel.daemon.cli.waiting import await_messages

        sys.exit(await_messages(ids, None))


def _show(sent: wire.Sent) -> None:
    verb = "Sent message" if sent.created else "The key already belongs to message"
    click.echo(f"{verb} {sent.id}, due {shown(sent.due)}")
