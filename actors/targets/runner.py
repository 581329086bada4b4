"""What all runners share: the calls in progress, their timeouts, and stopping them."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import msgspec
import structlog

from tidewheel.actors.calls import STOPPED, Call, Outcome
from tidewheel.actors.guardian import Guardian
from tidewheel.actors.mail.post_office import PostOffice
from tidewheel.actors.targets.settings import ProcessTarget, Target
from tidewheel.errors import TidewheelError, describe
from tidewheel.times import SECOND, format_duration
from tidewheel.wire import MAX_PAYLOAD

log = structlog.get_logger()

T = TypeVar("T", bound=Target)
Abort = Literal["timeout", "interrupt", "shutdown", "step"]
BuiltIn = Callable[[Call], Awaitable[Outcome]]

OUTPUT_TAIL = 16 << 10


@dataclass(frozen=True)
class Site:
    """What runners need of the daemon around them."""

    folder: Path
    environment: Mapping[str, str]
    guardian: Guardian
    identity: Callable[[], str] = str
    built_ins: Mapping[str, BuiltIn] = field(default_factory=dict)
    post_office: PostOffice | None = None
    prints: int = 2  # the descriptor that takes what handlers print

    def environment_of(self, target: ProcessTarget) -> dict[str, str]:
        return {**self.environment, **target.env}


class Runner(ABC, Generic[T]):
    """Makes the calls of one target, as it was configured at one time."""

    def __init__(self, name: str, target: T, site: Site) -> None:
        self.name = name
        self.target = target
        self.site = site
        self.running: dict[int, Call] = {}
        self.problem: str | None = None
        self.on_outcome: Callable[[Outcome], None] = lambda _: None
        self.on_room: Callable[[], None] = lambda: None
        self._loop = asyncio.get_running_loop()
        self.reserved: dict[int, Call] = {}
        self._aborted: dict[int, Abort] = {}
        self._deadlines: dict[int, float] = {}
        self._watch: asyncio.TimerHandle | None = None
        self._emptied = asyncio.Event()

    def warm(self) -> None:
        """Get ready for calls to come."""

    @property
    def is_warm(self) -> bool:
        """Whether replacing it would make its next call wait."""
        return False

    def room(self, free: int) -> int:
        """How many calls could start now, of `free`. If none, `on_room` follows when some can."""
        return free

    async def prove(self) -> None:
        """Raise `Invalid` if it is plain already that no call could work. `close` must follow."""

    def start(self, calls: list[Call]) -> None:
        self.running.update({call.id: call for call in calls})
        self._launch(calls)

    def reserve(self, calls: list[Call]) -> None:
        """Keep room for calls that are not quite due. They count as running from now on."""
        for call in calls:
            self.running[call.id] = self.reserved[call.id] = call

    def release(self, calls: list[Call]) -> None:
        """Start those reserved calls that have not been aborted meanwhile."""
        if kept := [self.reserved.pop(c.id) for c in calls if self.reserved.get(c.id) is c]:
            self._launch(kept)

    def abort(self, message: int, why: Abort) -> None:
        if message in self.running and message not in self._aborted:
            self._aborted[message] = why
            if call := self.reserved.pop(message, None):
                self._finish(Outcome([call], "retry"))
            else:
                self._stop(message)

    def abort_all(self) -> None:
        for message in list(self.running):
            self.abort(message, "shutdown")

    async def close(self) -> None:
        """Wait for the calls in progress, then let go of everything."""
        while self.running:
            self._emptied.clear()
            await self._emptied.wait()
        if self._watch:
            self._watch.cancel()

    @abstractmethod
    def _launch(self, calls: list[Call]) -> None: ...

    @abstractmethod
    def _stop(self, message: int) -> None:
        """Bring the call to an end soon. It still reports through `_finish`."""

    def _time(self, calls: list[Call]) -> None:
        """Start the timeout of calls that have now really begun."""
        if self.target.timeout:
            deadline = self._loop.time() + self.target.timeout / SECOND
            self._deadlines.update(dict.fromkeys([call.id for call in calls], deadline))
            self._watch = self._watch or self._loop.call_at(deadline, self._check_deadlines)

    def _check_deadlines(self) -> None:
        # They are in order, as all have the same timeout, so one timer serves.
        self._watch = None
        while self._deadlines:
            message, deadline = next(iter(self._deadlines.items()))
            if deadline > self._loop.time():
                self._watch = self._loop.call_at(deadline + 0.001, self._check_deadlines)
                return
            del self._deadlines[message]
            self.abort(message, "timeout")

    def _finish(self, outcome: Outcome) -> None:
        for call in outcome.calls:
            del self.running[call.id]
        if self._deadlines or self._aborted:
            for call in outcome.calls:
                self._deadlines.pop(call.id, None)
                why = self._aborted.pop(call.id, None)
                if why and outcome.verdict in ("retry", "refused", "crashed"):
                    outcome = self._as_aborted(outcome, why)
        if outcome.result and len(outcome.result) > MAX_PAYLOAD:
            note = "The result was not kept, as it is over the limit of 1 MiB."
            outcome = msgspec.structs.replace(outcome, result=None, output=note)
        if not self.running:
            self._emptied.set()
        self.on_outcome(outcome)

    def _as_aborted(self, outcome: Outcome, why: Abort) -> Outcome:
        error = {
            "timeout": f"timed out after {format_duration(self.target.timeout or 0)}",
            "interrupt": "interrupted on request",
            "shutdown": STOPPED,
            "step": "put back: the clock was set back as it was about to start",
        }[why]
        verdict: Literal["lost", "retry"] = "lost" if why in ("shutdown", "step") else "retry"
        return Outcome(outcome.calls, verdict, outcome.result, error, outcome.output)


Runners = dict[str, Runner[Any]]


class TaskRunner(Runner[T]):
    """Each call is a task in the daemon, and is stopped by cancelling it."""

    def __init__(self, name: str, target: T, site: Site) -> None:
        super().__init__(name, target, site)
        self._tasks: dict[int, asyncio.Task[Outcome]] = {}

    @abstractmethod
    async def _perform(self, call: Call) -> Outcome: ...

    def _launch(self, calls: list[Call]) -> None:
        self._time(calls)
        for call in calls:
            task = self._loop.create_task(self._perform(call), name=str(call.id))
            task.add_done_callback(self._ended)
            self._tasks[call.id] = task

    def _stop(self, message: int) -> None:
        self._tasks[message].cancel()

    def _ended(self, task: asyncio.Task[Outcome]) -> None:
        call = self.running[int(task.get_name())]
        del self._tasks[call.id]
        try:
            outcome = task.result()
        except (Exception, asyncio.CancelledError) as error:
            if not isinstance(error, TidewheelError | OSError | asyncio.CancelledError):
                log.error("call.crashed", message=call.id, target=self.name, exc_info=error)
            outcome = Outcome([call], "retry", error=describe(error))
        self._finish(outcome)


def tail(output: bytes | bytearray) -> str | None:
    return output[-OUTPUT_TAIL:].decode(errors="replace") or None


def as_result(body: bytes) -> bytes | None:
    """What a command printed or a server answered: JSON if it is that, or else the text's tail."""
    if not body:
        return None
    try:
        body.decode()
        msgspec.json.decode(body)
    except (ValueError, RecursionError):
        text = tail(body.rstrip(b"\r\n"))
        return msgspec.json.encode(text) if text else None
    return msgspec.json.format(body, indent=-1)
