"""One target's place in the queue: its runners, its limits and its next due time."""

from collections.abc import Callable
from typing import Any

from tidewheel.actors.pace import Pace
from tidewheel.actors.targets.runner import Runner


class Lane:
    def __init__(self, name: str, wake: Callable[["Lane"], None]) -> None:
        self.name = name
        self.alarm = lambda: wake(self)
        self.runner: Runner[Any] | None = None
        # Runners of earlier configs, whose calls still count against the concurrency.
        self.draining: list[Runner[Any]] = []
        self.pace: Pace | None = None
        self.next_due: int | None = None
        self.last_start = 0

    @property
    def runners(self) -> list[Runner[Any]]:
        return [*self.draining, self.runner] if self.runner else self.draining

    @property
    def free(self) -> int:
        if self.runner is None:
            return 0
        limit: int = self.runner.target.concurrency
        return limit - sum(len(runner.running) for runner in self.runners)

    @property
    def spare(self) -> int:
        """Room for messages that are not quite due. Half is kept for any that are sent meanwhile.

        There is none where an early claim could cost something: a place under the rate limit, or,
        in a crash, the only attempt.
        """
        if self.runner is None or self.pace or not self.runner.target.rerun:
            return 0
        limit: int = self.runner.target.concurrency
        return self.free - (limit + 1) // 2

    def replace(self, runner: Runner[Any] | None) -> Runner[Any] | None:
        """Put another runner in charge, and return the one that must now drain."""
        old, self.runner = self.runner, runner
        rate = runner and runner.target.rate
        if old is None or old.target.rate != rate:
            self.pace = Pace(rate) if rate else None
        if old:
            self.draining.append(old)
        return old
