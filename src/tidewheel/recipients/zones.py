"""Time zones as people write them, reduced to one name for each."""

import re
import shlex
from datetime import timedelta, timezone, tzinfo
from functools import cache, lru_cache
from importlib import resources

from tzlocal.windows_tz import tz_win, win_tz

from tidewheel.calendar.zones import load_zone, zone_names
from tidewheel.errors import Invalid

_OFFSET = re.compile(
    r"(?:utc|gmt)?_?([+-])_?(?:(\d\d?)(?::([0-5]\d)(?::00)?|[.,](0|5|50|75))?|(\d\d)([0-5]\d))",
    re.ASCII,
)
# What a drop-down list shows: "(UTC+01:00) Amsterdam, Berlin". The offset is only winter's.
_MENU_LABEL = re.compile(r"\((?:utc|gmt)[-+:\d_]*\)_?(.+)")
_PHRASES = {
    "z": "UTC",
    "coordinated_universal_time": "UTC",
    "eastern_time_(us_&_canada)": "America/New_York",
    "central_time_(us_&_canada)": "America/Chicago",
    "mountain_time_(us_&_canada)": "America/Denver",
    "pacific_time_(us_&_canada)": "America/Los_Angeles",
    "iceland": "Atlantic/Reykjavik",  # the database links it to Abidjan, whose clocks agree
}
# IANA knows EST and MST, but as zones without daylight saving, which few who write them mean.
_AMBIGUOUS = {
    "ast": ("America/Halifax", "America/Puerto_Rico", "Asia/Riyadh"),
    "bst": ("Europe/London", "Asia/Dhaka"),
    "cdt": ("America/Chicago", "America/Havana"),
    "cst": ("America/Chicago", "America/Mexico_City", "Asia/Shanghai"),
    "est": ("America/New_York", "America/Panama"),
    "ist": ("Asia/Kolkata", "Europe/Dublin", "Asia/Jerusalem"),
    "mst": ("America/Denver", "America/Phoenix"),
    "pst": ("America/Los_Angeles", "Asia/Manila"),
    "aest": ("Australia/Sydney", "Australia/Brisbane"),
}


def canonical_zone(text: str) -> str:
    """An IANA name, "UTC", or a fixed offset such as "UTC+05:30"."""
    key = spelling(text)
    if key in _AMBIGUOUS:
        meanings = _AMBIGUOUS[key]
        raise Invalid(
            f"the time zone {text!r} could be {' or '.join(meanings)}; "
            f"say which with {_option(text, meanings[0])}"
        )
    if name := _offset(key, text) or _spellings().get(key) or _menu_entry(key):
        return name
    raise Invalid(_unknown(text, key))


@lru_cache(maxsize=2048)
def zone_of(name: str) -> tzinfo:
    """The rules of the zone that `canonical_zone` named."""
    if name.startswith(("UTC+", "UTC-")):
        offset = timedelta(hours=int(name[4:6]), minutes=int(name[7:]))
        return timezone(offset if name[3] == "+" else -offset, name)
    return load_zone(name)


def spelling(text: str) -> str:
    """`text` without its differences of case, spacing and kind of dash."""
    joined = re.sub(r"[\u2010-\u2015\u2212]", "-", "_".join(text.lower().split()))
    return re.sub("_?/_?", "/", joined)


def _offset(key: str, text: str) -> str | None:
    match = _OFFSET.fullmatch(key)
    if match is None:
        return None
    hours = int(match[2] or match[5])
    minutes = int(match[3] or match[6] or 60 * float(f"0.{match[4] or 0}"))
    if hours * 60 + minutes > (14 if match[1] == "+" else 12) * 60:
        raise Invalid(f"the offset {text!r:.60} must be between UTC-12:00 and UTC+14:00")
    return f"UTC{match[1]}{hours:02}:{minutes:02}" if hours or minutes else "UTC"


def _menu_entry(key: str) -> str | None:
    if named := re.search(r"\(([a-z]+/[^()]+)\)$", key):
        return _spellings().get(named[1])
    label = _MENU_LABEL.fullmatch(key)
    if label is None or label[1] in _AMBIGUOUS:
        return None
    if name := _spellings().get(label[1]):
        return name
    places = [_cities()[city] for city in re.split(",_?", label[1]) if city in _cities()]
    return places[0] if len({tz_win.get(place, place) for place in places}) == 1 else None


def _unknown(text: str, key: str) -> str:
    from difflib import get_close_matches

    known = _cities() | _spellings()
    nearest = get_close_matches(key[:60], known, n=1, cutoff=0.8) if len(key) > 4 else []
    likely = known.get(key) or (known[nearest[0]] if nearest else None)
    hint = f"did you mean {likely!r}? Correct it," if likely else "write one like 'Europe/Berlin',"
    option = _option(text, likely or "Area/City")
    return f"unknown time zone {text!r:.80}; {hint} or say what it means with {option}"


def _option(text: str, zone: str) -> str:
    return "--zone " + shlex.quote(f"{' '.join(text[:80].split())}={zone}")


@cache
def _places() -> frozenset[str]:
    """The zones that stand for a country or a part of one."""
    return frozenset(line.split()[2] for line in _database("zone.tab") if line[:1].isalpha())


@cache
def _cities() -> dict[str, str]:
    return {place.rpartition("/")[2].lower(): place for place in sorted(_places())}


@cache
def _spellings() -> dict[str, str]:
    links = (line.split() for line in _database("tzdata.zi") if line.startswith("L "))
    # Oslo is a link to Berlin too, but it is a place of its own, whose rules may part again.
    renamed = {old: new for _, new, old in links if old not in _places()}
    names = zone_names() | {spelling(name): zone for name, zone in win_tz.items()} | _PHRASES
    current = {key: renamed.get(name, name) for key, name in names.items()}
    return {key: "UTC" if name in ("Etc/UTC", "Etc/GMT") else name for key, name in current.items()}


def _database(file: str) -> list[str]:
    return resources.files("tzdata").joinpath("zoneinfo", file).read_text("utf-8").splitlines()
