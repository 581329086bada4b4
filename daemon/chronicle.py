"""Logs what each commit did: one line for each message that ends, unless successes flood."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import structlog

from tidewheel.actors.calls import Call, Ending, cause
from tidewheel.actors.clock import Clock
from tidewheel.actors.store import transaction
from tidewheel.daemon.logs.events import Event, make_event
from tidewheel.daemon.tracing import Tracer, ids, milliseconds

log = structlog.get_logger()

_MOST_A_SECOND = 100


@dataclass
class _Second:
    """One target's successes in the current second."""

    folding: bool
    seen: int = 0
    folded: int = 0


class Chronicle:
    def __init__(self, clock: Clock, tracer: Tracer) -> None:
        self._tracer = tracer
        self._clock = clock
        self._seconds: dict[str, _Second] = {}
        self._tick: asyncio.TimerHandle | None = None

    def heard(self, changes: transaction.Changes) -> None:
        if not changes.eventful:
            self._tracer.heard(changes)
            return
        # A run starts before its messages are sent, and ends after they do.
        self._tell(event for event in changes.events if event.name == "run.started")
        self._tracer.heard(changes)
        for ending in changes.endings:
            calls = self._unfolded(ending.calls) if ending.state == "done" else ending.calls
            for call in calls:
                tell = log.error if ending.state == "failed" else log.info
                tell(f"message.{ending.state}", **self._fields(call, ending))
            if len(calls) < len(ending.calls):
                self._tracer.tell(ending.calls[len(calls) :], partial(self._traced, ending))
        self._tell(event for event in changes.events if event.name != "run.started")

    def _tell(self, events: Iterable[transaction.Event]) -> None:
        for event in events:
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

    def _fields(self, call: Call, ending: Ending) -> dict[str, object]:
        fields = ids(call) | {
            "failure": ending.failure,
            "error": cause(ending.error),
            "by": ending.by,
        }
        if call.started is not None and ending.state == "done":
            fields["late_ms"] = milliseconds(call.started - call.due)
            fields["took_ms"] = milliseconds(self._clock.now() - call.started)
        return fields

    def _traced(self, ending: Ending, call: Call) -> Event:
        return make_event("debug", "message.done", **self._fields(call, ending))
