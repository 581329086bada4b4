"""The planner actor: sees that every zone which is owed a greeting has a message waiting."""

from contextlib import suppress

from tidewheel.actors.greetings.rounds import TARGET
from tidewheel.actors.greetings.settings import Greeting
from tidewheel.actors.jobs.scheduler import Scheduler
from tidewheel.actors.runtime import ErrandActor, Ready
from tidewheel.actors.store import greeting_rounds
from tidewheel.actors.store.actor import Store
from tidewheel.actors.store.transaction import Changes
from tidewheel.actors.timers import Timers
from tidewheel.errors import NotFound, StorageError
from tidewheel.times import HOUR

# Rounds are planned at least a day ahead.
_LOOK_AGAIN = 6 * HOUR


class Planner(ErrandActor):
    name = "greeting planner"

    def __init__(self, store: Store, timers: Timers, scheduler: Scheduler) -> None:
        super().__init__()
        self._store = store
        self._timers = timers
        self._scheduler = scheduler
        self._stale = True
        store.on_events.append(self._heard)
        store.on_mend.append(self.distrust)
        scheduler.on_change.append(self.distrust)
        timers.on_step.append(lambda _: self.distrust())

    def distrust(self) -> None:
        """Look at every greeting again, as something that it depends on has changed."""
        self._stale = True
        self.mailbox.wake()

    async def run_now(self, name: str, who: str, held_too: bool = True) -> int:
        """Greet whoever is waiting in the zones whose time has come. Returns the run."""

        async def run() -> int:
            job = self._scheduler.find(name).job
            if not isinstance(job, Greeting):
                raise NotFound(f"the job {name!r} is not a greeting")
            if held_too:
                await self._store.write(greeting_rounds.ask, name)
            return await self._plan(name, job, who) or 0

        return await self._ask(run)

    async def run(self, ready: Ready) -> None:
        self.distrust()
        ready()
        while True:
            await self._run_errands()
            if self._stale and not self._store.fault:
                self._stale = False
                with suppress(StorageError):  # The store says when it is mended.
                    await self._plan_all()

    async def _plan_all(self) -> None:
        for name, definition in list(self._scheduler.jobs.items()):
            if isinstance(definition.job, Greeting):
                self._timers.set(self.distrust, self._store.clock.now() + _LOOK_AGAIN)
                await self._plan(name, definition.job, None)

    async def _plan(self, name: str, job: Greeting, asker: str | None) -> int | None:
        store = self._store
        survey = await store.read(greeting_rounds.survey, name, job, store.clock.now())
        current = self._scheduler.jobs.get(name)
        if current is None or current.job != job:  # It was reloaded meanwhile.
            survey = greeting_rounds.Survey(None, [])
        return await store.write(greeting_rounds.plan, name, job, survey, asker)

    def _heard(self, changes: Changes) -> None:
        ended = (ending.calls[0].target for ending in changes.endings)
        retried = (e.fields["target"] for e in changes.events if e.name == "message.retrying")
        if TARGET in ended or TARGET in retried:
            self.distrust()
