"""URL and command targets beside bare loops, and the start-up time of the command line."""

import asyncio
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from statistics import median

import aiohttp

from bench.harness import BODY, call_rate, messages, running, serving, sized, target
from bench.row import Row

_REQUESTS = 30_000
_SPAWNS, _CHILDREN = 2000, 16


@contextmanager
def sink() -> Iterator[str]:
    with running([sys.executable, "-m", "bench.http_sink"], stdout=subprocess.PIPE) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}/"


async def http(connections: int, scale: float) -> float:
    with sink() as url:
        config = f'[targets.work]\nurl = "{url}"\nconcurrency = {connections}'
        async with serving(config) as daemon:
            return await daemon.drain(messages(sized(_REQUESTS, scale)))


async def bare_http(connections: int, scale: float) -> float:
    with sink() as url:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), headers={"content-type": "application/json"}
        ) as session:

            async def post(_: int) -> None:
                async with session.post(url, data=BODY, raise_for_status=True) as response:
                    await response.read()

            await post(0)
            return await call_rate(post, range(sized(_REQUESTS, scale)), connections)


async def command(scale: float) -> float:
    async with serving(f'[targets.work]\ncommand = ["true"]\nconcurrency = {_CHILDREN}') as daemon:
        return await daemon.drain(messages(sized(_SPAWNS, scale)))


async def bare_spawn(scale: float) -> float:
    """Threads around `subprocess`, which spawns with vfork: the event loop's own way is slower."""

    def spawn() -> None:
        subprocess.run(["true"], input=BODY, capture_output=True, check=True)

    count = sized(_SPAWNS, scale)
    return await call_rate(lambda _: asyncio.to_thread(spawn), range(count), _CHILDREN)


def _milliseconds(run: Callable[[], object], scale: float) -> float:
    taken = []
    for _ in range(sized(15, scale)):
        started = time.perf_counter()
        run()
        taken.append(time.perf_counter() - started)
    return median(taken) * 1000


async def cli(scale: float) -> float:
    async with serving(target()) as daemon:
        await daemon.drain(messages(1))
        return _milliseconds(lambda: daemon.cli("send", "work", BODY.decode(), "--in=15m"), scale)


async def bare_imports(scale: float) -> float:
    imports = [sys.executable, "-c", "import click, msgspec"]
    return _milliseconds(lambda: subprocess.run(imports, check=True), scale)


def _http_row(name: str, connections: int) -> Row:
    peers = {"a bare aiohttp loop": partial(bare_http, connections)}
    workload = f"a URL target, concurrency {connections}"
    return Row(name, workload, partial(http, connections), peers, 0.6, 0.9)


ROWS = [
    _http_row("http", 500),
    _http_row("http-64", 64),
    Row("command", "a command target", command, {"a bare spawn loop": bare_spawn}, 0.6, 0.9),
    Row(
        "cli",
        "`tidewheel send`, the whole process",
        cli,
        {"importing click and msgspec": bare_imports},
        must=1.5,
        aim=1.2,
        unit="ms",
    ),
]
