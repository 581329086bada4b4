"""Every command through every interface, on a usual installation and on one ten times its size."""

import json
import shlex
import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

import uvloop

from bench.harness import PAYLOAD, Daemon
from bench.installation import BACKLOG, SPARE, installation
from bench.row import heading, line, shown
from tidewheel import Client
from tidewheel.methods import Methods
from tidewheel.rpc import Request

_INTERFACES = ("CLI", "`Client`", "`AsyncClient`", "Socket")
_TIMES = 9
_LONGEST = 20
_ENOUGH = 0.5  # seconds, after which a slow command is not repeated


@dataclass(frozen=True)
class Use:
    """One command, as typed and as called. Each call gets a number `n` that no other has had."""

    typed: str
    call: Callable[[Any, int], Any]
    whole: bool = False  # Its work grows with the installation.


class _Requests(Methods):
    def perform(self, request: Request) -> Request:
        return request


def _plain(typed: str, method: str, whole: bool = False, **params: object) -> Use:
    return Use(typed, lambda client, _: client.call(method, **params), whole)


def _person(n: int) -> str:
    return f"new{n}@example.com"


def _message(verb: str, options: str = "", target: str = "work", **params: object) -> Use:
    return Use(
        f"message {verb} --target {target} --key k{{n}} {options}",
        lambda client, n: getattr(client, verb)(target=target, key=f"k{n}", **params),
    )


def _listing(options: str, **filters: object) -> Use:
    return Use(f"message list {options}", lambda client, _: client.messages(**filters))


USES = [
    Use("send work 7 --in 1h", lambda c, _: c.send("work", PAYLOAD, delay=3600)),
    _message("show"),
    Use("message show {n}", lambda c, n: c.show(n)),
    Use("message wait {n}", lambda c, n: c.wait(n)),
    _listing("--newest-first", newest_first=True),
    _listing(f"--after {BACKLOG}", after=BACKLOG),
    _listing("--state failed", state="failed"),
    _listing("--state done", state="done"),
    _listing("--archived", archived=True),
    _message("reschedule", "--in 2h", delay=7200),
    _message("edit", "--payload 8", payload=8),
    _message("cancel"),
    _message("restart", target="broken"),
    _message("dismiss", target="hopeless"),
    Use("target pause work", lambda c, _: c.pause("work"), whole=True),
    Use("target list", lambda c, _: c.targets(), whole=True),
    Use("job list", lambda c, _: c.jobs(), whole=True),
    Use("job show j1", lambda c, _: c.show_job("j1")),
    Use("job run j1 --wait", lambda c, _: c.run_job("j1", wait=True)),
    Use("job log j1", lambda c, _: c.job_log("j1")),
    Use("job disable j{n}", lambda c, n: c.disable_job(f"j{n}")),
    Use(
        "job add new{n} --every 1h --target quick",
        lambda c, n: c.add_job(f"new{n}", every="1h", targets=["quick"]),
    ),
    Use("job edit added{n} --every 2h", lambda c, n: c.edit_job(f"added{n}", every="2h")),
    Use("job remove added{n}", lambda c, n: c.remove_job(f"added{n}")),
    Use("job run sweep --dry-run", lambda c, _: c.run_job("sweep", wait=True, dry_run=True), True),
    Use("recipients list --list all", lambda c, _: c.recipients("all")),
    Use(
        "recipients add new{n}@example.com --list all --timezone UTC",
        lambda c, n: c.add_recipient("all", _person(n), timezone="UTC"),
    ),
    Use("recipients unsubscribe new{n}@example.com", lambda c, n: c.unsubscribe(_person(n))),
    _plain("greeting plan hello", "greeting.plan", True, name="hello"),
    _plain("greeting preview hello", "greeting.preview", name="hello"),
    _plain("greeting rehearse few", "greeting.rehearse", True, name="few"),
    _plain("greeting status hello", "greeting.status", True, name="hello"),
    _plain("tables plan old", "tables.plan", True, name="old"),
    _plain("tables verify old", "tables.verify", True, name="old"),
    Use(
        "tables restore old --key {n}",
        lambda c, n: c.call("tables.restore", name="old", key=f"{n}"),
    ),
    Use("status", lambda c, _: c.status()),
    _plain("top", "top", True),
    _plain("metrics", "metrics", True),
    _plain("logs", "logs"),
    _plain("backup copy.db --force", "backup", True),
    Use("reload", lambda c, _: c.reload(), whole=True),
]


async def _time(call: Callable[[int], Awaitable[object]], numbers: Iterator[int]) -> float:
    taken: list[float] = []
    while len(taken) < _TIMES and sum(taken) < _ENOUGH:
        number, started = next(numbers), time.perf_counter()
        await call(number)
        taken.append(time.perf_counter() - started)
    return median(taken) * 1000


async def _through_each(daemon: Daemon, use: Use) -> list[float]:
    """Milliseconds, in the order of `_INTERFACES`."""
    with Client(daemon.socket) as client, socket.socket(socket.AF_UNIX) as raw:
        raw.connect(str(daemon.socket))
        replies = raw.makefile("rb")

        async def typed(n: int) -> None:
            daemon.cli(*shlex.split(use.typed.format(n=n)))

        async def blocking(n: int) -> None:
            use.call(client, n)

        async def bare(n: int) -> None:
            request = use.call(_Requests(), n)
            asked = {"id": n, "method": request.method, "params": request.params}
            raw.sendall(json.dumps(asked).encode() + b"\n")
            if "error" in (reply := json.loads(replies.readline())):
                raise RuntimeError(reply)

        numbers = iter(range(1, SPARE))
        calls = typed, blocking, partial(use.call, daemon.client), bare
        with replies:
            return [await _time(call, numbers) for call in calls]


async def _delay_to_others(daemon: Daemon, use: Use) -> float:
    """The worst lateness of other messages, in milliseconds, while the command is repeated."""
    async with daemon.probed(_LONGEST) as lateness:
        end = time.perf_counter() + _ENOUGH
        while time.perf_counter() < end:
            await use.call(daemon.client, 1)
    return max(lateness) * 1000


async def _measure(scale: float) -> list[tuple[list[float], str]]:
    async with installation(scale) as daemon:
        times = [await _through_each(daemon, use) for use in USES]
        delays = [shown(await _delay_to_others(daemon, u)) if u.whole else "" for u in USES]
    return list(zip(times, delays, strict=True))


class Commands:
    name = "commands"
    header = heading("Command", *_INTERFACES, "Work grows", "Time grows", "Others late")

    def run(self, scale: float, repeats: int | None, alone: bool) -> Iterator[str]:
        usual, tenfold = (uvloop.run(_measure(size * scale)) for size in (1, 10))
        for use, (small, _), (large, delay) in zip(USES, usual, tenfold, strict=True):
            pairs = list(zip(small, large, strict=True))
            yield line(
                f"`{use.typed.format(n='N').strip()}`",
                *(f"{shown(before)} → {shown(after)}" for before, after in pairs),
                "10×" if use.whole else "1×",
                f"{median(after / before for before, after in pairs):.1f}×",
                delay,
            )
