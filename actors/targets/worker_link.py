"""The daemon's end of one worker process."""

import asyncio
import os
import socket
import sys
from collections.abc import Callable
from typing import Any, cast

import msgspec

import tidewheel
from tidewheel.actors.calls import Call, Outcome
from tidewheel.actors.guardian import KILL_AFTER, Exit
from tidewheel.actors.targets.runner import OUTPUT_TAIL, Site
from tidewheel.actors.targets.settings import PythonTarget
from tidewheel.errors import Invalid
from tidewheel.lines import LineBuffer
from tidewheel.times import parse_duration

_SCRIPT = os.path.join(os.path.dirname(tidewheel.__file__), "worker.py")
_BOOT_TIMEOUT = 120
_LONGEST_ERROR = 2000
_encode = msgspec.json.Encoder().encode_lines


class Worker(asyncio.Protocol):
    def __init__(
        self, target: PythonTarget, site: Site, report: Callable[["Worker", Outcome], None]
    ) -> None:
        self.calls: dict[int, Call] = {}
        self.idle_since = 0.0
        self.retired = False
        self._report = report
        self._lines = LineBuffer()
        self._loop = asyncio.get_running_loop()
        self._greeting: asyncio.Future[list[Any]] = self._loop.create_future()
        self._closed = asyncio.Event()
        self._transport: asyncio.Transport | None = None
        self._socket, theirs = socket.socketpair()
        interpreter = os.path.expanduser(target.interpreter or sys.executable)
        with theirs:
            self.child = site.guardian.spawn(
                [interpreter, "-u", _SCRIPT, target.python, target.setup or ""],
                site.folder,
                site.environment_of(target),
                stdin=theirs.fileno(),
                stdout=site.prints,
                stderr=site.prints,
            )

    async def boot(self) -> bool:
        """Whether the handler is async, once it is imported. Raises `Invalid` if it cannot be."""
        await self._loop.create_unix_connection(lambda: self, sock=self._socket)
        try:
            async with asyncio.timeout(_BOOT_TIMEOUT):
                word, detail = await self._greeting
        except TimeoutError:
            word, detail = "broken", f"it did not import within {_BOOT_TIMEOUT} s"
            self.child.stop()
        if word == "ready":
            return bool(detail)
        self.retire()
        exit = await self.ended()
        raise Invalid(detail or f"its process ended first: {exit}")

    def run(self, calls: list[Call]) -> None:
        self.calls.update({call.id: call for call in calls})
        raw = msgspec.Raw
        self._say(
            [
                (
                    call.id,
                    call.payload and raw(call.payload),
                    call.headers and raw(call.headers),
                    call.attempt,
                    call.due,
                    call.key,
                    call.previous and raw(call.previous),
                )
                for call in calls
            ]
        )

    def cancel(self, message: int) -> None:
        self._say([message])

    def retire(self) -> None:
        """Let it exit by itself, so that the application's exit hooks run."""
        self.retired = True
        if self._transport:
            self._transport.close()
        else:
            self.child.stop()

    async def ended(self) -> Exit:
        exit = await self.child.wait()
        try:
            # Its last outcomes may still be in the socket, which a forked child may hold open.
            async with asyncio.timeout(0.1):
                await self._closed.wait()
        except TimeoutError:
            if self._transport:
                self._transport.close()
        return exit

    @property
    def usable(self) -> bool:
        return not self.child.stopping and not (self._transport and self._transport.is_closing())

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._closed.set()
        self._loop.call_later(KILL_AFTER, self.child.kill)
        if not self._greeting.done():
            self._greeting.set_result(["broken", None])

    def data_received(self, data: bytes) -> None:
        for line in self._lines.feed(data):
            words = msgspec.json.decode(line or b"")
            if not self._greeting.done():
                self._greeting.set_result(words)
                continue
            _, plain, others = words
            if plain:
                self._report(self, Outcome([self.calls.pop(ident) for ident in plain], "done"))
            for ident, *outcome in others:
                self._report(self, _outcome(self.calls.pop(ident), *outcome))

    def _say(self, orders: list[Any]) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.write(_encode(orders))


def _outcome(
    call: Call,
    verdict: Any,
    result: str | None,
    error: str | None,
    trace: str | None,
    after: str | None,
) -> Outcome:
    try:
        delay = None if after is None else parse_duration(after)
    except Invalid as invalid:
        delay, error = None, f"{error} ({invalid})"
    return Outcome(
        [call],
        verdict,
        None if result is None else result.encode(),
        error and error[:_LONGEST_ERROR],
        trace and trace[-OUTPUT_TAIL:],
        delay,
    )
