import asyncio
import os
import socket

import pytest

from tests.rig import TIDEWHEEL, Served


class Systemd:
    """The other end of NOTIFY_SOCKET."""

    def __init__(self, address):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(address.replace("@", "\0"))
        self.socket.setblocking(False)
        self.env = {"NOTIFY_SOCKET": address}

    async def hears(self, start):
        """The next notification that has a line which starts so."""
        while True:
            lines = (await asyncio.get_running_loop().sock_recv(self.socket, 4096)).decode()
            if any(line.startswith(start) for line in lines.split("\n")):
                return dict(line.split("=", 1) for line in lines.split("\n"))

    def heard(self):
        try:
            return [self.socket.recv(4096).decode(), *self.heard()]
        except BlockingIOError:
            return []


@pytest.fixture
def systemd(rig, request):
    found = Systemd(getattr(request, "param", "") + str(rig.folder / "notify"))
    with found.socket:
        yield found


@pytest.fixture
def spawn(rig):
    """Starts a process that prints events, and that ends with the rig."""

    async def start(*args, before=(), env=None, **options):
        process = await asyncio.create_subprocess_exec(
            *before,
            *TIDEWHEEL,
            *args,
            f"--config={rig.config}",
            env=os.environ | (env or {}),
            **{"stdout": asyncio.subprocess.PIPE} | options,
        )
        if process.stdout:
            rig.served.append(Served(process))
            return rig.served[-1]
        silent.append(process)
        return process

    silent = []
    yield start
    for process in silent:
        if process.returncode is None:
            process.kill()
