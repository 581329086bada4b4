"""pgqueuer on asyncpg, with a default PostgreSQL on a Unix socket."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import asyncpg
from pgqueuer import AsyncpgDriver, Queries, QueueManager
from pgqueuer.types import QueueExecutionMode

from bench.harness import BODY, batches, link_rate, rate, sized
from tests.postgres import postgres


@asynccontextmanager
async def database(connections: int = 1) -> AsyncIterator[list[Queries]]:
    """Plain connections, as a pool would add a round trip to every call."""
    with postgres(durable=True) as server:
        opened = [await asyncpg.connect(server.url()) for _ in range(connections)]
        queries = [Queries(AsyncpgDriver(connection)) for connection in opened]
        await queries[0].install()
        yield queries
        for connection in opened:
            await connection.close()


async def _fill(queries: Queries, count: int) -> None:
    for batch in batches(range(count)):
        await queries.enqueue(["work"] * len(batch), [BODY] * len(batch), [0] * len(batch))


async def send(tasks: int, scale: float) -> float:
    async with database(tasks) as links:
        return await link_rate(lambda link: link.enqueue("work", BODY), links, sized(4000, scale))


async def bulk(scale: float) -> float:
    count = sized(100_000, scale)
    async with database() as [queries]:
        return await rate(count, _fill(queries, count))


async def deliver(scale: float) -> float:
    count, calls = sized(40_000, scale), 0
    async with database() as [queries]:
        await _fill(queries, count)
        await queries.driver.execute("ANALYZE")
        consumer, finished = QueueManager(queries), asyncio.Event()

        @consumer.entrypoint("work")
        async def work(job: object) -> None:
            nonlocal calls
            calls += 1
            if calls == count:
                finished.set()

        # Timed to the last call, so that its shutdown does not count against it.
        draining = consumer.run(batch_size=500, mode=QueueExecutionMode.drain)
        figure, _ = await asyncio.gather(rate(count, finished.wait()), draining)
        return figure
