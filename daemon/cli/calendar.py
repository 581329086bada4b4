"""`tidewheel when`: previews of schedules, which need no daemon."""

import time

import click

from tidewheel.calendar import occasions
from tidewheel.calendar.cron import Cron
from tidewheel.calendar.zones import load_zone
from tidewheel.daemon.cli import layout
from tidewheel.daemon.cli.options import emit, json_option
from tidewheel.errors import Invalid
from tidewheel.recipients.zones import canonical_zone, zone_of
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


@when.command(epilog="Example: tidewheel when occasion march-equinox --year 2030 --timezone UTC")
@click.argument("name")
@click.option("--year", type=int, required=True)
@_timezone
@click.option("--local-time", default="00:00", metavar="HH:MM", show_default=True)
@json_option
def occasion(name: str, year: int, timezone: str, local_time: str) -> None:
    """Show an occasion's date in a zone, and when a greeting would go out there."""
    found, zone = occasions.parse_occasion(name), zone_of(canonical_zone(timezone))
    if isinstance(found, occasions.Anniversary):
        raise Invalid(f"{name} differs for each recipient; see `tidewheel greeting plan`")
    window = occasions.window(found, year, zone, occasions.parse_local_time(local_time))
    if window is None:
        raise Invalid(f"{name} does not fall in {year}")
    result = {
        "instant": to_datetime(found.instant(year))
        if isinstance(found, occasions.Season)
        else None,
        "local_date": window.local_date,
        "send_at": to_datetime(window.send_at),
    }
    emit(result, lambda: layout.fields({k.replace("_", " "): v for k, v in result.items()}))
