"""Lets requests wait for messages or runs to end."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from tidewheel.times import SECOND


class _Waiter:
    def __init__(self, wanted: set[int]) -> None:
        self.remaining = wanted
        self.done = asyncio.Event()

    def strike(self, ended: Iterable[int]) -> None:
        self.remaining.difference_update(ended)
        if not self.remaining:
            self.done.set()


class Waiters:
    def __init__(self) -> None:
        self._by_id: dict[int, set[_Waiter]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_id)

    def ended(self, ids: Iterable[int]) -> None:
        for ident in ids:
            for waiter in self._by_id.get(ident, ()):
                waiter.strike((ident,))

    async def wait(
        self, ids: Iterable[int], unfinished: Callable[[], Awaitable[set[int]]], timeout: int | None
    ) -> None:
        """Listens first and looks second, so that no ending can slip between the two."""
        wanted = set(ids)
        waiter = _Waiter(set(wanted))
        for ident in wanted:
            self._by_id.setdefault(ident, set()).add(waiter)
        try:
            waiter.strike(wanted - await unfinished())
            async with asyncio.timeout(None if timeout is None else timeout / SECOND):
                await waiter.done.wait()
        except TimeoutError:
            pass
        finally:
            for ident in wanted:
                self._by_id[ident].discard(waiter)
                if not self._by_id[ident]:
                    del self._by_id[ident]
