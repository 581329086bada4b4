"""Work in waves: start some children, wait for all, check each, then size the next wave.

This module knows nothing of what the children do. It reads the event loop's clock.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

import anyio
import msgspec
import structlog

from tidewheel.errors import Conflict, Invalid, describe
from tidewheel.times import MILLISECOND, MINUTE, SECOND, format_duration

Task = TypeVar("Task")
Result = TypeVar("Result")
Value = TypeVar("Value")

# Trying again mends neither a refusal nor databases that contradict each other.
_FATAL = (Invalid, Conflict)
_STEPS_KEPT = 200  # of the first, and as many of the last
_LONGEST_TEXT = 500

log = structlog.get_logger()


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    """Durations are microseconds."""

    workers: int = 1
    wave_timeout: int = 10 * MINUTE
    max_run_time: int | None = None
    attempts: int = 4
    backoff: int = 100 * MILLISECOND


class Turn(msgspec.Struct, frozen=True):
    """What a child is told besides its task."""

    failures: int  # of this task so far: take smaller steps
    wind_down: float  # by `anyio.current_time`: start nothing after this, and return


class Verdict(msgspec.Struct, Generic[Task], frozen=True, kw_only=True):
    """What the databases say that a child did."""

    rows: int = 0
    rest: Task | None = None  # what is still to do, in a later wave
    problem: str = ""  # why there is a rest; this costs the task an attempt
    strained: bool = False  # it waited for locks, so the next wave is smaller


class Work(Protocol[Task, Result]):
    """Raise `Invalid` or `Conflict` to stop the run. Any other error is tried again."""

    async def draw(self, count: int) -> Sequence[Task]:
        """Up to `count` tasks that overlap no earlier one. None means that there are no more."""

    async def prepare(self, tasks: Sequence[Task]) -> None:
        """Make ready for a wave. No child is running."""

    async def run(self, task: Task, turn: Turn) -> Result:
        """Be one child. Cancellation must stop its work before it returns."""

    async def check(self, task: Task, result: Result | None) -> Verdict[Task]:
        """Find out what a child did, once all have ended. A child that failed has no result."""


class Outcome(msgspec.Struct, frozen=True, kw_only=True):
    rows: int
    waves: int
    steps: list[dict[str, Any]]  # flat, and bounded in number
    abandoned: list[str]  # the distinct reasons for which tasks ran out of attempts
    out_of_time: bool
    error: str  # what stopped the run, or made a task fail outright to its last attempt


async def run_waves(work: Work[Task, Result], limits: Limits, *, job: str) -> Outcome:
    """Run `work` until none is left, time is up, or it keeps failing."""
    return await _Supervisor(work, limits, job).run()


@dataclass
class _Child(Generic[Task, Result]):
    task: Task
    failures: int = 0
    result: Result | None = None
    error: Exception | None = None
    timed_out: bool = False
    verdict: Verdict[Task] | None = None
    seconds: float = 0


class _Supervisor(Generic[Task, Result]):
    def __init__(self, work: Work[Task, Result], limits: Limits, job: str) -> None:
        self._work = work
        self._limits = limits
        self._log = log.bind(job=job)
        allowed = float("inf") if limits.max_run_time is None else limits.max_run_time / SECOND
        self._end = anyio.current_time() + allowed
        self._width = limits.workers
        self._returned: deque[_Child[Task, Result]] = deque()
        self._rows = self._waves = self._fruitless = self._step_count = 0
        self._abandoned: list[str] = []
        self._error = ""
        self._first_steps: list[dict[str, Any]] = []
        self._last_steps: deque[dict[str, Any]] = deque(maxlen=_STEPS_KEPT)

    async def run(self) -> Outcome:
        out_of_time = False
        try:
            while children := await self._next_wave():
                if out_of_time := anyio.current_time() >= self._end:
                    break
                await self._wave(children)
        except Exception as cause:
            self._error = describe(cause)[:_LONGEST_TEXT]
            self._log.error("archival.stopped", error=self._error)
        omitted = self._step_count - len(self._first_steps) - len(self._last_steps)
        gap = [{"step": "omitted", "count": omitted}] if omitted else []
        return Outcome(
            rows=self._rows,
            waves=self._waves,
            steps=[*self._first_steps, *gap, *self._last_steps],
            abandoned=self._abandoned,
            out_of_time=out_of_time,
            error=self._error,
        )

    async def _next_wave(self) -> list[_Child[Task, Result]]:
        children = [self._returned.popleft() for _ in range(min(self._width, len(self._returned)))]
        if room := self._width - len(children):
            children += map(_Child, await self._persist(partial(self._work.draw, room)))
        return children

    async def _wave(self, children: list[_Child[Task, Result]]) -> None:
        if failures := max(self._fruitless, *(child.failures for child in children)):
            await self._back_off(failures)
        await self._persist(partial(self._work.prepare, [child.task for child in children]))
        self._waves += 1
        started = anyio.current_time()
        timeout = self._limits.wave_timeout / SECOND
        # Children wind down well before the timeout, which is then left for those that are stuck.
        wind_down = min(started + timeout / 2, self._end)
        deadline = min(started + timeout, self._end + 2)
        async with anyio.create_task_group() as group:
            for child in children:
                group.start_soon(self._run_child, child, Turn(child.failures, wind_down), deadline)
        async with anyio.create_task_group() as group:
            for child in children:
                group.start_soon(self._check_child, child)
        self._conclude(children, anyio.current_time() - started)

    async def _run_child(self, child: _Child[Task, Result], turn: Turn, deadline: float) -> None:
        started = anyio.current_time()
        with anyio.CancelScope(deadline=deadline) as scope:
            try:
                child.result = await self._work.run(child.task, turn)
            except Exception as error:
                child.error = error
        child.timed_out = scope.cancelled_caught
        child.seconds = anyio.current_time() - started

    async def _check_child(self, child: _Child[Task, Result]) -> None:
        try:
            child.verdict = await self._persist(partial(self._work.check, child.task, child.result))
        except Exception as error:
            child.error = error

    def _conclude(self, children: list[_Child[Task, Result]], seconds: float) -> None:
        verdicts = [child.verdict for child in children if child.verdict]
        rows = sum(verdict.rows for verdict in verdicts)
        self._rows += rows
        wave = {"wave": self._waves, "children": len(children), "rows": rows}
        self._record({"step": "wave", **wave, "seconds": round(seconds, 3)})
        self._log.info("archival.wave", **wave, seconds=round(seconds, 3))
        problems = [self._conclude_child(child, at + 1) for at, child in enumerate(children)]

        for child in children:
            if child.error and (child.verdict is None or isinstance(child.error, _FATAL)):
                raise child.error
        failed = [child.error is not None or child.timed_out for child in children]
        self._fruitless = self._fruitless + 1 if all(failed) and not rows else 0
        if self._fruitless >= self._limits.attempts:
            raise Conflict(f"{self._fruitless} waves in a row moved nothing: {problems[0]}")
        if any(failed) or any(verdict.strained for verdict in verdicts):
            self._width = max(1, len(children) // 2)
        else:
            self._width = min(self._limits.workers, self._width + 1)

    def _conclude_child(self, child: _Child[Task, Result], number: int) -> str:
        verdict = child.verdict or Verdict()
        if child.error:
            outcome, problem = "failed", describe(child.error)
        elif child.timed_out:
            outcome = "timed out"
            problem = f"stopped after {format_duration(round(child.seconds * 1000) * MILLISECOND)}"
        elif verdict.rest is None:
            outcome, problem = "done", ""
        else:
            outcome, problem = "incomplete" if verdict.problem else "paused", verdict.problem
        problem = problem[:_LONGEST_TEXT]
        step = {"wave": self._waves, "child": number, "outcome": outcome, "rows": verdict.rows}
        if problem:
            step["problem"] = problem
            self._log.warning("archival.child", **step)
        self._record({"step": "child", **step, "seconds": round(child.seconds, 3)})

        if verdict.rest is not None:
            failures = child.failures + bool(problem)
            if failures < self._limits.attempts:
                self._returned.append(_Child(verdict.rest, failures))
            elif child.error:
                self._error = problem
            elif problem not in self._abandoned and len(self._abandoned) < 5:
                self._abandoned.append(problem)
        return problem

    def _record(self, step: dict[str, Any]) -> None:
        self._step_count += 1
        (self._first_steps if self._step_count <= _STEPS_KEPT else self._last_steps).append(step)

    async def _persist(self, action: Callable[[], Awaitable[Value]]) -> Value:
        """The supervisor's own steps outlast a dropped connection, as the children's tasks do."""
        failures = 0
        while True:
            try:
                with anyio.fail_after(max(self._limits.wave_timeout, MINUTE) / SECOND):
                    return await action()
            except Exception as error:
                failures += 1
                if isinstance(error, _FATAL) or failures >= self._limits.attempts:
                    raise
                self._log.warning("archival.retry", error=describe(error))
            await self._back_off(failures)

    async def _back_off(self, failures: int) -> None:
        pause = self._limits.backoff / SECOND * 3 ** (failures - 1)
        await anyio.sleep(max(0, min(pause, self._end - anyio.current_time())))
