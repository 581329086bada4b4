"""The whole daemon: its actors, in the order that they start."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

import anyio
import structlog

from tidewheel.actors.calls import Call, Outcome
from tidewheel.actors.clock import Clock
from tidewheel.actors.greetings import pool
from tidewheel.actors.greetings.planner import Planner
from tidewheel.actors.greetings.rounds import TARGET as GREETING
from tidewheel.actors.greetings.settings import Greeting
from tidewheel.actors.guardian import KILL_AFTER, Guardian
from tidewheel.actors.jobs import work
from tidewheel.actors.jobs.scheduler import Roster, Scheduler
from tidewheel.actors.mail.post_office import PostOffice
from tidewheel.actors.queue import Queue
from tidewheel.actors.store.actor import Store
from tidewheel.actors.store.database import FILE_NAME
from tidewheel.actors.store.transaction import Changes
from tidewheel.actors.supervisor import Supervisor
from tidewheel.actors.targets.runner import Site
from tidewheel.actors.targets.settings import Target
from tidewheel.actors.timers import Timers
from tidewheel.daemon import commands, premises, prints, systemd
from tidewheel.daemon.config import Config, load
from tidewheel.daemon.control import Control, user_name
from tidewheel.daemon.proving import proved
from tidewheel.daemon.settings import NEED_A_RESTART
from tidewheel.daemon.telemetry import Telemetry
from tidewheel.daemon.waiting import Waiters
from tidewheel.errors import Invalid, NotFound, Stopping, describe, unknown
from tidewheel.times import SECOND
from tidewheel.wire import Progress

log = structlog.get_logger()

_LAST_CALLS = 2 * KILL_AFTER + 1


class Daemon:
    def __init__(self, config: Config, clock: Clock, listener: socket.socket) -> None:
        self.config = config
        self.clock = clock
        self.started = clock.now()
        self.stopping = False
        self.message_waiters = Waiters()
        self.run_waiters = Waiters()
        self.progress: dict[int, Progress] = {}
        self.post_office = PostOffice(config.mail) if config.mail else None
        self.rehearsing = asyncio.Lock()  # Each rehearsal clears away the last.
        self._reloading = anyio.Lock()

        state, author = config.daemon.state_dir, user_name(config.path.stat().st_uid)
        self.guardian = Guardian(state / "guardian.lock")
        self.store = Store(state / FILE_NAME, clock)
        self.timers = Timers(clock)
        self.pool = pool.Pool(self.store, self.supplies, self.progress)
        site = self._site(config, self.post_office)
        self.queue = Queue(self.store, self.timers, _targets(config), site)
        self.scheduler = Scheduler(self.store, self.timers, _roster(config, author))
        self.planner = Planner(self.store, self.timers, self.scheduler)
        self.control = Control(listener, partial(commands.dispatch, self))
        self.supervisor = Supervisor(
            [
                self.guardian,
                self.store,
                self.timers,
                self.queue,
                self.scheduler,
                self.planner,
                *self.pool.actors,
                self.control,
            ]
        )
        self.store.on_events.append(self._release_waiters)
        self.telemetry = Telemetry(self)

    async def reload(self, who: str) -> None:
        """Apply the config file as it now is, or raise and keep the old one."""
        async with self._reloading:
            self._check_running()
            systemd.notify("RELOADING=1", f"MONOTONIC_USEC={self.clock.monotonic()}")
            try:
                await self._apply(await self._read_again(), who)
            except Exception as error:
                log.error("config.refused", by=who, error=describe(error))
                raise
            finally:
                if not self.stopping:
                    systemd.notify("READY=1")
            config = self.config
            log.info("config.reloaded", by=who, targets=len(config.targets), jobs=len(config.jobs))

    async def drain(self) -> None:
        """Start nothing more, and give what is running the grace period to end."""
        self.stopping, self.scheduler.firing = True, False
        with anyio.move_on_after(self.config.daemon.shutdown_grace / SECOND):
            # The daemon's own work resumes where it left off, so it need not be waited for.
            await self.queue.hand_back(built_in_only=True)
            await self.queue.drain()

    async def hand_back(self) -> None:
        with anyio.move_on_after(_LAST_CALLS):
            await self.queue.hand_back()
            await self.queue.drain()

    def close_post_office(self) -> None:
        if self.post_office:
            self.post_office.close()

    def supplies(self, name: str) -> pool.Supplies:
        job = self.config.jobs[name].job if name in self.config.letters else None
        if not isinstance(job, Greeting) or self.post_office is None:
            raise NotFound(unknown("greeting", name, self.config.letters))
        return pool.Supplies(job, self.config.letters[name], self.post_office)

    async def _read_again(self) -> Config:
        config = await anyio.to_thread.run_sync(load, self.config.path)
        for key in NEED_A_RESTART:
            if getattr(config.daemon, key) != getattr(self.config.daemon, key):
                raise Invalid(f"{config.path}: daemon.{key} changed, which needs a restart")
        # A variable that the file no longer names still holds its secret.
        return replace(
            config, secret_variables=config.secret_variables | self.config.secret_variables
        )

    async def _apply(self, config: Config, who: str) -> None:
        office = self.post_office
        if config.mail != self.config.mail:
            office = PostOffice(config.mail) if config.mail else None
        site, roster = self._site(config, office), _roster(config, who)
        warm = {
            name for name, lane in self.queue.lanes.items() if lane.runner and lane.runner.is_warm
        }
        async with proved(config, site, keep=warm | config.targets.keys()) as runners:
            self._check_running()
            self.scheduler.check(roster)
            await self.queue.configure(_targets(config), site, runners)
            if office is not self.post_office:
                self.close_post_office()
            self.config, self.post_office = config, office
            await self.scheduler.configure(roster)

    def _check_running(self) -> None:
        if self.stopping:
            raise Stopping("the daemon is stopping")

    def _site(self, config: Config, office: PostOffice | None) -> Site:
        return Site(
            config.path.parent,
            config.environment(),
            self.guardian,
            identity=lambda: self.store.identity,
            built_ins={GREETING: self.pool.greet} | dict.fromkeys(work.TARGETS, self._work),
            post_office=office,
            prints=prints.destination(),
        )

    async def _work(self, call: Call) -> Outcome:
        run = call.run or 0
        context = work.Work(
            name=call.job or "",
            dry_run=call.payload is not None,
            folder=self.config.path.parent,
            store=self.store,
            queue=self.queue,
            scheduler=self.scheduler,
            on_progress=partial(self.progress.__setitem__, run),
        )
        return await work.perform(call, context)

    def _release_waiters(self, changes: Changes) -> None:
        if self.message_waiters:
            self.message_waiters.ended(c.id for ending in changes.endings for c in ending.calls)
        self.run_waiters.ended(changes.runs_ended)
        for run in changes.runs_ended:
            self.progress.pop(run, None)


@asynccontextmanager
async def running(config: Config, clock: Clock) -> AsyncIterator[Daemon]:
    """A daemon that is serving. On the way out, it hands back whatever is still running."""
    with premises.occupy(config.daemon) as listener:
        daemon = Daemon(config, clock, listener)
        async with daemon.supervisor.running():
            daemon.queue.open()
            yield daemon
            await daemon.hand_back()
        daemon.close_post_office()
        daemon.telemetry.close()


def _targets(config: Config) -> dict[str, Target]:
    return config.targets | config.inline | work.TARGETS | {GREETING: pool.LIMITS}


def _roster(config: Config, author: str) -> Roster:
    return Roster(config.jobs, config.targets, config.daemon.timezone, author)
