"""Handlers for the tests. They report to the test over a socket, and wait on it for orders."""

import asyncio
import json
import os
import socket
import time

from tidewheel import Fail, Retry


def announce(message):
    line = socket.socket(socket.AF_UNIX)
    line.connect("calls.sock")
    seen = {**message._asdict(), "due": message.due.timestamp(), "at": time.time()}
    line.sendall(json.dumps({**seen, "pid": os.getpid()}).encode() + b"\n")
    return line


def obey(order):
    if "exit" in order:
        os._exit(order["exit"])
    if "block" in order:
        time.sleep(order["block"])
    if "raise" in order:
        raise ValueError(order["raise"])
    if "fail" in order:
        raise Fail(order["fail"])
    if "retry" in order:
        raise Retry(after=order["retry"])
    return order.get("result")


def held(message):
    with announce(message) as line:
        return obey(json.loads(line.recv(1 << 16) or "{}"))


async def held_async(message):
    with announce(message) as line:
        line.setblocking(False)
        try:
            order = await asyncio.get_running_loop().sock_recv(line, 1 << 16)
        except asyncio.CancelledError:
            if message.payload == "stubborn":
                await asyncio.Event().wait()
            if message.payload == "finishes anyway":
                return "finished"
            raise ValueError("cleaning up went wrong") from None
        return obey(json.loads(order or "{}"))


async def act(message):
    """Does what the payload says."""
    return obey(message.payload or {})


async def exits_in_a_task(message):
    async def leave():
        raise SystemExit(2)

    return await (asyncio.gather(leave()) if message.payload == "exit" else held_async(message))


async def echo(message):
    return {"payload": message.payload, "previous": message.previous}


async def note(message):
    with open("ledger", "a") as ledger:
        print(
            json.dumps([message.id, message.payload, message.due.timestamp(), time.time()]),
            file=ledger,
        )


def environment(message):
    return dict(os.environ)


def prepare():
    os.environ["PREPARED"] = os.environ.get("PREPARED", "") + "once"
