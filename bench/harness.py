"""A real daemon to measure, and the ways of timing that every side of a benchmark shares."""

import asyncio
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any

from tidewheel import AsyncClient, NoDaemon

PAYLOAD = {
    "transfer": 1234567,
    "from": "DE89370400440532013000",
    "to": "GB29NWBK60161331926819",
    "cents": 12500,
}
BODY = json.dumps(PAYLOAD).encode()
TIDEWHEEL = [sys.executable, "-m", "tidewheel"]
PATIENCE = 300
_PROBES_A_SECOND = 200

# The in-memory /tmp of some systems would make every fsync free.
tempfile.tempdir = os.environ.get("TIDEWHEEL_BENCH_DIR", "/var/tmp")


def target(name: str = "work", handler: str = "empty", **settings: object) -> str:
    """A config's table for a function of `handlers`."""
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
    return f'[targets.{name}]\npython = "handlers:{handler}"\n{lines}'


PROBE = target("probe", "probe", concurrency=500)


def sized(usual: int, scale: float) -> int:
    return max(1, round(usual * scale))


def messages(count: int, **options: object) -> Iterator[dict[str, Any]]:
    message = {"target": "work", "payload": PAYLOAD, **options}
    return (message for _ in range(count))


def keyed(count: int, **options: object) -> Iterator[dict[str, Any]]:
    """With headers, and keys in no order, as UUIDs are."""
    chance, headers = (
        random.Random(1),
        {"region": "eu", "trace": "4bf92f3577b34da6a3ce929d0e0e4736"},
    )
    for message in messages(count, headers=headers, **options):
        yield message | {"key": f"{chance.getrandbits(128):032x}"}


