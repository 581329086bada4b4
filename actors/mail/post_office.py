"""Lends the daemon's few mail connections, in turn and at the allowed rate."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from tidewheel.actors.clock import Clock
from tidewheel.actors.mail.compose import Mail
from tidewheel.actors.mail.connection import Connection, MailFault, Verdict
from tidewheel.actors.mail.maildir import MaildirConnection
from tidewheel.actors.mail.settings import MailSettings
from tidewheel.actors.pace import Pace
from tidewheel.times import SECOND

# Always the real clock: a server's rate limit and patience run in real time.
_now = Clock().monotonic


class PostOffice:
    """First come, first served, and a loan is for one mail: so nobody waits out a long list."""

    def __init__(self, settings: MailSettings, *, idle_timeout: int = 30 * SECOND) -> None:
        self.settings = settings
        self._idle_timeout = idle_timeout
        self._turns = anyio.Semaphore(settings.connections, fast_acquire=True)
        self._waiting = 0
        self._pace = Pace(settings.rate) if settings.rate else None
        self._pace_queue = anyio.Lock(fast_acquire=True)
        # With the time each came back. The newest is lent first, so that spare ones grow old.
        self._idle: deque[tuple[int, Connection]] = deque()
        self._sweep: asyncio.TimerHandle | None = None
        self._closed = False

    @asynccontextmanager
    async def lend(self) -> AsyncIterator[Connection]:
        """An open connection on which one mail may go now. Raises `MailFault` if none opens."""
        self._waiting += 1
        try:
            await self._turns.acquire()
        finally:
            self._waiting -= 1
        connection = None
        try:
            if self._pace:
                await self._await_pace(self._pace)
            connection = self._idle.pop()[1] if self._idle else self._new_connection()
            if not connection.is_open:
                await connection.open()
            yield connection
        finally:
            self._turns.release()
            if connection is not None:
                self._take_back(connection)

    def renew(self, connection: Connection) -> bool:
        """Extend a loan by one mail, unless that would jump the queue or break the rate.

        The borrower can then record one mail's outcome and the next one's start in one commit.
        """
        if self._waiting or self._closed or not connection.is_open:
            return False
        if self._pace:
            if self._pace_queue.locked() or not self._pace.allowed(now := _now()):
                return False
            self._pace.take(1, now)
        return True

    async def send(self, mail: Mail) -> Verdict:
        """Send one mail, for a caller with nothing to record between opening and sending."""
        try:
            async with self.lend() as connection:
                return await connection.send(mail)
        except MailFault as fault:
            return Verdict.of_fault(fault)

    def close(self) -> None:
        """Close the idle connections now, and each of the others when it comes back."""
        self._closed = True
        if self._sweep is not None:
            self._sweep.cancel()
        while self._idle:
            self._idle.pop()[1].close()

    async def _await_pace(self, pace: Pace) -> None:
        async with self._pace_queue:
            while wait := pace.wait(now := _now()):
                await anyio.sleep(wait / SECOND)
            pace.take(1, now)

    def _new_connection(self) -> Connection:
        if self.settings.maildir is not None:
            return MaildirConnection(self.settings.maildir)
        from tidewheel.actors.mail.smtp import SmtpConnection

        return SmtpConnection(self.settings)

    def _take_back(self, connection: Connection) -> None:
        if self._closed or not connection.is_open:
            connection.close()
            return
        self._idle.append((_now(), connection))
        if self._sweep is None:
            self._close_stale()

    def _close_stale(self) -> None:
        self._sweep = None
        while self._idle:
            left = self._idle[0][0] + self._idle_timeout - _now()
            if left > 0:
                loop = asyncio.get_running_loop()
                self._sweep = loop.call_later(left / SECOND, self._close_stale)
                return
            self._idle.popleft()[1].close()
