"""The process that runs one Python handler. Standard library only, from Python 3.9.

The daemon starts this file as a script, perhaps under the application's own interpreter, with a
socket on standard input. Each line on it is JSON. The daemon sends a call, as a list, or the id
of one to cancel. The worker says `["ready", is_async]` or `["broken", error]`, and from then on
`["ended", ids that returned None, [[id, verdict, result, error, traceback, delay], ...]]`.
"""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import json
import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

if __name__ == "__main__":
    # Load the package alone: its site-packages would shadow the application's.
    _package = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [os.getcwd(), *(p for p in sys.path if p != os.path.realpath(_package))]
    _spec = importlib.util.spec_from_file_location("tidewheel", f"{_package}/__init__.py")
    assert _spec and _spec.loader
    sys.modules["tidewheel"] = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules["tidewheel"])

from tidewheel.handler import EPOCH, Fail, Message, Retry

_MICROSECOND = timedelta(microseconds=1)
Handler = Callable[[Message], Any]


class Channel:
    """The socket to the daemon, and the outcomes that it has not yet been told."""

    def __init__(self) -> None:
        self.socket = socket.socket(fileno=os.dup(0))
        self.socket.setblocking(True)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self._plain: list[int] = []
        self._others: list[list[Any]] = []

    def say(self, *words: object) -> None:
        self.socket.sendall(json.dumps(words).encode() + b"\n")

    def returned(self, message: int, result: object) -> None:
        if result is None:
            self._plain.append(message)
            return
        try:
            text, note = json.dumps(result, default=str, allow_nan=False, ensure_ascii=False), None
            text.encode()
        except Exception as error:
            # The work is done, so this must not become a retry.
            text, note = None, f"The result was not kept, as it is not JSON: {_text(error)}"
        self._others.append([message, "done", text, None, note, None])

    def raised(self, message: int, error: BaseException) -> None:
        import traceback

        frames = error.__traceback__ and error.__traceback__.tb_next
        trace = _clean("".join(traceback.format_exception(type(error), error, frames)))
        after = error.after if isinstance(error, Retry) else None
        if isinstance(after, timedelta):
            after = after.total_seconds()
        if isinstance(after, float):
            after = f"{after:f}s"  # Never with an exponent.
        delay = after if after is None or isinstance(after, str) else f"{after}s"
        verdict = "refused" if isinstance(error, Fail) else "retry"
        self._others.append([message, verdict, None, _text(error), trace, delay])

    def orders(self, lines: list[bytes]) -> list[Any]:
        """A call that Python cannot decode, for a number of 5,000 digits say, fails alone."""
        try:
            return list(json.loads(b"[%b]" % b",".join(lines)))
        except (ValueError, RecursionError) as error:
            if len(lines) > 1:
                return [order for line in lines for order in self.orders([line])]
            message = int(lines[0][1:].partition(b",")[0])
            self.raised(message, Fail(f"its payload cannot be decoded: {error}"))
            self.flush()
            return []

    def flush(self) -> None:
        if self._plain or self._others:
            self.say("ended", self._plain, self._others)
            self._plain, self._others = [], []


def _text(error: BaseException) -> str:
    detail = ""
    with suppress(Exception):  # Its __str__ is the application's code too.
        detail = str(error)
    return _clean(f"{type(error).__name__}: {detail}".removesuffix(": "))


def _clean(text: str) -> str:
    return text.encode(errors="replace").decode()


def _message(call: list[Any]) -> Message:
    ident, payload, headers, attempt, due, key, previous = call
    return Message(
        ident, payload, headers or {}, attempt, EPOCH + _MICROSECOND * due, key, previous
    )


def _load(reference: str) -> Any:
    module, _, path = reference.partition(":")
    found = importlib.import_module(module)
    for name in path.split("."):
        found = getattr(found, name)
    if not callable(found):
        raise TypeError(f"{reference} is not a function")
    if inspect.isgeneratorfunction(found) or inspect.isasyncgenfunction(found):
        raise TypeError(f"{reference} is a generator, so calling it would do nothing")
    return found


def _serve_blocking(handler: Handler, channel: Channel) -> None:
    for line in channel.socket.makefile("rb"):
        for call in channel.orders([line]):
            try:
                result = handler(_message(call))
                if inspect.iscoroutine(result):  # an async def behind a plain decorator
                    import asyncio

                    result = asyncio.run(result)
            except BaseException as error:
                channel.raised(call[0], error)
            else:
                channel.returned(call[0], result)
        channel.flush()


async def _serve_async(handler: Handler, channel: Channel) -> None:
    import asyncio

    loop = asyncio.get_running_loop()
    tasks: dict[int, asyncio.Task[None]] = {}
    closed: asyncio.Future[None] = loop.create_future()
    unread = bytearray()
    flushing = False

    def close() -> None:
        if not closed.done():
            closed.set_result(None)

    def guarded(use_channel: Callable[[], None]) -> None:
        try:
            use_channel()
        except ConnectionError:  # The daemon has gone.
            close()
        except Exception as error:  # Or else its calls would be awaited for ever.
            sys.exit(_text(error))

    def flush() -> None:
        nonlocal flushing
        flushing = False
        channel.flush()

    async def attempt(call: list[Any]) -> None:
        nonlocal flushing
        try:
            result = await handler(_message(call))
        except BaseException as error:
            if closed.done():  # The process is ending, perhaps through another call's fault.
                return
            channel.raised(call[0], error)
        else:
            channel.returned(call[0], result)
        del tasks[call[0]]
        if not flushing:
            flushing = True
            loop.call_soon(guarded, flush)

    def cancel(message: int) -> None:
        if message in tasks:
            tasks[message].cancel()

    def receive() -> None:
        data = channel.socket.recv(1 << 18)
        if not data:
            close()
        unread.extend(data)
        if b"\n" not in data:
            return
        *lines, unread[:] = bytes(unread).split(b"\n")
        for order in channel.orders(lines):
            if isinstance(order, int):
                # After the task's first step: one that is cancelled before it never reports.
                loop.call_soon(cancel, order)
            else:
                tasks[order[0]] = loop.create_task(attempt(order))

    loop.add_reader(channel.socket, guarded, receive)
    await closed
    loop.remove_reader(channel.socket)


def main(reference: str, setup: str = "") -> None:
    channel = Channel()
    # Bytecode is stamped to the second, so a reload just after an edit could run stale code.
    sys.dont_write_bytecode = True
    try:
        if setup and inspect.isawaitable(_load(setup)()):
            raise TypeError(f"the setup function {setup} must be a plain def")
        handler = _load(reference)
    except BaseException as error:
        channel.say("broken", _text(error))
        return
    is_async = inspect.iscoroutinefunction(handler)
    if is_async:
        import asyncio

        channel.say("ready", True)
        asyncio.run(_serve_async(handler, channel))
    else:
        channel.say("ready", False)
        _serve_blocking(handler, channel)


if __name__ == "__main__":
    with suppress(ConnectionError):  # The daemon has let this worker go.
        main(*sys.argv[1:])
