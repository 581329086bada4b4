"""The scheduler's punctuality under many jobs, and its cost when none is due."""

import asyncio
import time
from datetime import UTC, datetime

from bench.harness import PROBE, p99, serving, sized
from bench.peers import apscheduler
from bench.row import Row

_JOBS, _A_SECOND, _SECONDS = 10_000, 500, 8


def _shape(scale: float) -> tuple[int, float, float]:
    """How many jobs, the period of each, and for how long they are watched."""
    count = sized(_JOBS, scale)
    return count, count / _A_SECOND, max(_SECONDS * min(scale, 1), 0.5)


def _config(count: int, period: float, start: float) -> str:
    anchors = (round(start + number * period / count, 6) for number in range(count))
    return PROBE + "".join(
        f'[jobs.j{number}]\nevery = {period}\ntargets = ["probe"]\npayload = [{anchor}, {period}]\n'
        f'start = "{datetime.fromtimestamp(anchor, UTC).isoformat()}"\n'
        for number, anchor in enumerate(anchors)
    )


async def lateness(scale: float) -> float:
    count, period, seconds = _shape(scale)
    async with serving(_config(count, period, time.time() - period)) as daemon:
        await asyncio.sleep(seconds / 4)  # Slots that fell during start-up do not count.
        await daemon.timings()
        await asyncio.sleep(seconds)
        timings = await daemon.timings()
    if len(timings) < 0.9 * seconds * _A_SECOND:
        raise RuntimeError(f"only {len(timings)} of {seconds * _A_SECOND:.0f} slots fired")
    return p99(timings)


async def peer_lateness(scale: float) -> float:
    return await apscheduler.job_lateness(*_shape(scale))


async def idle(scale: float) -> float:
    count, period, seconds = _shape(scale)
    async with serving(_config(count, period, time.time() + 86_400)) as daemon:
        await daemon.timings()
        await asyncio.sleep(seconds / 4)
        before = daemon.cpu()
        await asyncio.sleep(seconds)
        return (daemon.cpu() - before) / seconds * 100


ROWS = [
    Row(
        "firing",
        "p99 lateness with 10,000 jobs, 500 firing a second",
        lateness,
        {"APScheduler": peer_lateness},
        must=0.5,
        unit="ms",
    ),
    Row("idle", "CPU with 10,000 jobs, none due", idle, must=0.5, unit="%", absolute=True),
]
