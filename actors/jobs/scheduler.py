"""The scheduler actor: keeps an alarm for each job's next slot, and fires those that ring."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any
from zoneinfo import ZoneInfo

import anyio

from tidewheel.actors.jobs.definition import Definition
from tidewheel.actors.jobs.types import check_targets, read_job
from tidewheel.actors.reading import Reader, keys_of
from tidewheel.actors.runtime import ErrandActor, Ready
from tidewheel.actors.store import jobs, slots
from tidewheel.actors.store.actor import Store
from tidewheel.actors.targets.kinds import kinds_in
from tidewheel.actors.timers import Alarm, Timers, ahead_of
from tidewheel.errors import Conflict, Invalid, NotFound, StorageError, unknown

_JOBS_A_TRANSACTION = 100


@dataclass(frozen=True)
class Roster:
    """The jobs that the config gives, and what others are checked against."""

    jobs: Mapping[str, Definition]
    targets: Collection[str]
    zone: ZoneInfo
    author: str


class Scheduler(ErrandActor):
    name = "scheduler"

    def __init__(self, store: Store, timers: Timers, roster: Roster) -> None:
        super().__init__()
        self.jobs: dict[str, Definition] = {}
        self.firing = True
        self.on_change: list[Callable[[], None]] = []
        self._store = store
        self._timers = timers
        self._roster = roster
        self._alarms: dict[str, Alarm] = {}
        self._rung: dict[str, None] = {}
        self._stale = True
        self._awake_since = store.clock.now()
        # A run is stored a lead ahead of its claim, and that a lead ahead of its start.
        self._lead = 2 * store.clock.lead
        store.on_mend.append(self.distrust)
        timers.on_step.append(self._stepped)

    def find(self, name: str) -> Definition:
        if name not in self.jobs:
            raise NotFound(unknown("job", name, self.jobs))
        return self.jobs[name]

    def check(self, roster: Roster) -> None:
        """Refuse a config that would overwrite, or strand, a job that was added over the socket."""
        for name, definition in self.jobs.items():
            if definition.source == "socket":
                if name in roster.jobs:
                    raise Invalid(
                        f"jobs.{name}: `job add` made a job of that name; remove it first"
                    )
                try:
                    check_targets(definition, roster.targets)
                except Invalid as error:
                    raise Invalid(f"{error}; edit or remove that job first") from None

    def distrust(self) -> None:
        """Work everything out again from the store."""
        self._stale = True
        self.mailbox.wake()

    async def configure(self, roster: Roster) -> None:
        async def swap() -> None:
            self._roster, self._stale = roster, True
            with suppress(StorageError):
                await self._rebuild()

        await self._ask(swap)

    async def add(self, name: str, settings: dict[str, Any], who: str) -> None:
        await self._ask(partial(self._add, name, settings, who))

    async def edit(self, name: str, changes: dict[str, Any], who: str) -> None:
        await self._ask(partial(self._edit, name, changes, who))

    async def remove(self, name: str, who: str) -> None:
        await self._ask(partial(self._remove, name, who))

    async def switch(self, name: str, on: bool, who: str) -> None:
        async def switch() -> None:
            self._arm(await self._store.write(jobs.switch, self.find(name), on, who))
            self._changed()

        await self._ask(switch)

    async def run(self, ready: Ready) -> None:
        self._stale = True
        while True:
            if not self._store.fault:
                with suppress(StorageError):  # The store says when it is mended.
                    await self._turn()
            ready()
            await self._run_errands()

    async def _turn(self) -> None:
        if self._stale:
            await self._rebuild()
        if self._rung and self.firing:
            names = list(islice(self._rung, _JOBS_A_TRANSACTION))
            for name in names:
                del self._rung[name]
            due = [self.jobs[name] for name in names if name in self.jobs]
            self._arm(await self._store.write(slots.fire, due, self._awake_since, self._lead))
            if self._rung:
                self.mailbox.wake()

    async def _rebuild(self) -> None:
        roster = self._roster
        added = await self._store.read(jobs.added)
        defined = await anyio.to_thread.run_sync(_read_added, added, roster.zone)
        self.jobs = defined | dict(roster.jobs)
        self._stale = False
        try:
            self._arm(dict.fromkeys(self._alarms.keys() - self.jobs.keys()))
            await self._store.write(jobs.keep_only, set(self.jobs), roster.author)
            remaining = iter(self.jobs.values())
            while some := list(islice(remaining, _JOBS_A_TRANSACTION)):
                self._arm(await self._store.write(jobs.define, some, roster.author))
        except StorageError:
            self._stale = True
            raise
        self._changed()

    async def _add(self, name: str, settings: dict[str, Any], who: str) -> None:
        definition = self._read(name, settings)
        if name not in self.jobs:
            await self._define(definition, who)
        elif self.jobs[name].job != definition.job:
            raise Conflict(f"a job named {name!r} exists with other settings; use `job edit`")

    async def _edit(self, name: str, changes: dict[str, Any], who: str) -> None:
        old = self._own(name)
        settings, keys = dict(old.written), {"type", *keys_of(type(old.job))}
        for key in changes.keys() - keys:
            if changes[key] is None:
                raise Invalid(f"jobs.{name}: {unknown('key', key, keys)}")
        if changes.get("every") is not None or changes.get("cron") is not None:
            settings.update(every=None, cron=None)
        definition = self._read(name, settings | changes)
        if "enabled" in changes:
            await self._store.write(jobs.forget_override, name)
        await self._define(definition, who)

    async def _remove(self, name: str, who: str) -> None:
        self._own(name)
        await self._store.write(jobs.remove, name, who)
        del self.jobs[name]
        self._arm({name: None})

    def _read(self, name: str, settings: dict[str, Any]) -> Definition:
        given = {key: value for key, value in settings.items() if value is not None}
        for key in kinds_in(given):
            raise Invalid(f"a job's {key} can only come from the config file; name targets instead")
        definition = read_job(Reader(), name, given, "socket", self._roster.zone)
        check_targets(definition, self._roster.targets)
        return definition

    async def _define(self, definition: Definition, who: str) -> None:
        next_runs = await self._store.write(jobs.define, [definition], who)
        self.jobs[definition.name] = definition
        self._arm(next_runs)

    def _own(self, name: str) -> Definition:
        definition = self.find(name)
        if definition.source == "file":
            raise Conflict(f"the job {name!r} is in the config file; change it there and reload")
        if definition.source == "standard":
            raise Conflict(f"{name!r} is a standard job, which can only be disabled or enabled")
        return definition

    def _arm(self, next_runs: Mapping[str, int | None]) -> None:
        now = self._store.clock.now()
        for name, instant in next_runs.items():
            alarm = self._alarms.pop(name, None) or partial(self._ring, name)
            self._timers.set(alarm, instant and ahead_of(instant, self._lead, now))
            if instant is not None:
                self._alarms[name] = alarm

    def _ring(self, name: str) -> None:
        self._rung[name] = None
        self.mailbox.wake()

    def _stepped(self, step: int) -> None:
        if step < 0:
            self._awake_since += step
            self.distrust()

    def _changed(self) -> None:
        for listener in self.on_change:
            listener()


def _read_added(added: dict[str, dict[str, Any]], zone: ZoneInfo) -> dict[str, Definition]:
    """There may be thousands, so this runs off the event loop."""
    return {name: read_job(Reader(), name, table, "socket", zone) for name, table in added.items()}
