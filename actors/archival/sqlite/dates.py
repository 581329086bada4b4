"""SQL that reads a SQLite date column as whole seconds since 1970, or as null if it cannot."""

from datetime import tzinfo
from functools import lru_cache

from tidewheel.actors.archival.settings import ArchiveTables
from tidewheel.actors.archival.sqlite.connection import Connection
from tidewheel.times import DAY, SECOND, to_datetime

_PERIODS = {"day": "%Y-%m-%d", "month": "%Y-%m", "year": "%Y"}
_NUMBERS = {"unix": "{}", "unix-ms": "{} / 1000", "julian": "({} - 2440587.5) * 86400 + 0.0005"}
_YEAR_1900, _YEAR_2100, _YEAR_9999 = -2208988800, 4102444800, 253370764800
_DAY = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"


def is_old(job: ArchiveTables, date: str, cutoff: int) -> str:
    exactly = f"{_seconds(job, date)} < {cutoff // SECOND}"
    # Text that starts with a day well after the cutoff needs no parsing: no offset is that large.
    later = to_datetime(cutoff + 2 * DAY).date()
    return (
        f"CASE WHEN +{date} >= '{later}' COLLATE BINARY AND {date} GLOB '{_DAY}*' THEN 0 "
        f"ELSE {exactly} END"
    )


def period(job: ArchiveTables, date: str) -> str:
    return f"strftime('{_PERIODS[job.partition]}', {_seconds(job, date)}, 'unixepoch')"


def install_zone(connection: Connection, job: ArchiveTables) -> None:
    """Give the connection the offsets of `date_timezone`, so that no row has to visit Python."""
    if job.date_timezone:
        connection.execute("CREATE TEMP TABLE tidewheel_zone (wall INTEGER PRIMARY KEY, shift)")
        offsets = _offsets(job.date_timezone)
        connection.raw.executemany("INSERT INTO temp.tidewheel_zone VALUES (?, ?)", offsets)


def _seconds(job: ArchiveTables, date: str) -> str:
    number = ""
    if job.date_format:
        seconds = _NUMBERS[job.date_format].format(date)
        number = (
            f"WHEN typeof({date}) IN ('integer', 'real') THEN CASE WHEN {seconds} > 0 "
            f"AND {seconds} < {_YEAR_9999} AND {date} != 0 THEN CAST({seconds} AS INTEGER) END "
        )
    # SQLite would read the 31st of February as a day in March, and "now" or "12:00" as dates.
    real_day = (
        f"typeof({date}) = 'text' AND substr({date}, 5, 1) = '-' AND +{date} >= '0001' "
        f"AND (substr({date}, 9, 2) < '29' "
        f"OR date(substr({date}, 1, 10), '+0 days') = substr({date}, 1, 10))"
    )
    return f"CASE {number}WHEN {real_day} THEN {_text_seconds(job, date)} END"


def _text_seconds(job: ArchiveTables, date: str) -> str:
    # SQLite rounds to milliseconds, which could carry the end of a period into the next.
    whole = (
        f"CASE WHEN substr({date}, 20, 4) = '.999' "
        f"THEN substr({date}, 1, 19) || ltrim(substr({date}, 21), '0123456789') ELSE {date} END"
    )
    # It knows offsets only as +02:00, not as +0200 or +02.
    seconds = (
        f"coalesce(unixepoch({whole}), unixepoch(CASE "
        f"WHEN {date} GLOB '*:*[+-][0-9][0-9]' THEN {whole} || ':00' "
        f"WHEN {date} GLOB '*:*[+-][0-9][0-9][0-9][0-9]' "
        f"THEN substr({whole}, 1, length({whole}) - 2) || ':' || substr({date}, -2) END))"
    )
    if not job.date_timezone:
        return seconds
    shift = (
        "(SELECT tidewheel_zone.shift FROM temp.tidewheel_zone "
        f"WHERE tidewheel_zone.wall <= {seconds} ORDER BY tidewheel_zone.wall DESC LIMIT 1)"
    )
    return f"{seconds} - CASE WHEN substr({date}, 11) GLOB '*[Zz+-]*' THEN 0 ELSE {shift} END"


@lru_cache(maxsize=8)
def _offsets(zone: tzinfo) -> list[tuple[int, int]]:
    """Each offset, from the wall time at which it starts. A repeated hour reads as its later."""

    def offset(second: int) -> int:
        shift = to_datetime(second * SECOND).astimezone(zone).utcoffset()
        return int(shift.total_seconds()) if shift else 0

    week = 7 * DAY // SECOND
    offsets = [(-(2**62), offset(_YEAR_1900))]
    for before in range(_YEAR_1900, _YEAR_2100, week):
        after = before + week
        if offset(after) != offsets[-1][1]:
            while after - before > 1:
                middle = (before + after) // 2
                same = offset(middle) == offsets[-1][1]
                before, after = (middle, after) if same else (before, middle)
            offsets.append((after + offset(after), offset(after)))
    return offsets
