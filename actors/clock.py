"""The one source of time. Tests put another in its place."""

import asyncio
import ctypes
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tidewheel.times import MILLISECOND, SECOND


class Clock:
    # What must be on disk by an instant is written this long before it, so no fsync makes it late.
    lead = 3 * MILLISECOND

    def now(self) -> int:
        """Microseconds since 1970. It may step either way."""
        return time.time_ns() // 1000

    def monotonic(self) -> int:
        """Microseconds that never step, and stand still while the host is suspended."""
        return time.monotonic_ns() // 1000

    @contextmanager
    def timer(self, ring: Callable[[], None]) -> Iterator[Callable[[int], None]]:
        """Yields a function that sets the timer to ring after so many microseconds.

        It is a timerfd, since the event loop's own timers are rounded to a millisecond.
        """
        libc = ctypes.CDLL(None, use_errno=True)
        fd = libc.timerfd_create(time.CLOCK_BOOTTIME, os.O_NONBLOCK | os.O_CLOEXEC)
        if fd < 0:
            raise OSError(ctypes.get_errno(), "cannot create a timer")
        setting = (ctypes.c_long * 4)()

        def arm(delay: int) -> None:
            seconds, micros = divmod(max(delay, 1), SECOND)
            setting[2], setting[3] = seconds, micros * 1000
            libc.timerfd_settime(fd, 0, setting, None)

        def expired() -> None:
            with suppress(BlockingIOError):
                os.read(fd, 8)
            ring()

        loop = asyncio.get_running_loop()
        loop.add_reader(fd, expired)
        try:
            yield arm
        finally:
            loop.remove_reader(fd)
            os.close(fd)
