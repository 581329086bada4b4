"""huey on SQLite with fsync, and one worker thread."""

import asyncio
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from huey import SqliteHuey

from bench.harness import PAYLOAD, rate, scratch, sized


def work(payload: object) -> None:
    pass


@contextmanager
def queue() -> Iterator[tuple[SqliteHuey, Callable[[int], None]]]:
    with scratch() as folder:
        huey = SqliteHuey(filename=str(folder / "huey.db"), fsync=True)
        task = huey.task()(work)

        def enqueue(count: int) -> None:
            for _ in range(count):
                task(PAYLOAD)

        yield huey, enqueue
        huey.storage.close()


async def send(tasks: int, scale: float) -> float:
    """Its client blocks, so each task is a thread."""
    each = sized(5000 // tasks, scale)
    with queue() as (_, enqueue), ThreadPoolExecutor(tasks) as threads:
        started = time.perf_counter()
        list(threads.map(enqueue, [each] * tasks))
        return each * tasks / (time.perf_counter() - started)


async def deliver(scale: float) -> float:
    count = sized(5000, scale)
    with queue() as (huey, enqueue):
        enqueue(count)

        def consume() -> None:
            while task := huey.dequeue():
                huey.execute(task)

        return await rate(count, asyncio.to_thread(consume))
