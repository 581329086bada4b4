"""Archiving and deleting the daemon's own messages, beside the rate at which it delivers."""

import time
from collections.abc import Callable, Iterable
from functools import partial

from bench.harness import (
    PROBE,
    Daemon,
    keyed,
    megabytes,
    messages,
    p99,
    rate,
    scratch,
    serving,
    sized,
    target,
)
from bench.row import Noted, Row

CONFIG = PROBE + target(concurrency=500, retention="0s")
SLOWEST = 10_000  # messages a second; the probes last for a run as slow as this

Backlog = Callable[[int], Iterable[dict]]


async def watch(daemon: Daemon, job: str, count: int) -> tuple[float, float]:
    """Run the job beside the probe. Returns its rate, and the p99 lateness meanwhile."""
    async with daemon.probed(1 + count / SLOWEST) as lateness:
        started = time.perf_counter()
        run = await daemon.client.run_job(job, wait=True)
        seconds = time.perf_counter() - started
    if run.status != "green" or run.processed < count:
        raise RuntimeError(f"{run.status}: {run.error or run.summary}")
    return run.processed / seconds, p99(lateness)


async def delivery(backlog: Backlog, usual: int, scale: float) -> float:
    async with serving(CONFIG) as daemon:
        return await daemon.drain(backlog(sized(usual // 4, scale)))


async def sending(backlog: Backlog, usual: int, scale: float) -> float:
    count = sized(usual, scale)
    async with serving(CONFIG) as daemon:
        await daemon.client.pause("work")
        return await rate(count, daemon.fill(backlog(count)))


async def removal(kind: str, backlog: Backlog, usual: int, scale: float) -> Noted:
    config, count = f'{CONFIG}[jobs.bench]\ntype = "{kind}-messages"\n', sized(usual, scale)
    with scratch() as folder:
        async with serving(config, folder) as daemon:
            await daemon.client.disable_job("standard-delete")
            await daemon.drain(backlog(count))
        # A new process, so that its peak memory is the job's own.
        async with serving(config, folder) as daemon:
            idle = megabytes(daemon.process.pid)
            figure, lateness = await watch(daemon, "bench", count)
            peak = megabytes(daemon.process.pid, "VmHWM") - idle
    return Noted(figure, {"p99 lateness {:.1f} ms": lateness, "{:.0f} MB above idle": peak})


def _row(kind: str, suffix: str, workload: str, backlog: Backlog, usual: int) -> Row:
    peers = {"delivery": partial(delivery, backlog, usual)}
    if backlog is keyed:  # Only then is sending the slower of the two.
        peers["sending"] = partial(sending, backlog, usual)
    ours = partial(removal, kind, backlog, usual)
    return Row(kind + suffix, f"`{kind}-messages`, {workload}", ours, peers, 2, repeats=1)


ROWS = [
    _row(kind, *case)
    for case in [
        ("", "two million", messages, 2_000_000),
        ("-keyed", "500,000 with random keys", keyed, 500_000),
    ]
    for kind in ("archive", "delete")
]
