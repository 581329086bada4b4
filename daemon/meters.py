"""Counts and times messages. It works on whole batches, so that no Python runs for each one."""

from bisect import bisect_right
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from operator import attrgetter, sub

from tidewheel.actors.clock import Clock
from tidewheel.actors.store.transaction import Changes
from tidewheel.daemon.reports import Recent
from tidewheel.times import MILLISECOND, SECOND

_BOUNDS_MS = (1, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10_000, 60_000, 600_000, 3_600_000)
BOUNDS = tuple(bound * MILLISECOND for bound in _BOUNDS_MS)
_FOLD_AT = 512
_SECONDS = 60
_due, _started = attrgetter("due"), attrgetter("started")


class Histogram:
    """Spans gather unsorted, and are sorted into the buckets a few hundred at a time."""

    def __init__(self) -> None:
        self.at_most = [0] * len(BOUNDS)
        self.count = self.total = 0
        self._fresh: list[int] = []

    def add(self, spans: list[int]) -> None:
        self._fresh += spans
        if len(self._fresh) >= _FOLD_AT:
            self.fold()

    def fold(self) -> None:
        spans, self._fresh = sorted(self._fresh), []
        self.count += len(spans)
        self.total += sum(spans[bisect_right(spans, 0) :])  # The clock may have stepped back.
        for n, bound in enumerate(BOUNDS):
            self.at_most[n] += bisect_right(spans, bound)


@dataclass(slots=True)
class _Second:
    number: int
    ended: int = 0
    latest: int = 0


class Meter:
    """One target, since the daemon started."""

    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()
        self.lateness = Histogram()
        self.duration = Histogram()
        self.seconds: deque[_Second] = deque(maxlen=_SECONDS + 1)

    def second(self, number: int) -> _Second:
        if not self.seconds or self.seconds[-1].number != number:
            self.seconds.append(_Second(number))
        return self.seconds[-1]


class Meters:
    def __init__(self, clock: Clock) -> None:
        self.targets: defaultdict[str, Meter] = defaultdict(Meter)
        self.runs: Counter[tuple[str, str]] = Counter()
        self._clock = clock

    def heard(self, changes: Changes) -> None:
        now, number = self._clock.now(), self._clock.monotonic() // SECOND
        for calls in changes.started:
            meter = self.targets[calls[0].target]
            spans = list(map(sub, map(_started, calls), map(_due, calls)))
            meter.lateness.add(spans)
            second = meter.second(number)
            second.latest = max(second.latest, max(spans))
        for ending in changes.endings:
            meter = self.targets[ending.calls[0].target]
            meter.outcomes[ending.state] += len(ending.calls)
            called = ending.calls[0].started is not None  # One may be refused before any call.
            if called and (ending.state == "done" or ending.failure in ("exhausted", "refused")):
                meter.duration.add(list(map(now.__sub__, map(_started, ending.calls))))
                meter.second(number).ended += len(ending.calls)
        for event in changes.events:
            if event.name == "message.retrying":
                self.targets[event.fields["target"]].outcomes["retried"] += 1
            elif event.name == "run.ended":
                self.runs[event.fields["job"], event.fields["status"]] += 1

    def recent(self) -> dict[str, Recent]:
        """The last whole seconds of each target that has been at work in them."""
        current = self._clock.monotonic() // SECOND
        numbers, found = range(current - _SECONDS, current), {}
        for name, meter in self.targets.items():
            if meter.seconds and meter.seconds[-1].number >= numbers[0]:
                known = {second.number: second for second in meter.seconds}
                seconds = [known.get(number) or _Second(number) for number in numbers]
                found[name] = Recent(
                    [s.ended for s in seconds], [s.latest / MILLISECOND for s in seconds]
                )
        return found
