"""`tidewheel recipients`."""

from typing import Any, BinaryIO

import click

from tidewheel import wire
from tidewheel.daemon.cli import layout
from tidewheel.daemon.cli.options import pairs, remember, tell
from tidewheel.daemon.cli.text import plain

_list = click.option("--list", required=True, metavar="NAME", help="The list.")


@click.group(epilog="Example: tidewheel recipients import customers.csv --list customers")
def recipients() -> None:
    """Manage the lists of people whom greetings go to."""


@recipients.command("import", epilog="Example: tidewheel recipients import a.csv --list customers")
@click.argument("file", type=click.File("rb"))
@_list
@click.option("--sync", is_flag=True, help="Also drop those who are no longer in the file.")
@click.option("--skip-bad", is_flag=True, help="Import the good rows even if others are bad.")
@click.option("--encoding", help="Default: UTF-8.")
@click.option("--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="For 01/02/1990.")
@click.option("--date-field", "date_fields", multiple=True, help="Read this column as a date.")
@click.option("--timezone", metavar="ZONE", help="The zone of rows that have none.")
@click.option("--zone", "zones", multiple=True, metavar="TEXT=ZONE", help="As IST=Asia/Kolkata.")
@remember
def importing(
    file: BinaryIO, list: str, sync: bool, skip_bad: bool, encoding: str | None, **rules: Any
) -> None:
    """Import CSV or JSON Lines, whole or not at all."""
    from tidewheel.daemon.cli.importing import import_file
    from tidewheel.recipients.recipient import Rules

    import_file(file, list, Rules(**rules), encoding, sync, skip_bad)


@recipients.command("list", epilog="Example: tidewheel recipients list --list customers")
@_list
@click.option("--limit", type=int, help="How many. Default: 50.")
@click.option("--after", metavar="ADDRESS", help="Go on from the page that ended here.")
@remember
def listing(**params: Any) -> None:
    """List a list, a page at a time."""
    tell("recipients.list", wire.RecipientPage, _show_page, **params)


@recipients.command(
    epilog="Example: tidewheel recipients add oslo@example.com --list staff --timezone Europe/Oslo"
)
@click.argument("email")
@_list
@click.option("--timezone", required=True, metavar="ZONE")
@click.option("--name")
@click.option("--field", multiple=True, metavar="NAME=VALUE", help="May be repeated.")
@remember
def add(field: tuple[str, ...], **params: Any) -> None:
    """Add one person, or update what is given."""
    fields = pairs(field, "--field")
    tell("recipients.add", wire.RecipientInfo, _show_person, fields=fields, **params)


@recipients.command(epilog="Example: tidewheel recipients remove oslo@example.com --list staff")
@click.argument("email")
@_list
@remember
def remove(**params: Any) -> None:
    """Take one person off a list."""
    tell(
        "recipients.remove",
        wire.RecipientInfo,
        lambda person: click.echo(f"Removed {plain(person.email)}"),
        **params,
    )


@recipients.command(epilog="Example: tidewheel recipients unsubscribe oslo@example.com")
@click.argument("email", required=False)
@click.option("--token", help="The token from a mail's link, in place of EMAIL.")
@remember
def unsubscribe(**params: Any) -> None:
    """Send a person nothing more from any list, even if they are imported again."""
    tell("recipients.unsubscribe", wire.Subscription, _show_subscription, **params)


@recipients.command(epilog="Example: tidewheel recipients resubscribe oslo@example.com")
@click.argument("email")
@remember
def resubscribe(email: str) -> None:
    """Undo an unsubscription, at the person's own request."""
    tell("recipients.resubscribe", wire.Subscription, _show_subscription, email=email)


def _show_subscription(result: wire.Subscription) -> None:
    click.echo(f"{plain(result.email)} is {'subscribed' if result.subscribed else 'unsubscribed'}")


def _show_person(person: wire.RecipientInfo) -> None:
    _show_page(wire.RecipientPage([person], None))


def _show_page(page: wire.RecipientPage) -> None:
    layout.table(
        ("email", "name", "timezone", "subscribed", "fields"),
        [(p.email, p.name, p.timezone, p.subscribed, p.fields or None) for p in page.recipients],
        empty="The list is empty.",
    )
    if page.next:
        click.echo(f"There are more: add --after {plain(page.next)}", err=True)
