"""beanstalkd with its log synced on every write, over raw streams on a Unix socket."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from bench.harness import BODY, batches, link_rate, megabytes, rate, running, scratch, sized, until


class Link:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer

    async def ask(self, command: bytes, expected: bytes, times: int = 1) -> bytes:
        self.writer.write(command * times)
        for _ in range(times):
            if not (reply := await self.reader.readline()).startswith(expected):
                raise RuntimeError(f"beanstalkd said {reply!r}")
        return reply

    async def put(self, times: int = 1, delay: int = 0) -> None:
        await self.ask(b"put 0 %d 60 %d\r\n%b\r\n" % (delay, len(BODY), BODY), b"INSERTED", times)

    async def consume(self) -> None:
        ident = (await self.ask(b"reserve\r\n", b"RESERVED")).split()[1]
        await self.reader.readline()
        await self.ask(b"delete %b\r\n" % ident, b"DELETED")


@asynccontextmanager
async def server(connections: int, sync: str = "-f0") -> AsyncIterator[tuple[int, list[Link]]]:
    with scratch() as folder:
        path = folder / "socket"
        with running(["beanstalkd", "-b", folder, sync, "-l", f"unix:{path}"]) as process:
            await until(path.exists)
            await asyncio.sleep(0.05)  # It binds a moment before it listens.
            links = [Link(*await asyncio.open_unix_connection(path)) for _ in range(connections)]
            yield process.pid, links
            for link in links:
                link.writer.close()


async def send(tasks: int, scale: float) -> float:
    async with server(tasks) as (_, links):
        return await link_rate(Link.put, links, sized(10_000, scale))


async def _fill(link: Link, count: int, delay: int = 0) -> None:
    for batch in batches(range(count)):
        await link.put(len(batch), delay)


async def bulk(scale: float) -> float:
    count = sized(10_000, scale)
    async with server(1) as (_, [link]):
        return await rate(count, _fill(link, count))


async def deliver(scale: float) -> float:
    count = sized(10_000, scale)
    async with server(64) as (_, links):
        await _fill(links[0], count)
        return await link_rate(Link.consume, links, count)


async def memory(scale: float) -> float:
    # Syncing would take minutes, and has no bearing on memory.
    async with server(1, "-F") as (pid, [link]):
        idle = megabytes(pid)
        await _fill(link, sized(1_000_000, scale), delay=86_400)
        return megabytes(pid) - idle
