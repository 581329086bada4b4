"""Table archival against an unsafe batch script: python -m bench.archival --help"""

import argparse
import asyncio
import json
import os
import random
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import uvloop

from bench.archival_sources import CUTOFF, Source, open_source
from bench.harness import megabytes, scratch, serving

CASES = 200_000
WRITES_A_SECOND = 100
SCATTER_DAYS = {"plain": 0, "writer": 0, "scattered": 90}


@dataclass(frozen=True)
class Timing:
    rows: int
    seconds: float
    peak_megabytes: float
    worst_wait: float = 0


def run_tidewheel(source: Source, folder: Path, workers: int) -> Timing:
    """Tidewheel's side: one run in a real daemon, timed from its client."""
    job = f"""
        [jobs.bench]
        type = "archive-tables"
        source = {json.dumps(source.source)}
        into = {json.dumps(source.into)}
        table = "work"
        date_column = "resolved_at"
        before = "{CUTOFF}Z"
        where = "status = 'Resolved'"
        children = [{{ table = "history", column = "work_id" }}]
        workers = {workers}
    """

    async def run() -> Timing:
        async with serving(job, folder) as daemon:
            # A daemon imports the engine and its driver once, not for every run.
            await daemon.client.call("tables.verify", name="bench")
            started = time.perf_counter()
            ran = await daemon.client.run_job("bench", wait=True)
            seconds = time.perf_counter() - started
            if ran.status != "green":
                raise RuntimeError(ran.error or ran.summary)
            return Timing(ran.processed, seconds, megabytes(daemon.process.pid, "VmHWM"))

    return uvloop.run(run())


def run_script(source: Source, folder: Path, workers: int) -> Timing:
    started = time.perf_counter()
    rows = uvloop.run(source.script())
    return Timing(rows, time.perf_counter() - started, megabytes(os.getpid(), "VmHWM"))


async def write_until(done: asyncio.Future[Timing], source: Source, cases: int) -> float:
    """Update cases all over the table, the due ones too. Returns the longest that one took."""
    worst, chance = 0.0, random.Random(1)
    async with source.application() as execute:
        while not done.done():
            started = time.perf_counter()
            await execute(
                f"UPDATE work SET body = upper(body) WHERE id = {chance.randint(1, cases)}"
            )
            worst = max(worst, time.perf_counter() - started)
            await asyncio.sleep(1 / WRITES_A_SECOND)
    return worst


async def measure(source: Source, folder: Path, options: argparse.Namespace, writer: bool) -> str:
    timings: dict[object, list[Timing]] = {run_script: [], run_tidewheel: []}
    for _ in range(options.repeats):
        for side in run_script, run_tidewheel:
            await source.reset()
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                done = asyncio.wrap_future(process.submit(side, source, folder, options.workers))
                worst = await write_until(done, source, options.cases) if writer else 0
                timing = await done
            timings[side].append(Timing(timing.rows, timing.seconds, timing.peak_megabytes, worst))
    script, ours = timings.values()
    if len({timing.rows for timing in script + ours}) != 1:
        raise RuntimeError(f"the two sides moved different rows: {script}, {ours}")
    theirs, rate = (median(t.rows / t.seconds for t in side) for side in (script, ours))
    line = (
        f"{ours[0].rows:,} rows: script {theirs:,.0f}/s, Tidewheel {rate:,.0f}/s, "
        f"{rate / theirs:.2f}×, peak {max(t.peak_megabytes for t in ours):.0f} MB"
    )
    if writer:
        waits = [max(t.worst_wait for t in side) * 1000 for side in (script, ours)]
        line += f", worst wait {waits[1]:.0f} ms (script {waits[0]:.0f} ms)"
    return line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["sqlite", "postgres"], action="append")
    parser.add_argument("--case", choices=list(SCATTER_DAYS), action="append")
    parser.add_argument("--scale", type=float, default=1, help="1 is 2.4 million rows, 45%% due")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    options.cases = round(CASES * options.scale)
    for kind in options.backend or ["sqlite", "postgres"]:
        for case in options.case or SCATTER_DAYS:
            with (
                scratch() as folder,
                open_source(kind, folder, options.cases, SCATTER_DAYS[case]) as source,
            ):
                line = asyncio.run(measure(source, folder, options, case == "writer"))
            print(f"{source.name}, {case}, {line}", flush=True)


if __name__ == "__main__":
    main()
