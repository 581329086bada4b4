"""Logs what each commit did: one line for each message that ends, unless successes flood."""

import asyncio
from dataclasses import dataclass

import structlog

from tidewheel.actors.calls import Call, Ending, cause
from tidewheel.actors.clock import Clock
from tidewheel.actors.store.transaction import Changes
from tidewheel.times import MILLISECOND

log = structlog.get_logger()

_MOST_A_SECOND = 100


@dataclass
class _Second:
    """One target's successes in the current second."""

    folding: bool
    seen: int = 0
    folded: int = 0


class Chronicle:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._seconds: dict[str, _Second] = {}
        self._tick: asyncio.TimerHandle | None = None

    def heard(self, changes: Changes) -> None:
        for ending in changes.endings:
            calls = self._unfolded(ending.calls) if ending.state == "done" else ending.calls
            for call in calls:
                self._tell(call, ending)
        for event in changes.events:
            getattr(log, event.level)(event.name, **event.fields)

    def summarise(self) -> None:
        """Close the current second."""
        if self._tick:
            self._tick.cancel()
        ended, self._seconds, self._tick = self._seconds, {}, None
        for target, second in ended.items():
            if second.folded:
                log.info("messages.done", target=target, count=second.folded)
            if second.seen > _MOST_A_SECOND:
                self._second(target).folding = True

    def _second(self, target: str) -> _Second:
        self._tick = self._tick or asyncio.get_running_loop().call_later(1, self.summarise)
        return self._seconds.get(target) or self._seconds.setdefault(target, _Second(False))

    def _unfolded(self, calls: list[Call]) -> list[Call]:
        second = self._second(calls[0].target)
        told = [] if second.folding else calls[: max(0, _MOST_A_SECOND - second.seen)]
        second.seen += len(calls)
        second.folded += len(calls) - len(told)
        return told

    def _tell(self, call: Call, ending: Ending) -> None:
        timing = {}
        if call.started is not None and ending.state == "done":
            timing["late_ms"] = round((call.started - call.due) / MILLISECOND, 1)
            timing["took_ms"] = round((self._clock.now() - call.started) / MILLISECOND, 1)
        (log.error if ending.state == "failed" else log.info)(
            f"message.{ending.state}",
            message=call.id,
            target=call.target,
            job=call.job,
            run=call.run,
            attempt=call.attempt or None,
            failure=ending.failure,
            error=cause(ending.error),
            **timing,
        )
