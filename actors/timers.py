"""The wheel actor: wakes the others on time, and notices when the clock jumps."""

from collections.abc import Callable

import structlog

from tidewheel.actors.clock import Clock
from tidewheel.actors.runtime import Actor, Ready
from tidewheel.actors.wheel import Wheel
from tidewheel.times import MILLISECOND, SECOND

log = structlog.get_logger()

Alarm = Callable[[], None]

# Sleeping no longer than this bounds how late a step of the clock can make anything.
_LONGEST_SLEEP = SECOND
# A core that has been idle for long wakes slowly, so a long sleep ends with a short one.
_RUN_UP = 150
_SMALLEST_STEP = 250 * MILLISECOND


def ahead_of(instant: int, lead: int, now: int) -> int:
    """When to wake for an instant: a lead before it or, if that has passed, at the instant."""
    return instant - lead if instant - lead > now else instant


class Timers(Actor[None]):
    """An alarm is its own key. It must only set a flag, and its owner reads the clock again."""

    name = "wheel"

    def __init__(self, clock: Clock) -> None:
        super().__init__()
        self._clock = clock
        self._wheel: Wheel[Alarm] = Wheel(clock.now())
        self._wakes_at = 0
        self._offset = clock.now() - clock.monotonic()
        self.on_step: list[Callable[[int], None]] = []

    def set(self, alarm: Alarm, instant: int | None) -> None:
        if instant is None:
            self._wheel.cancel(alarm)
            return
        self._wheel.set(alarm, instant)
        if instant < self._wakes_at:
            self.mailbox.wake()

    def next_deadline(self) -> int | None:
        return self._wheel.next_deadline()

    async def run(self, ready: Ready) -> None:
        with self._clock.timer(self.mailbox.wake) as arm:
            ready()
            while True:
                self._notice_step()
                now = self._clock.now()
                for alarm in self._wheel.advance(now):
                    alarm()
                deadline = self._wheel.next_deadline()
                latest = now + _LONGEST_SLEEP
                self._wakes_at = latest if deadline is None else min(deadline, latest)
                sleep = min(self._wakes_at - self._clock.now(), _LONGEST_SLEEP)
                arm(sleep - _RUN_UP if sleep > 3 * _RUN_UP else sleep)
                await self.mailbox.take()

    def _notice_step(self) -> None:
        before, now, after = self._clock.monotonic(), self._clock.now(), self._clock.monotonic()
        if after - before > MILLISECOND:
            return  # The process was held up between the readings.
        step, self._offset = now - before - self._offset, now - before
        if abs(step) >= _SMALLEST_STEP:
            log.warning("clock.stepped", seconds=round(step / SECOND, 3))
            for listener in self.on_step:
                listener(step)
