"""What an actor is: a task that owns some state and takes work from a mailbox."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tidewheel.errors import Stopping, TidewheelError, TooLarge

T = TypeVar("T")
R = TypeVar("R")
Ready = Callable[[], None]


class Mailbox(Generic[T]):
    """Putting never blocks, so actors cannot deadlock. Taking gives all that waits."""

    def __init__(self, limit: int = 100_000) -> None:
        self._limit = limit
        self._items: list[T] = []
        self._woken = False
        self._taker: asyncio.Future[None] | None = None
        self._answered = asyncio.Event()

    @property
    def idle(self) -> bool:
        return self._taker is not None

    def put(self, item: T) -> None:
        if len(self._items) >= self._limit:
            raise TooLarge(f"{self._limit:,} requests are waiting already; try again shortly")
        self._items.append(item)
        self.wake()

    def wake(self) -> None:
        self._woken = True
        taker, self._taker = self._taker, None
        if taker and not taker.done():
            taker.set_result(None)

    async def take(self) -> list[T]:
        if not self._woken:
            self._taker = asyncio.get_running_loop().create_future()
            await self._taker
        self._answered.set()
        self._woken = False
        items, self._items = self._items, []
        return items

    async def ping(self) -> None:
        """Returns once the actor has come back for more."""
        self._answered.clear()
        self.wake()
        await self._answered.wait()


class Actor(ABC, Generic[T]):
    name: str

    def __init__(self) -> None:
        self.mailbox: Mailbox[T] = Mailbox()

    @abstractmethod
    async def run(self, ready: Ready) -> None:
        """Build the state, call `ready`, and serve until cancelled. It runs again after a crash."""


@dataclass(frozen=True)
class Errand:
    """Work that an actor does between its turns, for someone who awaits the answer."""

    work: Callable[[], Awaitable[Any]]
    answer: asyncio.Future[Any]


class ErrandActor(Actor[Errand]):
    def _ask(self, work: Callable[[], Awaitable[R]]) -> asyncio.Future[R]:
        answer: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self.mailbox.put(Errand(work, answer))
        return answer

    async def _run_errands(self) -> None:
        """Wait for a wake-up, and do the errands that came with it."""
        errands = await self.mailbox.take()
        try:
            for errand in errands:
                try:
                    settle(errand.answer, await errand.work())
                except TidewheelError as error:
                    settle(errand.answer, error)
        finally:
            for errand in errands:
                settle(errand.answer, Stopping(f"the {self.name} stopped; try again"))


def settle(future: asyncio.Future[Any], value: object) -> None:
    """Give a future its result or its error, unless nobody waits for it any more."""
    if future.done():
        return
    if isinstance(value, Exception):
        future.set_exception(value)
    else:
        future.set_result(value)
