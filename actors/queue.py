"""The queue actor: records outcomes and claims due messages in one transaction, and runs them."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any

import anyio

from tidewheel.actors.calls import Call, Outcome
from tidewheel.actors.lane import Lane
from tidewheel.actors.runtime import ErrandActor, Ready
from tidewheel.actors.store import claims
from tidewheel.actors.store.actor import Store
from tidewheel.actors.store.claims import Room
from tidewheel.actors.store.transaction import Changes
from tidewheel.actors.targets.kinds import make_runner
from tidewheel.actors.targets.runner import Runner, Runners, Site
from tidewheel.actors.targets.settings import Target
from tidewheel.actors.timers import Timers, ahead_of
from tidewheel.errors import StorageError
from tidewheel.times import SECOND, format_duration
from tidewheel.wire import BUILT_IN, INLINE

_STUCK_AFTER = 10 * SECOND
_LAST_WAIT = 10.0
_MOST_A_TURN = 1000  # so that no transaction is long
_NO_ROOM = Room(0)


class Queue(ErrandActor):
    name = "queue"

    def __init__(self, store: Store, timers: Timers, targets: Mapping[str, Target], site: Site):
        super().__init__()
        self.lanes: dict[str, Lane] = {}
        self._store = store
        self._clock = store.clock
        self._timers = timers
        self._targets = targets
        self._site = site
        self._claiming = False
        self._stale = True
        self._woken: set[Lane] = set()
        self._orphaned = False
        self._outcomes: list[Outcome] = []
        self._interrupts: list[int] = []
        self._expiry: int | None = None
        self._closing: set[asyncio.Task[None]] = set()
        self._quiet = asyncio.Event()
        store.on_commit.append(self._heard)
        store.on_mend.append(self._distrust)
        timers.on_step.append(self._stepped)

    def open(self) -> None:
        self._claiming = True
        self._wake_all()

    async def configure(self, targets: Mapping[str, Target], site: Site, ready: Runners) -> None:
        """Takes the runners out of `ready`, so that their targets need not wait for an import."""

        async def swap() -> None:
            self._targets, self._site = targets, site
            self._install(ready)

        await self._ask(swap)

    async def recover(self, dry_run: bool = False) -> int:
        """Release the claims that have no live attempt, and re-arm the wheel."""
        return await self._ask(partial(self._recover, dry_run))

    async def drain(self) -> None:
        """Stop claiming, and wait until every call in progress has been recorded."""
        self._claiming = False
        self._quiet.clear()
        self.mailbox.wake()
        await self._quiet.wait()

    async def hand_back(self, *, built_in_only: bool = False) -> None:
        """Stop calls in progress. They cost no attempt, and run again at the next start."""

        async def abort() -> None:
            for runner in self._runners():
                if runner.name.startswith(BUILT_IN) or not built_in_only:
                    runner.abort_all()

        self._claiming = False
        await self._ask(abort)

    def target(self, name: str) -> Target | None:
        return self._targets.get(name)

    def problems(self) -> dict[str, str]:
        """By target, why due work is not starting though there is room for it."""
        now, steady = self._clock.now(), self._clock.monotonic()
        found = {}
        for name, lane in self.lanes.items():
            if lane.runner and lane.runner.problem:
                found[name] = lane.runner.problem
            elif self._claiming and lane.next_due is not None and lane.free > 0:
                waited = min(now - lane.next_due, steady - lane.last_start)
                if waited > _STUCK_AFTER and (not lane.pace or lane.pace.allowed(steady)):
                    late = format_duration(waited // SECOND * SECOND)
                    found[name] = f"due messages have not started for {late}"
        return found

    async def run(self, ready: Ready) -> None:
        try:
            self._install({})
            ready()
            while True:
                await self._run_errands()
                if not self._store.fault:
                    with suppress(StorageError):  # The store says when it is mended.
                        await self._turn()
                self._interrupt()
                if not (self._claiming or self._outcomes or self._live()):
                    self._quiet.set()
        finally:
            for runner in self._runners():
                runner.abort_all()
            for lane in self.lanes.values():
                self._retire(lane, lane.replace(None))
            with anyio.move_on_after(_LAST_WAIT, shield=True):
                await asyncio.gather(*map(asyncio.shield, self._closing))

    def _install(self, ready: Runners) -> None:
        # Targets that have left stay known to the store, for the outcomes still to come.
        self._store.targets = {**self._store.targets, **self._targets}
        for name in self.lanes.keys() - self._targets.keys():
            self._retire(self.lanes[name], self.lanes[name].replace(None))
        for name, target in self._targets.items():
            lane = self.lanes.get(name) or self.lanes.setdefault(name, Lane(name, self._wake))
            runner = ready.pop(name, None) or make_runner(name, target, self._site)
            runner.on_outcome, runner.on_room = partial(self._finished, lane), lane.alarm
            self._retire(lane, lane.replace(runner))
            lane.last_start = self._clock.monotonic()
            if not name.startswith(INLINE):  # There may be thousands of those.
                runner.warm()
        self._distrust()

    def _retire(self, lane: Lane, runner: Runner[Any] | None) -> None:
        async def close(runner: Runner[Any]) -> None:
            await runner.close()
            lane.draining.remove(runner)

        if runner:
            task = asyncio.create_task(close(runner))
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)

    async def _turn(self) -> None:
        if self._stale:
            await self._recover(False)
            self._stale, self._orphaned = False, True
        if self._expiry is not None and self._expiry <= self._clock.now():
            self._expiry = None
            self._expect_expiry(await self._store.write(claims.expire_overdue))
        if self._orphaned:
            self._orphaned = False
            await self._store.write(claims.fail_orphans, list(self._targets))
        heard = 0
        while heard < len(self._outcomes):  # While outcomes keep coming, they can share the commit.
            heard = len(self._outcomes)
            await asyncio.sleep(0)
        woken, self._woken = self._woken, set()
        rooms = {lane.name: room for lane in woken if (room := self._room(lane)).count}
        if not rooms and not self._outcomes:
            return
        handed = len(self._outcomes)
        claimed = await self._store.write(claims.take_turn, self._outcomes[:], rooms)
        del self._outcomes[:handed]
        steady = self._clock.monotonic()
        for name, calls in claimed.items():
            lane = self.lanes[name]
            if calls and lane.runner:
                lane.last_start = steady
                if lane.pace:
                    lane.pace.take(len(calls), steady)
                if rooms[name].ahead:
                    self._start_when_due(lane.runner, calls)
                else:
                    lane.runner.start(calls)

    def _room(self, lane: Lane) -> Room:
        """What to claim. If nothing, something is sure to wake the lane when that changes."""
        if not self._claiming or lane.runner is None or lane.next_due is None:
            return _NO_ROOM
        now, count, ahead = self._clock.now(), lane.free, 0
        if lane.next_due > now:
            count, ahead = lane.spare, self._clock.lead
            self._timers.set(lane.alarm, ahead_of(lane.next_due, ahead, now))
            if lane.next_due > now + ahead:
                return _NO_ROOM
        elif lane.pace:
            steady = self._clock.monotonic()
            if wait := lane.pace.wait(steady):
                self._timers.set(lane.alarm, now + wait)
                return _NO_ROOM
            count = min(count, lane.pace.allowed(steady))
        return Room(lane.runner.room(min(count, _MOST_A_TURN)), ahead) if count > 0 else _NO_ROOM

    def _start_when_due(self, runner: Runner[Any], calls: list[Call]) -> None:
        runner.reserve(calls)
        for due, alike in groupby(calls, attrgetter("due")):
            self._timers.set(partial(runner.release, list(alike)), due)
        self._put_back_distant(runner)

    def _put_back_distant(self, runner: Runner[Any]) -> None:
        """After a step back, a reserved call would hold its place until its time came again."""
        horizon = self._clock.now() + self._clock.lead
        for call in [call for call in runner.reserved.values() if call.due > horizon]:
            runner.abort(call.id, "step")

    def _stepped(self, _: int) -> None:
        for runner in self._runners():
            self._put_back_distant(runner)
        self._wake_all()

    async def _recover(self, dry_run: bool) -> int:
        live = self._live() + [call.id for outcome in self._outcomes for call in outcome.calls]
        known = {name: lane.next_due for name, lane in self.lanes.items()}
        lost = await self._store.write(claims.recover, live, known, dry_run)
        self._wake_all()
        return lost

    def _heard(self, changes: Changes) -> None:
        for name, exact in changes.next_due.items():
            self._expect(self.lanes[name], exact)
        for name, due in changes.sooner.items():
            lane = self.lanes.get(name)
            if name not in self._targets:
                self._orphaned = True
                self.mailbox.wake()
            if lane and (lane.next_due is None or due < lane.next_due):
                self._expect(lane, due)
        self._expect_expiry(changes.expiry)
        if changes.interrupts:
            self._interrupts += changes.interrupts
            self.mailbox.wake()

    def _expect(self, lane: Lane, due: int | None) -> None:
        if lane.next_due is None:  # Time spent idle or paused is not time spent stuck.
            lane.last_start = self._clock.monotonic()
        lane.next_due = due
        if due is None:
            self._timers.set(lane.alarm, None)
        elif due - self._clock.lead <= self._clock.now():
            self._wake(lane)
        else:
            self._timers.set(lane.alarm, due - self._clock.lead)

    def _expect_expiry(self, expiry: int | None) -> None:
        if expiry is not None and (self._expiry is None or expiry < self._expiry):
            self._expiry = expiry
            self._timers.set(self.mailbox.wake, expiry)

    def _interrupt(self) -> None:
        # After the turn, since a message may be interrupted in the commit that claims it.
        while self._interrupts:
            message = self._interrupts.pop()
            for runner in self._runners():
                runner.abort(message, "interrupt")

    def _finished(self, lane: Lane, outcome: Outcome) -> None:
        self._outcomes.append(outcome)
        self._wake(lane)

    def _wake(self, lane: Lane) -> None:
        self._woken.add(lane)
        self.mailbox.wake()

    def _wake_all(self) -> None:
        self._woken.update(lane for lane in self.lanes.values() if lane.next_due is not None)
        self._timers.set(self.mailbox.wake, self._expiry)
        self.mailbox.wake()

    def _distrust(self) -> None:
        self._stale = True
        self.mailbox.wake()

    def _runners(self) -> Iterator[Runner[Any]]:
        for lane in self.lanes.values():
            yield from lane.runners

    def _live(self) -> list[int]:
        return [message for runner in self._runners() for message in runner.running]
