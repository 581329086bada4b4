"""Durations and instants. Both are held as whole microseconds; instants count from 1970."""

import math
import re
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache

import durationpy
import msgspec

from tidewheel.errors import Invalid

MILLISECOND = 1_000
SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_LONGEST = 1000 * 365 * DAY
# durationpy passes over text that it does not know, and reads "mm" as months.
_DURATION = re.compile(r"(\d{1,15}(\.\d{1,20})? *(us|ms|s|m|h|d|w) *){1,7}", re.ASCII)


def to_micros(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def to_datetime(instant: int) -> datetime:
    return _EPOCH + _MICROSECOND * instant


def format_instant(instant: int) -> str:
    return str(msgspec.to_builtins(to_datetime(instant)))


def format_duration(duration: int) -> str:
    parts = []
    for unit, size in (("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", SECOND), ("ms", 1000)):
        count, duration = divmod(duration, size)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) + (f"{duration}us" if duration else "") or "0s"


def parse_duration(value: object) -> int:
    """Read `"1h30m"`, a number of seconds or a `timedelta`."""
    seconds = value
    if isinstance(value, str):
        seconds = _seconds_in(value)
    elif isinstance(value, timedelta):
        seconds = value.total_seconds()
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise Invalid(f"{value!r:.60} is not a duration; write it like '250ms', '15m' or '1h30m'")
    if not 0 <= seconds * SECOND <= _LONGEST:
        raise Invalid(f"the duration {value!r:.60} must be between 0 and 1,000 years")
    return round(seconds * SECOND)


@lru_cache(maxsize=256)
def _seconds_in(text: str) -> float | None:
    text = text.strip()
    if text == "0":
        return 0
    try:
        if _DURATION.fullmatch(text):
            return float(durationpy.from_str(text.replace(" ", "")).total_seconds())
        # ISO 8601, which is how the Python clients write a timedelta.
        return msgspec.convert(text, timedelta).total_seconds()
    except msgspec.ValidationError:
        return None
    except (OverflowError, durationpy.DurationError):
        return math.inf


def parse_instant(value: object, zone: tzinfo | None = None) -> int:
    """Read RFC 3339 text or a `datetime`. One without an offset needs `zone`."""
    text = value.upper() if isinstance(value, str) else ""
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(text)
    except ValueError as error:
        cause = f" ({error})" if "must be" in str(error) or "range" in str(error) else ""
        raise Invalid(
            f"{value!r:.60} is not an instant{cause}; write it like '2030-05-01T09:00:00Z'"
        ) from None
    if not 1970 <= moment.year < 9000:
        raise Invalid(f"the instant {value!s:.60} must be between the years 1970 and 8999")
    if moment.tzinfo is not None:
        return to_micros(moment)
    if zone is None:
        raise Invalid(f"the instant {value!s:.60} has no offset; end it with Z or one like +02:00")
    from tidewheel.calendar.zones import first_instant

    return first_instant(moment, zone)
