"""APScheduler 3 with the SQLAlchemy store, on SQLite in WAL mode."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers.background import BackgroundScheduler
from sqlalchemy import create_engine

from bench.harness import instants, p99, rate, scratch, sized, until

_lateness: list[float] = []


def probe(anchor: float, period: float = float("inf")) -> None:
    _lateness.append((time.time() - anchor) % period)


@contextmanager
def paused() -> Iterator[BackgroundScheduler]:
    _lateness.clear()
    with scratch() as folder:
        engine = create_engine(f"sqlite:///{folder}/jobs.db")
        with engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        scheduler = BackgroundScheduler(
            jobstores={"default": SQLAlchemyJobStore(engine=engine)},
            job_defaults={"misfire_grace_time": None},
            timezone=UTC,
        )
        scheduler.start(paused=True)
        try:
            yield scheduler
        finally:
            scheduler.pause()
            time.sleep(0.2)  # Its thread may still be updating the store.
            scheduler.shutdown()


async def _call_once_each(scheduler: BackgroundScheduler, dues: list[float]) -> float:
    for due in dues:
        scheduler.add_job(probe, "date", [due], run_date=datetime.fromtimestamp(due, UTC))
    scheduler.resume()
    return await rate(len(dues), until(lambda: len(_lateness) == len(dues), 0.05))


async def deliver(scale: float) -> float:
    with paused() as scheduler:
        return await _call_once_each(scheduler, [time.time()] * sized(2000, scale))


async def lateness(seconds: float, scale: float) -> float:
    with paused() as scheduler:
        await _call_once_each(scheduler, instants(seconds * scale))
        return p99(_lateness)


async def job_lateness(count: int, period: float, seconds: float) -> float:
    with paused() as scheduler:
        start = time.time() + 1 + count / 700
        for number in range(count):
            anchor = start + number * period / count
            first = datetime.fromtimestamp(anchor, UTC)
            scheduler.add_job(probe, "interval", [anchor, period], seconds=period, start_date=first)
        if time.time() > start:
            raise RuntimeError("the jobs were still being added at their first slot")
        scheduler.resume()
        await asyncio.sleep(start + seconds - time.time())
        return p99(_lateness)
