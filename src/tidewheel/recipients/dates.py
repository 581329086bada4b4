"""Dates as people write them, reduced to "1990-02-01", or to "--02-01" without a year."""

import re
from datetime import date
from functools import lru_cache
from typing import Literal

from tidewheel.calendar.occasions import LEAP_YEAR
from tidewheel.errors import Invalid

DateOrder = Literal["dmy", "mdy", "ymd"]

# Spelt out, because the standard library's names follow the locale.
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_WORDS = {
    word[:size]: number
    for number, word in [*enumerate(_MONTHS, 1), *((0, weekday) for weekday in _WEEKDAYS)]
    for size in range(3, 10)
} | dict.fromkeys(("st", "nd", "rd", "th", "of", "the", "年", "月", "日", "년", "월", "일"), 0)
_TIME = re.compile(r"(?:t|,?\s+)(\d\d?:\d\d[\d:.]*)\s*(?:[ap]m)?\s*(z|utc|gmt|[+-][\d:]{2,5})?$")
_YEARLESS = re.compile(r"(?:--|0000-)(\d\d)-?(\d\d)")
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)")


# A list of any size holds few distinct birthdays.
@lru_cache(maxsize=32768)
def canonical_date(text: str, order: DateOrder | None = None) -> str:
    """Read a date that has one meaning, or that `order` gives one."""
    readings = _readings(_without_time(text), order) if len(text) <= 60 else {}
    if not readings:
        how = f" in the order {order}" if order else ""
        raise Invalid(f"{text!r:.60} is not a date{how}; write it like 1990-12-31 or 31 Dec")
    if len(readings) > 1:
        choices = " or ".join(
            f"--date-order {way} for {int(day[-2:])} {_MONTHS[int(day[-5:-3]) - 1].title()}"
            for day, way in readings.items()
        )
        raise Invalid(f"the date {text!r} is ambiguous; use {choices}")
    return next(iter(readings))


def _without_time(text: str) -> str:
    lowered = text.strip().lower()
    time = _TIME.search(lowered)
    if time is None:
        return lowered
    # Midnight in Berlin is often exported as 23:00Z of the day before.
    if time[2] and not time[2].strip("+-0:zutcgm") and time[1].strip("0:."):
        raise Invalid(
            f"{text!r} is an instant, whose date depends on the zone; write only the date"
        )
    return lowered[: time.start()]


def _readings(text: str, order: DateOrder | None) -> dict[str, str]:
    """Each date that `text` can mean, with the first order that gives it."""
    if match := _YEARLESS.fullmatch(text) or _COMPACT.fullmatch(text):
        text, order = " ".join(match.groups()), "ymd"
    parts: list[str] = []
    month_at = None
    for token in re.findall(r"\d+|[^\W\d_]+", text):
        if token.isdecimal():
            parts.append(token)
        elif token not in _WORDS or (_WORDS[token] and month_at is not None):
            return {}
        elif _WORDS[token]:
            month_at = len(parts)
            parts.append(str(_WORDS[token]))
    if len(parts) not in (2, 3):
        return {}
    ways: tuple[str, ...] = (order,) if order else ("dmy", "mdy", "ymd")
    if len(parts[0]) == 4:
        ways = ("ymd",)
    elif month_at is not None:
        # A month's name settles the order, whatever the file's numeric dates use.
        year_first = order == "ymd" and len(parts) == 3 and len(parts[2]) <= 2
        ways = ("mdy",) if month_at == 0 else ("ymd",) if year_first else ("dmy",)
    readings: dict[str, str] = {}
    for way in ways:
        letters = way if len(parts) == 3 else way.replace("y", "")
        if month_at in (None, letters.index("m")):
            named = dict(zip(letters, parts, strict=True))
            if day := _written(named.get("y", "00"), named["m"], named["d"]):
                readings.setdefault(day, way)
    return readings


def _written(year: str, month: str, day: str) -> str | None:
    if len(year) not in (2, 4) or len(month) > 2 or len(day) > 2:
        return None
    # Two digits do not say which century, and a greeting needs none: the year is left out.
    known = len(year) == 4
    try:
        written = date(int(year) if known else LEAP_YEAR, int(month), int(day)).isoformat()
    except ValueError:
        return None
    return written if known else f"-{written[4:]}"
