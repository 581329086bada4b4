"""A rate limit, as pure arithmetic on a monotonic clock."""

from tidewheel.actors.settings import Rate
from tidewheel.times import MILLISECOND

# A wake-up is always a little late. Without this much credit the real rate would fall short.
_SLACK = 10 * MILLISECOND


class Pace:
    """Spaces starts evenly, so that an idle spell never turns into a burst."""

    def __init__(self, rate: Rate) -> None:
        self._gap = rate.period / rate.count
        self._next = float("-inf")

    def allowed(self, now: int) -> int:
        """How many may start now."""
        return max(0, int((now - self._earliest(now)) // self._gap) + 1)

    def take(self, count: int, now: int) -> None:
        self._next = self._earliest(now) + count * self._gap

    def wait(self, now: int) -> int:
        """Microseconds until the next may start."""
        return max(0, int(self._earliest(now) - now) + 1) if not self.allowed(now) else 0

    def _earliest(self, now: int) -> float:
        return self._next if now - self._next <= _SLACK else now
