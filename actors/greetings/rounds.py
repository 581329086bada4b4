"""Which zones a greeting goes to, and when. No clock and no I/O."""

from collections.abc import Collection, Iterator
from datetime import date, time, timedelta
from functools import lru_cache

import msgspec

from tidewheel.actors.greetings.settings import Greeting
from tidewheel.calendar import occasions
from tidewheel.calendar.occasions import Anniversary, Occasion, Once
from tidewheel.recipients.zones import zone_of
from tidewheel.times import DAY, to_datetime
from tidewheel.wire import BUILT_IN

TARGET = f"{BUILT_IN}greeting"
SERVER_FAILED = "the mail server failed"
# After a longer outage than this, the days before it are not gone through to record misses.
_LOOK_BACK = 35


class Round(msgspec.Struct, frozen=True):
    """One zone's turn in one occurrence of an occasion."""

    occasion: str
    period: str
    zone: str
    day: date
    send_at: int
    ends_at: int

    @property
    def year(self) -> int:
        return int(self.period[:4])

    @property
    def field(self) -> str | None:
        """The recipients' field that holds the date, if it is such an occasion."""
        return self.occasion.removeprefix("field:") if self.occasion.startswith("field:") else None


def occurrence(
    job: Greeting, occasion: Occasion, when: int | date, zones: Collection[str]
) -> list[Round]:
    """The rounds of a year, or of a date for an occasion in a field, in the order of sending."""
    local_time = job.parsed_local_time()
    found = (_round(occasion, when, zone, local_time) for zone in zones)
    within = (r for r in found if r and (job.start or 0) <= r.send_at <= (job.end or r.send_at))
    return sorted(within, key=lambda r: (r.send_at, r.zone))


def around(job: Greeting, zones: Collection[str], now: int) -> Iterator[list[Round]]:
    """The occurrences of the recent past, those under way, and the next of each occasion."""
    today = to_datetime(now).date()
    for occasion in job.parsed_occasions():
        whens: list[int | date] = [*range(today.year - 1, today.year + 3)]
        if isinstance(occasion, Anniversary):
            whens = [today + timedelta(days) for days in range(-_LOOK_BACK, 3)]
        elif isinstance(occasion, Once):
            whens = [occasion.day.year]
        for when in whens:
            rounds = occurrence(job, occasion, when, zones)
            if rounds and rounds[-1].ends_at > now - _LOOK_BACK * DAY:
                yield rounds
                if rounds[0].send_at > now + DAY:
                    break


def is_over(rounds: list[Round], now: int) -> bool:
    return all(r.ends_at <= now for r in rounds)


@lru_cache(maxsize=32_768)
def _round(occasion: Occasion, when: int | date, zone: str, local_time: time) -> Round | None:
    if isinstance(when, date):
        window: occasions.Window | None = occasions.window_on(when, zone_of(zone), local_time)
    else:
        assert not isinstance(occasion, Anniversary)
        window = occasions.window(occasion, when, zone_of(zone), local_time)
    if window is None:
        return None
    return Round(occasion.name, str(when), zone, window.local_date, window.send_at, window.ends_at)
