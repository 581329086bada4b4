"""What is done to the daemon."""

import asyncio
import mmap
import os
import random
import resource
import signal
import sqlite3
import sys
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from tidewheel import Stopping, StorageError


class Faults:
    def __init__(self, world, seed, sabotage):
        self.done = Counter()
        self.served = None
        self._rig = world.rig
        self._ledger = world.ledger
        self._chance = random.Random(seed)
        self._bag = []
        path = self._rig.folder / "offset"
        path.write_bytes(bytes(8))
        with open(path, "r+b") as file:
            self._offset = memoryview(mmap.mmap(file.fileno(), 8)).cast("q")
        self._env = {"SOAK_OFFSET": str(path), "SOAK_SABOTAGE": "1" if sabotage else ""}

    async def start(self):
        program = [sys.executable, Path(__file__).with_name("rigged.py")]
        self.served = await self._rig.launch(self._env, program=program)

    async def one_life(self):
        """Start the daemon, trouble it, and kill it: now and then before it is even ready."""
        await self.start()
        if self.done["kill -9"] % 10 == 9:
            await self._pause(0.7)
        else:
            await self.served.event("daemon.ready")
            for _ in range(2):
                await self._pause(0.6)
                fault = self._draw()
                await fault()
                self.done[fault.__name__.replace("_", " ")] += 1
            await self._pause(0.6)
        if await self.served.stop(signal.SIGKILL) != -signal.SIGKILL:
            self._ledger.complain("exited by itself", self.served.events[-1:])
        self.done["kill -9"] += 1

    def step(self, seconds):
        self._ledger.steps.append((time.time(), self._offset[0] / 1e6 + seconds))
        self._offset[0] += round(seconds * 1e6)

    async def killed_child(self):
        """A worker or a command, or the guardian that is their parent."""
        family = [self.served.process.pid]
        for pid in family:
            with suppress(OSError):
                family += map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
        with suppress(ProcessLookupError, IndexError):
            os.kill(self._chance.choice(family[1:]), signal.SIGKILL)

    async def reload(self):
        with suppress(Stopping, StorageError):
            await self._rig.client.reload()

    async def full_disk(self):
        """Files cannot be written past a size, so some writes stop half way."""
        pid, size = self.served.process.pid, self._chance.choice([1, 50_000, 1_000_000])
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
        await self._pause(0.6)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)

    async def locked_database(self):
        connection = sqlite3.connect(self._rig.database, timeout=30, isolation_level=None)
        with closing(connection) as intruder:
            intruder.execute("BEGIN IMMEDIATE")
            await asyncio.sleep(self._chance.choice([0.1, 0.3, 2.2]))

    async def clock_step(self):
        # It is drawn back toward the true time, so that the greeting's day does not end.
        self.step(self._chance.uniform(-2, 2) - self._offset[0] / 1e6)

    def _draw(self):
        """Every kind comes up once before any comes again."""
        if not self._bag:
            self._bag = [
                self.killed_child,
                self.reload,
                self.full_disk,
                self.locked_database,
                self.clock_step,
            ]
            self._chance.shuffle(self._bag)
        return self._bag.pop()

    async def _pause(self, longest):
        await asyncio.sleep(self._chance.uniform(0, longest))
