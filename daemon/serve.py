"""`tidewheel serve`: runs the daemon until a signal ends it."""

import gc
import os
import resource
import signal
import sys
from contextlib import suppress

import anyio
import structlog

from tidewheel.actors.clock import Clock
from tidewheel.daemon import heartbeat, systemd
from tidewheel.daemon.cli.text import plain
from tidewheel.daemon.config import Config
from tidewheel.daemon.logs.logbook import logbook
from tidewheel.daemon.tree import Daemon, running
from tidewheel.errors import TidewheelError, describe
from tidewheel.times import SECOND

log = structlog.get_logger()

_DESCRIPTORS = 65_536
# After the grace period: for calls to be stopped, and their outcomes stored.
_TO_WIND_UP = 30 * SECOND


def serve(config: Config) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS)), hard))
    # SQLite's thread gives up the GIL at every row, and by default waits 5 ms to get it back.
    sys.setswitchinterval(0.0005)
    # A batch makes thousands of short-lived objects, which need no collector.
    gc.set_threshold(10_000)
    with logbook.opened(config.daemon.log_level):
        try:
            anyio.run(_serve, config, backend_options={"use_uvloop": True})
        except Exception as error:
            foreseen = isinstance(error, TidewheelError)
            log.error("daemon.failed", error=describe(error), exc_info=not foreseen)
            systemd.notify(f"STATUS=failed: {plain(describe(error))}")
            raise


async def _serve(config: Config) -> None:
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async with running(config, Clock()) as daemon, anyio.create_task_group() as group:
            await group.start(daemon.telemetry.serve_metrics)
            gc.freeze()  # A full collection of all that was imported would make messages late.
            log.info("daemon.ready", pid=os.getpid(), socket=str(config.daemon.socket))
            systemd.notify("READY=1", "STATUS=started")
            group.start_soon(heartbeat.beat, daemon)
            group.start_soon(heartbeat.report, daemon)

            async def stop() -> None:
                log.info("daemon.stopping")
                needed = daemon.config.daemon.shutdown_grace + _TO_WIND_UP
                systemd.notify("STOPPING=1", "STATUS=stopping", f"EXTEND_TIMEOUT_USEC={needed}")
                await daemon.drain()
                group.cancel_scope.cancel()

            async for number in signals:
                if number == signal.SIGHUP:
                    group.start_soon(_reload, daemon)
                elif daemon.stopping:  # A second signal skips the grace period.
                    group.cancel_scope.cancel()
                else:
                    group.start_soon(stop)
    log.info("daemon.stopped")


async def _reload(daemon: Daemon) -> None:
    with suppress(Exception):  # It has been logged, and the old config stays.
        await daemon.reload("SIGHUP")
