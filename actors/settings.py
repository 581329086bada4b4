"""The kinds of value that settings are made of. The config loader builds each from its text."""

from dataclasses import dataclass, field

import msgspec

from tidewheel.errors import Invalid
from tidewheel.times import format_duration, parse_duration


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One table of the config file. `__post_init__` raises `Invalid` for a bad combination.

    Besides the types below, a field may be a `Path` (made absolute from the file's folder) or
    a `ZoneInfo`.
    """


class Duration(int):
    """Microseconds, written like "15m"."""


class Age(Duration):
    """A duration that needs its unit, since whoever writes 30 may well mean days."""


class Instant(int):
    """Microseconds since 1970, written as RFC 3339."""


@dataclass(frozen=True)
class Secret:
    """Text that is never shown. A field of this type may also come as NAME_env or NAME_file."""

    value: str = field(repr=False)


@dataclass(frozen=True)
class Rate:
    """At most `count` in each `period`, written like "100/s" or "5/10m"."""

    count: int
    period: int

    @classmethod
    def parse(cls, text: object) -> "Rate":
        count, _, period = str(text).replace(" ", "").partition("/")
        try:
            rate = cls(int(count), parse_duration(period if period[:1].isdigit() else f"1{period}"))
        except ValueError:
            rate = cls(0, 0)
        if rate.count <= 0 or rate.period <= 0:
            raise Invalid(f"{text!r} is not a rate; write it like '100/s', '30/m' or '5/10s'")
        return rate

    def __str__(self) -> str:
        return f"{self.count}/{format_duration(self.period)}"
