"""The parent of every process that the daemon starts, so that none outlives the daemon.

It runs as a script, on the standard library alone, with a packet socket on standard input. It
holds a lock until the last child is dead, and the next daemon's guardian waits for that lock.
Children are marked in their environment, which finds those that left their process group, and
all of them if this process is killed as well.
"""

import fcntl
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

MARK = "TIDEWHEEL_GUARDIAN"
LONGEST_ORDER = 1 << 18


class Guard:
    def __init__(self, daemon: socket.socket, mark: str) -> None:
        self._daemon = daemon
        self._mark = mark
        self._children: dict[int, subprocess.Popen[bytes]] = {}
        self._tickets: dict[int, int] = {}
        self._poll = select.poll()

    def serve(self) -> None:
        self._poll.register(self._daemon, select.POLLIN)
        self._daemon.send(b"ready")
        while True:
            for fd, _ in self._poll.poll():
                if fd in self._tickets:
                    self._reap(fd)
                    continue
                order, fds, _, _ = socket.recv_fds(self._daemon, LONGEST_ORDER, 3)
                if not order:
                    return
                ticket, *details = json.loads(order)
                if len(details) > 1:
                    self._spawn(ticket, fds, *details)
                elif ticket in self._children:
                    _signal_group(self._children[ticket].pid, details[0])

    def kill_all(self) -> None:
        for child in self._children.values():
            _signal_group(child.pid, signal.SIGKILL)
        for child in self._children.values():
            child.wait()

    def _spawn(self, ticket: int, fds: list[int], *details: Any) -> None:
        argv, cwd, env = details
        try:
            stdin, stdout, stderr = fds
            child = subprocess.Popen(
                argv,
                cwd=cwd,
                env={**env, MARK: self._mark},
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            self._daemon.send(json.dumps([ticket, None, str(error)]).encode())
            return
        finally:
            for fd in fds:
                os.close(fd)
        self._children[ticket] = child
        pidfd = os.pidfd_open(child.pid)
        self._tickets[pidfd] = ticket
        self._poll.register(pidfd, select.POLLIN)

    def _reap(self, pidfd: int) -> None:
        self._poll.unregister(pidfd)
        os.close(pidfd)
        ticket = self._tickets.pop(pidfd)
        child = self._children.pop(ticket)
        # Before it is reaped, while its number cannot have passed to another group.
        _signal_group(child.pid, signal.SIGKILL)
        self._daemon.send(json.dumps([ticket, child.wait(), None]).encode())


def _signal_group(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def _sweep(mark: str) -> None:
    """Kill every process that carries this guardian's mark, and wait until none is left."""
    entry = f"{MARK}={mark}".encode()
    found = True
    while found:
        found = False
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as environ:
                if entry in environ.read().split(b"\0"):
                    os.killpg(os.getpgid(pid), signal.SIGKILL)
                    found = True
        if found:
            time.sleep(0.005)


def main(lock_path: str) -> None:
    # Not SIG_IGN, which children would inherit.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    lock = os.open(lock_path, os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(lock, fcntl.LOCK_EX)
    mark = f"{os.fstat(lock).st_dev}:{os.fstat(lock).st_ino}"
    _sweep(mark)
    guard = Guard(socket.socket(fileno=0), mark)
    try:
        with suppress(ConnectionError):
            guard.serve()
    finally:
        guard.kill_all()
        _sweep(mark)


if __name__ == "__main__":
    main(sys.argv[1])
