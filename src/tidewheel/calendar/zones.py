"""IANA time zones, and the instants at which their clocks show a given time."""

from datetime import datetime, tzinfo
from functools import cache
from importlib import resources
from zoneinfo import ZoneInfo

from tidewheel.errors import Invalid, unknown
from tidewheel.times import SECOND, to_datetime, to_micros


@cache
def zone_names() -> dict[str, str]:
    """Every IANA name and alias, by its lower-case spelling."""
    listing = resources.files("tzdata").joinpath("zones").read_text(encoding="utf-8")
    return {name.lower(): name for name in listing.split() if name != "Factory"}


def load_zone(name: str) -> ZoneInfo:
    """The zone with this IANA name, in any letter case."""
    key = zone_names().get(name.lower())
    if key is None:
        names = zone_names().values()
        cities = [full for full in names if full.lower().endswith("/" + name.lower())]
        if cities:
            raise Invalid(f"unknown time zone {name!r}; did you mean {cities[0]!r}?")
        raise Invalid(unknown("time zone", name, names))
    return _read(key)


@cache
def _read(key: str) -> ZoneInfo:
    # Always the tzdata package: zoneinfo would prefer the system's copy, which is often older.
    with resources.files("tzdata").joinpath("zoneinfo", *key.split("/")).open("rb") as file:
        return ZoneInfo.from_file(file, key=key)


def wall_time(instant: int, zone: tzinfo) -> datetime:
    """What the zone's clocks show at `instant`, as a naive datetime."""
    return to_datetime(instant).astimezone(zone).replace(tzinfo=None, fold=0)


def instants(wall: datetime, zone: tzinfo) -> list[int]:
    """When the zone's clocks show `wall`: never in a gap, twice in a repeat, otherwise once."""
    first, second = _readings(wall, zone)
    return sorted({first, second}) if first <= second else []


def first_instant(wall: datetime, zone: tzinfo) -> int:
    """The first time that the zone's clocks show `wall`, or the jump that skips it."""
    after, before = _readings(wall, zone)
    while after - before > SECOND:
        middle = before + (after - before) // (2 * SECOND) * SECOND
        if wall_time(middle, zone) > wall:
            after = middle
        else:
            before = middle
    return after


def _readings(wall: datetime, zone: tzinfo) -> tuple[int, int]:
    return to_micros(wall.replace(tzinfo=zone)), to_micros(wall.replace(tzinfo=zone, fold=1))
