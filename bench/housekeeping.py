"""Archiving and deleting messages, beside the delivery rate: python -m bench.housekeeping"""

import argparse
import asyncio
import time
from datetime import UTC, datetime

import uvloop

from bench.harness import PROBE, Daemon, megabytes, messages, p99, scratch, serving, target

CONFIG = PROBE + target(concurrency=500, retention="0s")
PROBES_A_SECOND = 200
SLOWEST = 20_000  # messages a second; the probes last for a run as slow as this


async def watch(daemon: Daemon, job: str, count: int) -> tuple[float, float]:
    """Run the job beside the probe. Returns its rate, and the p99 lateness meanwhile."""
    await daemon.timings()
    probes = round(PROBES_A_SECOND * (1 + count / SLOWEST))
    start = time.time() + 0.5 + probes / 20_000
    dues = (datetime.fromtimestamp(start + n / PROBES_A_SECOND, UTC) for n in range(probes))
    await daemon.fill({"target": "probe", "at": due} for due in dues)
    await asyncio.sleep(start - time.time())
    started = time.perf_counter()
    run = await daemon.client.run_job(job, wait=True)
    seconds = time.perf_counter() - started
    lateness = await daemon.timings()
    if run.status != "green" or run.processed < count:
        raise RuntimeError(f"{run.status}: {run.error or run.summary}")
    if seconds > probes / PROBES_A_SECOND:
        raise RuntimeError(f"the run took {seconds:.0f} s, and outlasted the probes")
    return run.processed / seconds, p99(lateness)


async def measure(kind: str, count: int, keyed: bool) -> str:
    config = f'{CONFIG}[jobs.bench]\ntype = "{kind}-messages"\n'
    backlog = messages(count)
    if keyed:
        backlog = (message | {"key": f"transfer-{n}"} for n, message in enumerate(backlog))
    with scratch() as folder:
        async with serving(config, folder) as daemon:
            await daemon.client.disable_job("standard-delete")
            delivery = await daemon.drain(backlog)
        # A new process, so that its peak memory is the job's own.
        async with serving(config, folder) as daemon:
            idle = megabytes(daemon.process.pid)
            rate, lateness = await watch(daemon, "bench", count)
            peak = megabytes(daemon.process.pid, "VmHWM")
    return (
        f"{kind}, {count:,} messages: {rate:,.0f}/s, delivery {delivery:,.0f}/s, "
        f"{rate / delivery:.2f}×, p99 lateness {lateness:.1f} ms, "
        f"peak {peak - idle:.0f} MB above idle"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=2_000_000)
    parser.add_argument("--job", choices=["archive", "delete"], action="append")
    parser.add_argument("--keyed", action="store_true", help="give every message a key")
    options = parser.parse_args()
    if options.messages < 1:
        parser.error(f"--messages is {options.messages}; it must be at least 1")
    for kind in options.job or ["archive", "delete"]:
        print(uvloop.run(measure(kind, options.messages, options.keyed)), flush=True)


if __name__ == "__main__":
    main()
