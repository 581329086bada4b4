"""Targets that call a Python function, in a pool of worker processes.

Calls to an `async def` share one worker. Any other call has a worker to itself, as does an async
one that was in a shared worker when that died or hung: only then is it clear whose fault it is.
"""

import asyncio
from collections import deque
from contextlib import suppress

import structlog

from tidewheel.actors.calls import Call, Outcome
from tidewheel.actors.guardian import KILL_AFTER, Exit
from tidewheel.actors.targets.runner import Runner, Site
from tidewheel.actors.targets.settings import PythonTarget
from tidewheel.actors.targets.worker_link import Worker
from tidewheel.errors import Invalid

log = structlog.get_logger()

_BOOTING_AT_ONCE = 4
_MOST_ALONE = 16
_RETIRE_AFTER = 60.0
_LONGEST_REST = 30.0
# A worker that takes longer than this to answer a cancel had its event loop blocked.
_BLOCKED = 0.25


class PythonRunner(Runner[PythonTarget]):
    def __init__(self, name: str, target: PythonTarget, site: Site) -> None:
        super().__init__(name, target, site)
        self._is_async: bool | None = None
        self._workers: dict[Worker, asyncio.Task[None]] = {}
        self._booting = 0
        self._shared: Worker | None = None
        self._idle: list[Worker] = []
        self._waiting: deque[Call] = deque()
        self._suspects: set[int] = set()
        self._cancelled_in_company: dict[int, float] = {}
        self._rest = 0.0
        self._kept_warm = False
        self._closed = asyncio.Event()
        self._thinning: asyncio.TimerHandle | None = None

    def warm(self) -> None:
        self._kept_warm = True
        if not self._workers:
            self._boot(1)

    @property
    def is_warm(self) -> bool:
        return bool(self._workers)

    def room(self, free: int) -> int:
        if self._shared and self._shared.usable:
            return free
        if self._is_async is False and len(self._idle) > len(self.reserved):
            return min(free, len(self._idle) - len(self.reserved))
        self._boot(min(free, max(1, len(self.running))) if self._is_async is False else 1)
        return 0

    async def prove(self) -> None:
        worker = Worker(self.target, self.site, self._report)
        try:
            self._is_async = await worker.boot()
        except Invalid as error:
            raise Invalid(self._unloadable(error)) from None
        except BaseException:
            worker.retire()
            raise
        self._workers[worker] = self._loop.create_task(self._employ(worker))

    async def close(self) -> None:
        await super().close()
        self._closed.set()
        for worker in self._workers:
            worker.retire()
        if self._workers:
            await asyncio.wait(self._workers.values())
        if self._thinning:
            self._thinning.cancel()

    def _launch(self, calls: list[Call]) -> None:
        if self._shared and self._shared.usable:
            if self._suspects:
                self._waiting.extend(call for call in calls if call.id in self._suspects)
                calls = [call for call in calls if call.id not in self._suspects]
            self._time(calls)
            self._shared.run(calls)
        else:
            self._waiting.extend(calls)
            if len(calls) > 1 and len(calls) == len(self._idle):
                self._boot(1)  # Quick calls are back before the next claim, so none seems lacking.
        self._hand_out()

    def _hand_out(self) -> None:
        while self._waiting and self._idle:
            if (worker := self._idle.pop()).usable:
                call = self._waiting.popleft()
                self._time([call])
                worker.run([call])
        self._boot(len(self._waiting))

    def _stop(self, message: int) -> None:
        worker = next((worker for worker in self._workers if message in worker.calls), None)
        if worker is None:
            self._waiting.remove(self.running[message])
            self._finish(Outcome([self.running[message]], "retry"))
        elif self._is_async:
            if len(worker.calls) > 1 and self._aborted[message] == "timeout":
                self._cancelled_in_company[message] = self._loop.time()
            worker.cancel(message)
            self._loop.call_later(KILL_AFTER, _kill_if_still_in, worker, worker.calls[message])
        else:
            worker.child.stop()

    def _report(self, worker: Worker, outcome: Outcome) -> None:
        if self._suspects or self._cancelled_in_company:
            outcome = self._judged(outcome)
        self._finish(outcome)
        if worker is not self._shared and worker.usable:
            self._free(worker)

    def _judged(self, outcome: Outcome) -> Outcome:
        for call in outcome.calls:
            if call.id not in self._aborted:
                self._suspects.discard(call.id)
            asked = self._cancelled_in_company.pop(call.id, None)
            if asked and outcome.verdict != "done" and self._loop.time() - asked > _BLOCKED:
                self._suspects.add(call.id)
                return Outcome([call], "lost", error="interrupted: its shared worker was blocked")
        return outcome

    def _free(self, worker: Worker) -> None:
        worker.idle_since = self._loop.time()
        self._idle.append(worker)
        self._thinning = self._thinning or self._loop.call_later(_RETIRE_AFTER, self._thin)
        if self._waiting:
            self._hand_out()

    def _thin(self) -> None:
        self._thinning = None
        keep = 1 if self._kept_warm and not self._is_async else 0
        cutoff = self._loop.time() - _RETIRE_AFTER / 2
        while len(self._idle) > keep and self._idle[0].idle_since < cutoff:
            self._idle.pop(0).retire()
        if len(self._idle) > keep:
            self._thinning = self._loop.call_later(_RETIRE_AFTER, self._thin)

    def _boot(self, wanted: int) -> None:
        most = self.target.concurrency
        if self._is_async:
            most = 1 + min(most, _MOST_ALONE)
        wanted = min(wanted, 1 if self.problem else _BOOTING_AT_ONCE)
        while self._booting < wanted and len(self._workers) < most and not self._closed.is_set():
            worker = Worker(self.target, self.site, self._report)
            self._booting += 1
            self._workers[worker] = self._loop.create_task(self._tend(worker))

    async def _tend(self, worker: Worker) -> None:
        """A worker's whole life."""
        try:
            self._is_async = await worker.boot()
        except Invalid as error:
            await self._rest_after(error)
            self._booting -= 1
            self._forget(worker)
        else:
            self._booting -= 1
            await self._employ(worker)

    async def _employ(self, worker: Worker) -> None:
        self.problem, self._rest = None, 0
        if self._is_async and not (self._shared and self._shared.usable):
            self._shared = worker
            self._hand_out()
        else:
            self._free(worker)
        self.on_room()
        self._mourn(worker, await worker.ended())
        self._forget(worker)

    def _forget(self, worker: Worker) -> None:
        del self._workers[worker]
        self._hand_out()
        if self._kept_warm and self.problem:
            self.warm()
        self.on_room()

    async def _rest_after(self, error: Invalid) -> None:
        """Nothing is claimed meanwhile, so a broken deploy uses up no attempts."""
        if self._closed.is_set():
            return
        self.problem = self._unloadable(error)
        log.error("target.broken", target=self.name, error=self.problem)
        while self._waiting:
            self._finish(Outcome([self._waiting.popleft()], "lost", error=self.problem))
        self._rest = min(self._rest * 2 or 1, _LONGEST_REST)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._closed.wait(), self._rest)

    def _mourn(self, worker: Worker, exit: Exit) -> None:
        if worker is self._shared:
            self._shared = None
        if worker in self._idle:
            self._idle.remove(worker)
        calls, worker.calls = list(worker.calls.values()), {}
        if calls or not worker.retired:
            log.warning("worker.died", target=self.name, error=str(exit), messages=len(calls))
        for call in calls:
            blameless = exit.lost or len(calls) > 1
            self._cancelled_in_company.pop(call.id, None)
            if self._is_async:
                self._suspects.add(call.id)
            self._finish(
                Outcome(
                    [call], "lost" if blameless else "crashed", error=f"its worker died: {exit}"
                )
            )

    def _unloadable(self, error: Invalid) -> str:
        return f'python = "{self.target.python}" cannot be loaded: {error}'


def _kill_if_still_in(worker: Worker, call: Call) -> None:
    if worker.calls.get(call.id) is call:
        worker.child.kill()
