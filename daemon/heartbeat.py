"""Keeps asking the actors whether they answer, and tells systemd how things stand."""

import os

import anyio

from tidewheel.daemon import systemd
from tidewheel.daemon.cli.text import plain
from tidewheel.daemon.commands.daemon import status_of
from tidewheel.daemon.tree import Daemon
from tidewheel.errors import describe
from tidewheel.wire import Status

_EVERY = 2.0
_LONGEST_STATUS = 300


async def beat(daemon: Daemon) -> None:
    """With a failing disk the actors still answer, and rightly so: a kill would mend nothing."""
    period = systemd.watchdog_period()
    while True:
        await daemon.supervisor.ping()
        if period:
            systemd.notify("WATCHDOG=1")
        await anyio.sleep(min(_EVERY, period / 4) if period else _EVERY)


async def report(daemon: Daemon) -> None:
    """Keeps the line in `systemctl status` up to date."""
    while os.environ.get("NOTIFY_SOCKET"):
        try:
            line = _summary(await status_of(daemon))
        except Exception as error:  # A status line is no reason to end the daemon.
            line = f"unknown: {describe(error)}"
        systemd.notify(f"STATUS={plain(line)[:_LONGEST_STATUS]}")
        await anyio.sleep(_EVERY)


def _summary(status: Status) -> str:
    counts = (f"{status.messages[s]:,} {s}" for s in ("scheduled", "running", "failed"))
    word = "stopping" if status.stopping else "healthy" if status.healthy else "unhealthy"
    return f"{word}: {'; '.join(status.problems) or ', '.join(counts)}"
