"""A folder with a config, and a real daemon on it: as a process, or in this one on a test clock."""

import asyncio
import json
import os
import shutil
import signal
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

from tidewheel import AsyncClient
from tidewheel.actors.store import views
from tidewheel.daemon import tree
from tidewheel.daemon.config import load
from tidewheel.times import parse_duration, parse_instant

TIDEWHEEL = [sys.executable, "-m", "tidewheel"]
ROOT = Path(__file__).parent.parent


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except OSError:
        return False


async def gone(pid):
    """Returns once the process has ended."""
    with suppress(ProcessLookupError):
        fd, ended = os.pidfd_open(pid), asyncio.Event()
        asyncio.get_running_loop().add_reader(fd, ended.set)
        try:
            await ended.wait()
        finally:
            asyncio.get_running_loop().remove_reader(fd)
            os.close(fd)


class Held(SimpleNamespace):
    """A call that a `held` handler has announced. It goes on when it is given an order."""

    def order(self, **order):
        self.writer.write(json.dumps(order).encode())
        self.writer.close()


class Served:
    """A daemon's process and its log."""

    def __init__(self, process):
        self.process = process
        self.events = []
        self._news = asyncio.Condition()
        self._ended = False
        self.reading = asyncio.create_task(self._read())

    async def _read(self):
        async for line in self.process.stdout:
            self.events.append(json.loads(line))
            async with self._news:
                self._news.notify_all()
        self._ended = True
        async with self._news:
            self._news.notify_all()

    def logged(self, name, **fields):
        wanted = {"event": name, **fields}.items()
        return [event for event in self.events if wanted <= event.items()]

    async def event(self, name, count=1, **fields):
        async with self._news:
            await self._news.wait_for(
                lambda: self._ended or len(self.logged(name, **fields)) >= count
            )
        assert len(self.logged(name, **fields)) >= count, f"no {name} in {self.events[-5:]}"
        return self.logged(name, **fields)[count - 1]

    async def stop(self, number=signal.SIGTERM):
        with suppress(ProcessLookupError):
            self.process.send_signal(number)
        return await self.ended()

    async def kill(self):
        await self.stop(signal.SIGKILL)

    async def ended(self):
        await self.reading
        return await self.process.wait()


class Rig:
    def __init__(self, folder):
        self.folder = folder
        self.config = folder / "config.toml"
        self.socket = folder / "control.sock"
        self.database = folder / "state" / "tidewheel.db"
        self.client = AsyncClient(self.socket)
        self.calls = asyncio.Queue()
        self.served = []
        self.daemon = None
        shutil.copy(Path(__file__).with_name("handlers.py"), folder)

    async def open(self):
        async def announced(reader, writer):
            if line := await reader.readline():
                self.calls.put_nowait(Held(**json.loads(line), writer=writer))

        self._server = await asyncio.start_unix_server(
            announced, self.folder / "calls.sock", backlog=1000
        )

    async def close(self):
        await self.client.close()
        for served in self.served:
            await served.kill()
        self._server.close()

    def write(self, toml, daemon=""):
        head = '[daemon]\nstate_dir = "state"\nsocket = "control.sock"\ntimezone = "UTC"\n'
        self.config.write_text(f"{head}{daemon}\n{toml}")

    async def launch(self, env=None, wrapper=(), program=TIDEWHEEL):
        """Start the daemon's process, without waiting for it to be ready."""
        process = await asyncio.create_subprocess_exec(
            *wrapper,
            *program,
            "serve",
            f"--config={self.config}",
            stdout=asyncio.subprocess.PIPE,
            env=os.environ | (env or {}),
            limit=1 << 22,
        )
        self.served.append(Served(process))
        return self.served[-1]

    async def serve(self, toml=None, daemon="", **options):
        if toml is not None:
            self.write(toml, daemon)
        served = await self.launch(**options)
        await served.event("daemon.ready")
        return served

    async def cli(self, *args, stdin=None, env=None):
        process = await asyncio.create_subprocess_exec(
            *TIDEWHEEL,
            *map(str, args),
            stdin=asyncio.subprocess.PIPE if stdin else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            env=os.environ | {"TIDEWHEEL_SOCKET": str(self.socket)} | (env or {}),
            cwd=self.folder,
        )
        out, err = await process.communicate(stdin or None)
        return SimpleNamespace(status=process.returncode, out=out.decode(), err=err.decode())

    async def json(self, *args):
        done = await self.cli(*args, "--json")
        assert done.status == 0, done.err
        return json.loads(done.out)

    async def ended(self, message):
        return (await self.client.wait(getattr(message, "id", message))).messages[0]

    async def result(self, target, payload=None, **options):
        return await self.ended(await self.client.send(target, payload, **options))

    def ledger(self):
        path = self.folder / "ledger"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    @asynccontextmanager
    async def on_clock(self, clock, toml=None, daemon=""):
        """The daemon in this process. Enter it in the test: a task group cannot span a fixture."""
        if toml is not None:
            self.write(toml, daemon)
        self.clock = clock
        async with tree.running(load(self.config), clock) as self.daemon:
            await self.settle(calls=False)
            yield self.daemon
        await self.client.close()

    async def settle(self, calls=True):
        """Returns once the actors have nothing left to do, nor, with `calls`, the targets."""
        daemon = self.daemon
        actors = daemon.supervisor.actors
        while True:
            for actor in actors:
                if not actor.mailbox.idle:
                    await actor.mailbox.ping()
            await asyncio.sleep(0)
            if all(actor.mailbox.idle for actor in actors):
                if not (calls and self._has_work()):
                    return
                await self._next_commit()

    def _has_work(self):
        now, steady = self.clock.now(), self.clock.monotonic()
        return any(
            any(len(runner.running) > len(runner.reserved) for runner in lane.runners)
            or (
                lane.runner
                and lane.next_due is not None
                and lane.next_due <= now
                and not (lane.pace and lane.pace.wait(steady))
            )
            for lane in self.daemon.queue.lanes.values()
        )

    async def _next_commit(self):
        committed = asyncio.Event()
        self.daemon.store.on_commit.append(listener := lambda _: committed.set())
        await committed.wait()
        self.daemon.store.on_commit.remove(listener)

    async def advance(self, span, calls=True):
        """Let time pass, stopping at every alarm on the way."""
        await self.advance_to(self.clock.now() + parse_duration(span), calls)

    async def advance_to(self, end, calls=True):
        end = parse_instant(end) if isinstance(end, str) else end
        await self.settle(calls)
        while self.clock.now() < end:
            upcoming = min(self.daemon.timers.next_deadline() or end, end)
            self.clock.advance(max(upcoming - self.clock.now(), 0))
            await self.settle(calls)

    async def counted(self):
        """The counters that `status` reads, and the same figures counted row by row."""
        query = "SELECT target, state, count(*) FROM messages GROUP BY 1, 2"

        def both(db):
            kept = {(t, s): n for t, row in views.counts(db).items() for s, n in row.items() if n}
            return kept, {(target, state): n for target, state, n in db.execute(query)}

        return await self.daemon.store.read(both)
