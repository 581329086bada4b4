"""Table archival beside a batch script that is not crash-safe."""

import asyncio
import json
import random
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import uvloop

from bench.archival_sources import CUTOFF, Source, open_source
from bench.harness import PROBE, megabytes, scratch, serving, sized
from bench.row import HEADER, Noted, Row

CASES = 200_000
WRITES_A_SECOND = 100
_LONGEST = 60


@dataclass(frozen=True)
class Timing:
    rows: int
    seconds: float
    notes: dict[str, float]


def run_tidewheel(source: Source, folder: Path, probed: bool) -> Timing:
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
    """

    async def run() -> Timing:
        async with serving(job + PROBE * probed, folder) as daemon:
            # A daemon imports the engine and its driver once, not for every run.
            await daemon.client.call("tables.verify", name="bench")
            async with daemon.probed(_LONGEST) if probed else nullcontext() as lateness:
                started = time.perf_counter()
                ran = await daemon.client.run_job("bench", wait=True)
                seconds = time.perf_counter() - started
            if ran.status != "green":
                raise RuntimeError(ran.error or ran.summary)
            notes = {"peak {:.0f} MB": megabytes(daemon.process.pid, "VmHWM")}
            if lateness:
                notes["messages at worst {:.0f} ms late"] = max(lateness) * 1000
            return Timing(ran.processed, seconds, notes)

    return uvloop.run(run())


def run_script(source: Source, folder: Path) -> Timing:
    started = time.perf_counter()
    rows = uvloop.run(source.script())
    return Timing(rows, time.perf_counter() - started, {})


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


@dataclass(frozen=True)
class Case:
    """A row whose sides share one generated database."""

    name: str
    kind: str
    workload: str
    must: float | None = None
    aim: float | None = None
    scatter_days: int = 0
    writer: bool = False
    size: int = 1
    header = HEADER

    def run(self, scale: float, repeats: int | None, alone: bool) -> Iterator[str]:
        cases, moved = sized(CASES * self.size, scale), set()

        async def side(move: Callable[[Source, Path], Timing], whose: str, _: float) -> Noted:
            await source.reset()
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                done = asyncio.wrap_future(process.submit(move, source, folder))
                waits = {}
                if self.writer:
                    worst = await write_until(done, source, cases)
                    waits[f"{whose}worst wait {{:,.0f}} ms"] = worst * 1000
                timing = await done
            moved.add(timing.rows)
            if len(moved) > 1:
                raise RuntimeError(f"the sides moved different numbers of rows: {moved}")
            return Noted(
                timing.rows / timing.seconds, {"{:,} rows": timing.rows} | timing.notes | waits
            )

        with (
            scratch() as folder,
            open_source(self.kind, folder, cases, self.scatter_days) as source,
        ):
            yield from Row(
                self.name,
                f"{source.name}, {self.workload}",
                partial(side, partial(run_tidewheel, probed=self.writer), ""),
                {"script": partial(side, run_script, "the script's ")},
                self.must,
                self.aim,
                repeats=3 if self.size == 1 else 1,
            ).run(scale, repeats, alone)


ROWS = [
    case
    for kind, bounds in {"sqlite": (1, 1.6), "postgres": (1.2, 1.8)}.items()
    for case in (
        Case(kind, kind, "archiving 45% of 2.4 million rows", *bounds),
        Case(f"{kind}-scattered", kind, "dates scattered against the keys", scatter_days=90),
        Case(f"{kind}-writer", kind, "beside a live writer", writer=True),
        Case(f"{kind}-large", kind, "45% of 48 million rows", *bounds, size=20),
    )
]
