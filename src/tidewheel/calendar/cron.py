"""Cron lines, with Debian cron's rule for daylight saving."""

import re
from datetime import datetime, timedelta, tzinfo

from cronsim import CronSim, CronSimError

from tidewheel.calendar.zones import first_instant, instants, wall_time
from tidewheel.errors import Invalid, unknown

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIELDS = "minute, hour, day of month, month and day of week"
_PATIENCE_YEARS = 50


class Cron:
    def __init__(self, line: str) -> None:
        text = line.strip().lower()
        if text.startswith("@") and text not in _NICKNAMES:
            raise Invalid(unknown("cron nickname", line, _NICKNAMES))
        fields = _NICKNAMES.get(text, text).split()
        if len(fields) != 5:
            raise Invalid(f"the cron line {line!r} has {len(fields)} fields; it needs 5: {_FIELDS}")
        # Sunday is 7 at the end of a range, as in mon-sun.
        fields[4] = re.sub(r"(?<!sun)(?<!0)-(sun|0)\b", "-7", fields[4])
        self._line = " ".join(fields)
        self._fixed = not (fields[0].startswith("*") or fields[1].startswith("*"))
        try:
            next(CronSim(self._line, datetime.fromisoformat("2000-01-01")))
        except (CronSimError, ValueError) as error:
            if not _parses(" ".join([*fields[:3], "*", fields[4]])) or not _parses(
                f"* * * {fields[3]} *"
            ):
                raise Invalid(
                    f"the cron line {line!r} is wrong: {str(error).lower()}; "
                    f"its fields are {_FIELDS}"
                ) from None
            raise Invalid(
                f"the cron line {line!r} never fires: no such day in that month"
            ) from None
        except StopIteration:
            raise Invalid(f"the cron line {line!r} never fires") from None

    def next_after(self, instant: int, zone: tzinfo) -> int | None:
        """cronsim walks naive wall time, as it misplaces zone-aware times; zones resolve here."""
        start = wall_time(instant, zone)
        passes = instants(start, zone)
        if instant < passes[-1]:
            # This hour will repeat, so its earlier minutes are still to come as well.
            start -= timedelta(microseconds=passes[-1] - passes[0])
        upcoming: list[int] = []
        for wall in CronSim(self._line, start):
            if wall.year > start.year + _PATIENCE_YEARS:
                break
            moments = [first_instant(wall, zone)] if self._fixed else instants(wall, zone)
            upcoming += (moment for moment in moments if moment > instant)
            if moments and moments[0] > instant:
                break
        return min(upcoming, default=None)


def _parses(line: str) -> bool:
    try:
        CronSim(line, datetime.fromisoformat("2000-01-01"))
    except (CronSimError, ValueError):
        return False
    return True
