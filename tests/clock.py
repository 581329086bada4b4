"""A clock that moves only when a test moves it."""

from contextlib import contextmanager

from tidewheel.actors.clock import Clock
from tidewheel.times import parse_instant


class ManualClock(Clock):
    def __init__(self, start="2030-01-01T00:00:00Z"):
        self._now = parse_instant(start)
        self._steady = 0
        self._ring = lambda: None

    def now(self):
        return self._now

    def monotonic(self):
        return self._steady

    @contextmanager
    def timer(self, ring):
        self._ring = ring
        yield lambda delay: None

    def advance(self, micros):
        self._steady += micros
        self.step(micros)

    def step(self, micros):
        """Move the wall clock alone, as an administrator or a suspend does."""
        self._now += micros
        self._ring()
