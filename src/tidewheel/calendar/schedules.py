"""The slots of a job: by interval or by timetable, between an optional start and end."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import tzinfo

from tidewheel.calendar.cron import Cron
from tidewheel.times import SECOND

MOST_COUNTED = 1000


@dataclass(frozen=True)
class Schedule(ABC):
    start: int | None
    end: int | None

    def next_after(self, instant: int) -> int | None:
        slot = self._after(instant if self.start is None else max(instant, self.start - 1))
        return None if slot is None or (self.end is not None and slot > self.end) else slot

    def latest(self, first: int, until: int) -> int:
        """The last slot up to `until`, or `first`, itself a slot, if none lies between."""
        until = until if self.end is None else min(until, self.end)
        following = self._after(first)
        return first if following is None or following > until else self._latest(following, until)

    @abstractmethod
    def count(self, first: int, last: int) -> tuple[int, bool]:
        """How many slots run from `first` to `last`, and whether that is all of them."""

    @abstractmethod
    def _after(self, instant: int) -> int | None: ...

    @abstractmethod
    def _latest(self, first: int, until: int) -> int: ...


@dataclass(frozen=True)
class Interval(Schedule):
    every: int
    anchor: int

    def count(self, first: int, last: int) -> tuple[int, bool]:
        return (last - first) // self.every + 1, True

    def _after(self, instant: int) -> int:
        return instant + self.every - (instant - self.anchor) % self.every

    def _latest(self, first: int, until: int) -> int:
        return self._after(until) - self.every


@dataclass(frozen=True)
class Timetable(Schedule):
    cron: Cron
    zone: tzinfo

    def count(self, first: int, last: int) -> tuple[int, bool]:
        slot: int | None = first
        for counted in range(MOST_COUNTED):
            if slot is None or slot > last:
                return counted, True
            slot = self._after(slot)
        return MOST_COUNTED, slot is None or slot > last

    def _after(self, instant: int) -> int | None:
        return self.cron.next_after(instant, self.zone)

    def _latest(self, first: int, until: int) -> int:
        # Bisection, so that ten years cost little more than an hour.
        while until - first >= SECOND:
            middle = (first + until) // 2
            slot = self._after(middle)
            if slot is not None and slot <= until:
                first = slot
            else:
                until = middle
        return first
