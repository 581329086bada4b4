"""Where events wait for a reader. None of them can block the daemon, or grow without end."""

import asyncio
import threading
from collections.abc import Callable

from tidewheel.daemon.logs.events import Event, Selection, dropped

MOST_WAITING = 10_000


class Buffer:
    """Past its limit, events are only counted."""

    def __init__(self) -> None:
        self.missed = 0
        self._events: list[Event] = []
        self._changed = threading.Condition()

    @property
    def room(self) -> int:
        return MOST_WAITING - len(self._events)

    def put(self, event: Event) -> None:
        with self._changed:
            if not self.room:
                self.missed += 1
                return
            self._events.append(event)
            if len(self._events) == 1:
                self._wake()

    def _wake(self) -> None:
        self._changed.notify_all()

    def _take(self) -> list[Event]:
        with self._changed:
            events, self._events = self._events, []
            missed, self.missed = self.missed, 0
        return [*events, dropped(missed)] if missed else events


class Outlet(Buffer):
    """Writes on a thread of its own. `write` returns how many events it could not write."""

    def __init__(self, write: Callable[[list[Event]], int | None]) -> None:
        super().__init__()
        self._write = write
        self._open = True
        self._taken = self._written = 0
        threading.Thread(target=self._run, name="log", daemon=True).start()

    def flush(self, timeout: float = 1) -> None:
        """Wait until what has been put so far is written."""
        with self._changed:
            batch = self._taken + bool(self._events)
            self._changed.wait_for(lambda: self._written >= batch, timeout)

    def close(self) -> None:
        self.flush()
        with self._changed:
            self._open = False
            self._wake()

    def _run(self) -> None:
        while self._open:
            with self._changed:
                self._changed.wait_for(lambda: self._events or not self._open)
                events = self._take()
                self._taken += 1
            try:
                lost = self._write(events) if events else 0
            except Exception:  # There is nowhere to report it, and later events may fare better.
                lost = len(events)
            with self._changed:
                self.missed += lost or 0
                self._written += 1
                self._wake()


class Trace(Buffer):
    """The events that one client of the socket has chosen, until it comes for them."""

    def __init__(self, wanted: Selection) -> None:
        super().__init__()
        self.wanted = wanted
        self._loop = asyncio.get_running_loop()
        self._news = asyncio.Event()

    async def take(self) -> list[Event]:
        while not self._events:
            self._news.clear()
            await self._news.wait()
        return self._take()

    def _wake(self) -> None:
        self._loop.call_soon_threadsafe(self._news.set)
