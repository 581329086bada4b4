"""Starts actors in order, restarts those that crash, and stops them in reverse."""

from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import anyio
import structlog

from tidewheel.actors.runtime import Actor
from tidewheel.errors import TidewheelError, describe, first_of

log = structlog.get_logger()

_BUDGET = 5
_WINDOW = 60.0
_FIRST_DELAY = 0.05
_SILENT_AFTER = 10.0


class GaveUp(TidewheelError):
    """An actor used up its restarts."""


class Supervisor:
    def __init__(self, actors: Sequence[Actor[Any]]) -> None:
        self.actors = actors
        self._crashes: dict[str, deque[float]] = {a.name: deque(maxlen=_BUDGET + 1) for a in actors}
        self._causes: dict[str, str] = {}
        self._awaited: dict[str, float] = {}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Enters once every actor is ready. One that fails to start is not retried."""
        try:
            async with AsyncExitStack() as stack:
                for actor in self.actors:
                    group = await stack.enter_async_context(anyio.create_task_group())
                    # Shielded, so that each actor stops only after those that depend on it.
                    scope, ready = anyio.CancelScope(shield=True), anyio.Event()
                    stack.callback(scope.cancel)
                    group.start_soon(self._keep, actor, scope, ready, name=actor.name)
                    await ready.wait()
                yield
        except BaseExceptionGroup as errors:
            raise first_of(errors) from None

    def problems(self) -> list[str]:
        now = anyio.current_time()
        silent = [
            f"the {name} actor has not answered for {now - since:.0f}s"
            for name, since in self._awaited.items()
            if now - since > _SILENT_AFTER
        ]
        return silent + [
            f"the {name} actor keeps restarting: {self._causes[name]}"
            for name in self._crashes
            if self._recent(name) > 1
        ]

    async def ping(self) -> None:
        """Returns once every actor has answered."""
        for actor in self.actors:
            self._awaited.setdefault(actor.name, anyio.current_time())
            await actor.mailbox.ping()
            self._awaited.pop(actor.name, None)

    async def _keep(self, actor: Actor[Any], scope: anyio.CancelScope, ready: anyio.Event) -> None:
        with scope:
            while True:
                try:
                    await actor.run(ready.set)
                except Exception as error:
                    if not ready.is_set():
                        raise
                    await anyio.sleep(self._crashed(actor.name, error))

    def _crashed(self, name: str, error: Exception) -> float:
        self._crashes[name].append(anyio.current_time())
        self._causes[name] = describe(error)
        recent = self._recent(name)
        log.error("actor.crashed", actor=name, crashes=recent, exc_info=error)
        if recent > _BUDGET:
            raise GaveUp(f"the {name} actor crashed {recent} times: {describe(error)}") from error
        return float(_FIRST_DELAY * 2 ** (recent - 1))

    def _recent(self, name: str) -> int:
        return sum(anyio.current_time() - at < _WINDOW for at in self._crashes[name])
