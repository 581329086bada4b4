"""The days that people are greeted on, and when each begins and ends in a zone. No clock."""

import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache

import msgspec

from tidewheel.calendar.zones import first_instant, wall_time
from tidewheel.errors import Invalid, unknown
from tidewheel.times import SECOND, to_micros

_SEASONS = {
    "march-equinox": "next_vernal_equinox",
    "june-solstice": "next_summer_solstice",
    "september-equinox": "next_autumnal_equinox",
    "december-solstice": "next_winter_solstice",
}
_DATE = re.compile(r"(?:(\d{4})-|--)?(\d\d)-(\d\d)", re.ASCII)
_LOCAL_TIME = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?", re.ASCII)
LEAP_YEAR = 2000


class Season(msgspec.Struct, frozen=True):
    """An equinox or a solstice: one instant, which falls on different dates around the world."""

    name: str

    def instant(self, year: int) -> int:
        return _season_instant(self.name, _checked(year))

    def local_date(self, year: int, zone: tzinfo) -> date:
        return wall_time(self.instant(year), zone).date()


class Yearly(msgspec.Struct, frozen=True):
    """The same date each year. 29 February falls on the 28th in years that lack it."""

    month: int
    day: int

    @property
    def name(self) -> str:
        return f"{self.month:02}-{self.day:02}"

    def local_date(self, year: int, zone: tzinfo) -> date:
        first = date(_checked(year), self.month, 1)
        day = first + timedelta(self.day - 1)
        return day if day.month == self.month else day - timedelta(1)


class Once(msgspec.Struct, frozen=True):
    """A single date."""

    day: date

    @property
    def name(self) -> str:
        return self.day.isoformat()

    def local_date(self, year: int, zone: tzinfo) -> date | None:
        return self.day if year == self.day.year else None


class Anniversary(msgspec.Struct, frozen=True):
    """The yearly return of a date that each recipient has in a field, such as a birthday."""

    field: str

    @property
    def name(self) -> str:
        return f"field:{self.field}"

    def of(self, value: str) -> Yearly:
        """The occasion of the recipient whose field holds `value`, as an import stores it."""
        day = _read_date(value) if len(value) > len("MM-DD") else None
        if day is None:
            raise Invalid(
                f"the field {self.field!r} holds {value!r:.60}, which was not imported as a date; "
                f"import the list again with --date-field {self.field}"
            )
        return Yearly(day.month, day.day)


Occasion = Season | Yearly | Once | Anniversary


class Window(msgspec.Struct, frozen=True):
    """A greeting may go out from `send_at` until just before `ends_at`."""

    local_date: date
    send_at: int
    ends_at: int


def parse_occasion(text: str) -> Occasion:
    """Read "march-equinox", "12-31", "2027-05-01" or "field:birthday"."""
    kind, colon, field = text.strip().partition(":")
    if colon and kind.lower() == "field":
        if not field.strip().isidentifier():
            raise Invalid(f"the occasion {text!r:.60} names no field; write 'field:birthday'")
        return Anniversary(field.strip().lower())
    name = re.sub(r"[ _]+", "-", text.strip().lower())
    if name in _SEASONS:
        return Season(name)
    if not name[:1].isdigit():
        raise Invalid(
            f"{unknown('occasion', text, _SEASONS)} "
            "(a date is written '12-31', '2027-05-01' or 'field:birthday')"
        )
    day = _read_date(name)
    if day is None:
        raise Invalid(
            f"the occasion {text!r:.60} is not a date; write the month before the day, "
            "like '12-31' for every year or '2027-05-01' for once"
        )
    if len(name) == len("MM-DD"):
        return Yearly(day.month, day.day)
    _checked(day.year)
    return Once(day)


def parse_local_time(text: str) -> time:
    match = _LOCAL_TIME.fullmatch(text.strip())
    if match is None:
        raise Invalid(f"{text!r:.60} is not a local time; write it from '00:00' to '23:59'")
    return time(int(match[1]), int(match[2]), int(match[3] or 0))


def window(
    occasion: Season | Yearly | Once, year: int, zone: tzinfo, local_time: time
) -> Window | None:
    """When `zone` is greeted in `year`. None for a single date in another year."""
    day = occasion.local_date(year, zone)
    return None if day is None else window_on(day, zone, local_time)


def window_on(day: date, zone: tzinfo, local_time: time) -> Window:
    send_at = first_instant(datetime.combine(day, local_time), zone)
    # A jump can skip the end of a day (23:00 in Nuuk); the window then closes with the next one.
    tomorrow = wall_time(send_at, zone).date() + timedelta(1)
    return Window(day, send_at, first_instant(datetime.combine(tomorrow, time()), zone))


def anniversaries_on(day: date) -> tuple[str, ...]:
    """The "MM-DD" endings of the stored dates that are celebrated on `day`."""
    if (day.month, day.day) == (2, 28) and (day + timedelta(1)).month == 3:
        return "02-28", "02-29"
    return (f"{day:%m-%d}",)


def _read_date(text: str) -> date | None:
    match = _DATE.fullmatch(text)
    try:
        return date(int(match[1] or LEAP_YEAR), int(match[2]), int(match[3])) if match else None
    except ValueError:
        return None


def _checked(year: int) -> int:
    if not 1900 <= year < 9000:
        raise Invalid(f"the year {year} must be between 1900 and 8999")
    return year


@lru_cache(maxsize=256)
def _season_instant(name: str, year: int) -> int:
    import ephem

    moment = getattr(ephem, _SEASONS[name])(ephem.Date((year, 1, 1))).datetime()
    return round(to_micros(moment.replace(tzinfo=UTC)) / SECOND) * SECOND
