"""The greeting pool: time zones are partitioned over actors, which send their zones' mail."""

import asyncio
import zlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import anyio
import msgspec

from tidewheel.actors.calls import Call, Outcome
from tidewheel.actors.greetings.settings import Greeting
from tidewheel.actors.mail.post_office import PostOffice
from tidewheel.actors.runtime import Actor, Ready, settle
from tidewheel.actors.store import greeting_rounds
from tidewheel.actors.store.actor import Store
from tidewheel.actors.targets.settings import Target
from tidewheel.errors import Stopping, first_of
from tidewheel.wire import Progress

if TYPE_CHECKING:
    from tidewheel.actors.greetings.letter import Letter

# Every zone may be under way at once, and comes back until its day ends.
LIMITS = Target(concurrency=1000, attempts=10_000)
_ACTORS = 4


@dataclass(frozen=True)
class Supplies:
    job: Greeting
    letter: "Letter"
    post_office: PostOffice


@dataclass
class _Assignment:
    call: Call
    zone: str
    answer: asyncio.Future[Outcome]
    stopped: bool = False
    stop: Callable[[], None] = field(default=lambda: None)


class Pool:
    def __init__(
        self, store: Store, supplies: Callable[[str], Supplies], progress: dict[int, Progress]
    ) -> None:
        self.actors = [_Partition(n, store, supplies, progress) for n in range(1, _ACTORS + 1)]

    async def greet(self, call: Call) -> Outcome:
        """Hand a zone's message to the actor that owns the zone."""
        zone = msgspec.json.decode(call.headers or "")["zone"]
        assignment = _Assignment(call, zone, asyncio.get_running_loop().create_future())
        self.actors[zlib.crc32(zone.encode()) % _ACTORS].mailbox.put(assignment)
        try:
            return await asyncio.shield(assignment.answer)
        except asyncio.CancelledError:
            assignment.stopped = True
            assignment.stop()
            return await assignment.answer


class _Partition(Actor[_Assignment]):
    def __init__(
        self,
        number: int,
        store: Store,
        supplies: Callable[[str], Supplies],
        progress: dict[int, Progress],
    ) -> None:
        super().__init__()
        self.name = f"greeting pool {number}"
        self._store = store
        self._supplies = supplies
        self._progress = progress
        # A round's new message waits for one that was withdrawn to finish its last mail.
        self._turns: dict[tuple[str | None, str], asyncio.Lock] = defaultdict(asyncio.Lock)

    async def run(self, ready: Ready) -> None:
        async with anyio.create_task_group() as group:
            ready()
            while True:
                for assignment in await self.mailbox.take():
                    group.start_soon(self._work, assignment)

    async def _work(self, assignment: _Assignment) -> None:
        try:
            async with self._turns[assignment.call.job, assignment.zone]:
                settle(assignment.answer, await self._mail(assignment))
        except Exception as error:
            settle(assignment.answer, first_of(error))
        finally:
            settle(assignment.answer, Stopping("the greeting pool stopped"))

    async def _mail(self, assignment: _Assignment) -> Outcome:
        from tidewheel.actors.greetings.mailing import Mailing

        call = assignment.call
        name, run = call.job or "", call.run or 0
        supplies = self._supplies(name)
        sheet = await self._store.write(greeting_rounds.open_round, call, supplies.job.list)
        if sheet is None:
            return Outcome([call], "refused", error="its zone has been withdrawn or has ended")

        def advance(done: int, found: int) -> None:
            so_far = self._progress.get(run) or Progress(0, 0)
            self._progress[run] = Progress(so_far.done + done, (so_far.total or 0) + found)

        mailing = Mailing(
            self._store, lambda: self._supplies(name).post_office, supplies.letter, sheet, advance
        )
        assignment.stop = mailing.stop
        if assignment.stopped:
            mailing.stop()
        return await mailing.run(call)
