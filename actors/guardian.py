"""The guardian actor: starts and signals child processes through the guardian process."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import anyio

from tidewheel.actors import guardian_process
from tidewheel.actors.runtime import Actor, Ready

KILL_AFTER = 2.0


@dataclass(frozen=True)
class Exit:
    """A status; or why the program never started; or neither, if the guardian lost it."""

    status: int | None = None
    error: str | None = None

    @property
    def lost(self) -> bool:
        return self.status is None and self.error is None

    def __str__(self) -> str:
        if self.status is None:
            return f"could not start: {self.error}" if self.error else "the guardian process died"
        if self.status >= 0:
            return f"exit status {self.status}"
        return f"killed by signal {-self.status} ({signal.strsignal(-self.status)})"


class Child:
    """A process and its whole group. What is left of the group is killed when the process ends."""

    def __init__(self, guardian: "Guardian", ticket: int) -> None:
        self.exit: asyncio.Future[Exit] = asyncio.get_running_loop().create_future()
        self.stopping = False
        self._guardian = guardian
        self._ticket = ticket

    async def wait(self) -> Exit:
        return await asyncio.shield(self.exit)

    def stop(self) -> None:
        self._signal(signal.SIGTERM)
        asyncio.get_running_loop().call_later(KILL_AFTER, self.kill)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        self.stopping = True
        if not self.exit.done():
            self._guardian.order([self._ticket, number])


class Guardian(Actor[None]):
    name = "guardian"

    def __init__(self, lock: Path) -> None:
        super().__init__()
        self._lock = lock
        self._tickets = count(1)
        self._children: dict[int, Child] = {}
        self._orders: deque[tuple[int, bytes, list[int]]] = deque()
        self._socket: socket.socket | None = None
        self._gone = False

    def spawn(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        *,
        stdin: int,
        stdout: int,
        stderr: int,
    ) -> Child:
        """The caller keeps its descriptors, and may close them at once."""
        ticket = next(self._tickets)
        fds = [os.dup(fd) for fd in (stdin, stdout, stderr)]
        child = self._children[ticket] = Child(self, ticket)
        self.order([ticket, argv, str(cwd), env], fds)
        return child

    def order(self, words: list[object], fds: Sequence[int] = ()) -> None:
        ticket = words[0]
        assert isinstance(ticket, int)
        self._orders.append((ticket, json.dumps(words).encode(), list(fds)))
        if self._socket and len(self._orders) == 1:
            self._send(self._socket)

    async def run(self, ready: Ready) -> None:
        loop = asyncio.get_running_loop()
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-IS", guardian_process.__file__, self._lock],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        try:
            ours.setblocking(False)
            await anyio.wait_readable(ours)
            self._gone = ours.recv(16) != b"ready"
            if not self._gone:
                # Whatever an earlier guardian started is dead by now.
                for ticket in self._children.keys() - {o[0] for o in self._orders if o[2]}:
                    self._exited(ticket, Exit())
                self._socket = ours
                loop.add_reader(ours.fileno(), self._receive, ours)
                self._send(ours)
                ready()
            while not self._gone:
                await self.mailbox.take()
            raise ChildProcessError("the guardian process ended")
        finally:
            self._socket = None
            loop.remove_reader(ours.fileno())
            loop.remove_writer(ours.fileno())
            ours.close()
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(process.wait)

    def _send(self, channel: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        loop.remove_writer(channel.fileno())
        while self._orders:
            ticket, packet, fds = self._orders[0]
            try:
                socket.send_fds(channel, [packet], fds)
            except BlockingIOError:
                loop.add_writer(channel.fileno(), self._send, channel)
                return
            except ConnectionError:
                return
            except OSError as error:
                self._exited(ticket, Exit(error=str(error)))
            self._orders.popleft()
            for fd in fds:
                os.close(fd)

    def _receive(self, channel: socket.socket) -> None:
        try:
            while packet := channel.recv(1 << 16):
                ticket, status, error = json.loads(packet)
                self._exited(ticket, Exit(status, error))
        except BlockingIOError:
            return
        except ConnectionError:
            pass
        self._gone = True
        self.mailbox.wake()

    def _exited(self, ticket: int, exit: Exit) -> None:
        if child := self._children.pop(ticket, None):
            child.exit.set_result(exit)