def batches(items: Iterable[Any], size: int = 1000) -> Iterator[list[Any]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


def instants(seconds: float, per_second: int = 100) -> list[float]:
    """When the calls of a lateness trial are due. The first leaves time to enqueue them all."""
    start = time.time() + 1 + seconds / 10
    return [start + n / per_second for n in range(sized(per_second, seconds))]


def p99(lateness: Sequence[float]) -> float:
    """Milliseconds, from seconds."""
    return sorted(lateness)[len(lateness) * 99 // 100] * 1000


async def rate(count: int, work: Awaitable[object]) -> float:
    started = time.perf_counter()
    await work
    return count / (time.perf_counter() - started)


async def call_rate(call: Callable[[Any], Awaitable[object]], items: Sequence, tasks: int) -> float:
    """Calls a second, when so many tasks share the items and each awaits one call at a time."""
    rest = iter(items)

    async def work() -> None:
        for item in rest:
            await call(item)

    return await rate(len(items), asyncio.gather(*(work() for _ in range(tasks))))


async def link_rate(call: Callable[[Any], Awaitable[object]], links: list, count: int) -> float:
    """The same, when each task needs a connection to itself."""

    async def borrow(_: int) -> None:
        await call(link := links.pop())
        links.append(link)

    return await call_rate(borrow, range(count), len(links))


async def until(reached: Callable[[], Any], pause: float = 0.01) -> None:
    async with asyncio.timeout(PATIENCE):
        while not (await found if asyncio.iscoroutine(found := reached()) else found):
            await asyncio.sleep(pause)


def megabytes(pid: int, field: str = "VmRSS") -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="tidewheel-bench-") as name:
        yield Path(name)


@contextmanager
def running(command: Sequence[object], **options: Any) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.terminate()


class Daemon:
    def __init__(self, folder: Path, process: subprocess.Popen) -> None:
        self.folder = folder
        self.process = process
        self.socket = folder / "control.sock"
        self.client = AsyncClient(self.socket)

    def family(self) -> list[int]:
        """The daemon's process, its guardian and its workers."""
        pids = [self.process.pid]
        for pid in pids:
            pids += map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
        return pids

    def memory(self, field: str = "VmRSS") -> float:
        """Megabytes, in all of its processes. "VmHWM" gives the peak."""
        return sum(megabytes(pid, field) for pid in self.family())

    def cpu(self) -> float:
        """Seconds used by every thread of its processes."""
        threads = [t for pid in self.family() for t in Path(f"/proc/{pid}/task").iterdir()]
        return sum(int((t / "schedstat").read_text().split()[0]) for t in threads) / 1e9

    def cli(self, *args: object) -> None:
        command = [*TIDEWHEEL, *map(str, args), f"--socket={self.socket}"]
        if (
            done := subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        ).returncode:
            raise RuntimeError(done.stderr)

    async def fill(self, drafts: Iterable[dict[str, Any]], size: int = 1000) -> list[int]:
        ids = []
        for batch in batches(drafts, size):
            ids += (await self.client.send_many(batch)).ids
        return ids

    async def done(self, count: int) -> None:
        """Returns once so many messages in all have succeeded."""

        async def reached() -> bool:
            counts = (await self.client.status()).messages
            if counts["failed"]:
                page = await self.client.messages(state="failed", limit=1)
                raise RuntimeError(f"a message failed: {page.messages[0].error}")
            return counts["done"] >= count

        await until(reached, 0.002)

    async def drain(self, backlog: Iterable[dict[str, Any]], names: Sequence[str] = ("work",)):
        """Messages a second out of a due backlog, from `resume` until the last is recorded."""
        warming = await self.fill({"target": name} for name in names)
        await self.client.wait(warming, timeout=PATIENCE)
        before = (await self.client.status()).messages["done"]
        await asyncio.gather(*map(self.client.pause, names))
        ids = await self.fill(backlog)

        async def work() -> None:
            await asyncio.gather(*map(self.client.resume, names))
            # Waiting for the last spares the daemon the polling until the very end.
            await self.client.wait(ids[-1:], timeout=PATIENCE)
            await self.done(before + len(ids))

        return await rate(len(ids), work())

    async def timings(self) -> list[float]:
        """How late, in seconds, each call to `PROBE` has been since this was last asked."""
        sent = await self.client.send("probe", "report")
        return (await self.client.wait(sent.id)).messages[0].result

    async def lateness(self, seconds: float, per_second: int = 100) -> list[float]:
        """Run the probe for so long. The config needs `PROBE`. An early call is an error."""
        await self.timings()
        dues = instants(seconds, per_second)
        ids = await self.fill(
            {"target": "probe", "at": datetime.fromtimestamp(d, UTC)} for d in dues
        )
        await self.client.wait(ids[-1])
        lateness = await self.timings()
        if len(lateness) != len(dues) or min(lateness) < 0:
            raise RuntimeError(f"{len(lateness)} of {len(dues)} ran, the first by {min(lateness)}")
        return lateness

    @asynccontextmanager
    async def probed(self, longest: float) -> AsyncIterator[list[float]]:
        """Run the probe beside a block of at most so many seconds. The list is filled after it."""
        await self.timings()
        probes = round(_PROBES_A_SECOND * longest)
        start = time.time() + 0.2 + probes / 20_000
        dues = (datetime.fromtimestamp(start + n / _PROBES_A_SECOND, UTC) for n in range(probes))
        await self.fill({"target": "probe", "at": due} for due in dues)
        await asyncio.sleep(start - time.time())
        lateness: list[float] = []
        yield lateness
        lateness += await self.timings()
        if time.time() > start + longest:
            raise RuntimeError(f"the work outlasted {longest:.0f} s of probes")
        await self.client.call("message.cancel_many", target="probe")


@asynccontextmanager
async def serving(toml: str, folder: Path | None = None) -> AsyncIterator[Daemon]:
    """A daemon with default logging, to daemon.log. It gets a scratch folder unless given one."""
    with scratch() as spare:
        folder = folder or spare
        shutil.copy(Path(__file__).with_name("handlers.py"), folder)
        config = folder / "config.toml"
        config.write_text(
            f'[daemon]\nstate_dir = "state"\nsocket = "control.sock"\ntimezone = "UTC"\n{toml}'
        )
        with (
            open(folder / "daemon.log", "ab") as log,
            running([*TIDEWHEEL, "serve", "--config", config], stdout=log) as process,
        ):
            daemon = Daemon(folder, process)

            async def answers() -> object:
                try:
                    return await daemon.client.status()
                except NoDaemon:
                    if process.poll() is not None:
                        raise
                    return None

            async with daemon.client:
                await until(answers)
                yield daemon
