"""`tidewheel when`: previews of schedules, which need no daemon."""

import time

import click

from tidewheel.calendar.cron import Cron
from tidewheel.calendar.zones import load_zone
from tidewheel.daemon.cli.options import emit, json_option
from tidewheel.times import format_instant, parse_instant, to_datetime

_timezone = click.option("--timezone", required=True, metavar="ZONE", help="An IANA name.")


@click.group(epilog="Example: tidewheel when cron @daily --timezone Europe/Berlin")
def when() -> None:
    """Preview a schedule, without a daemon."""


@when.command(epilog="Example: tidewheel when cron '0 8 * * mon' --timezone Europe/Berlin")
@click.argument("line")
@_timezone
@click.option("--after", metavar="INSTANT", help="Default: now.")
@click.option("--count", type=click.IntRange(1, 10_000), default=5, show_default=True)
@json_option
def cron(line: str, timezone: str, after: str | None, count: int) -> None:
    """Show when a cron line fires."""
    timetable, zone = Cron(line), load_zone(timezone)
    last = parse_instant(after, zone) if after else time.time_ns() // 1000
    slots: list[int] = []
    while len(slots) < count and (slot := timetable.next_after(last, zone)) is not None:
        slots.append(last := slot)

    def show() -> None:
        for slot in slots:
            local = to_datetime(slot).astimezone(zone)
            click.echo(f"{format_instant(slot)}  {local:%a %Y-%m-%d %H:%M %Z}")

    emit({"next": [format_instant(slot) for slot in slots]}, show)
