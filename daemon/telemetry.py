"""What the daemon tells about itself."""

import socket
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskStatus

from tidewheel.daemon.chronicle import Chronicle
from tidewheel.daemon.logs.logbook import logbook
from tidewheel.daemon.meters import Meters
from tidewheel.daemon.settings import DaemonSettings
from tidewheel.daemon.tracing import Tracer
from tidewheel.errors import Invalid

if TYPE_CHECKING:
    from tidewheel.daemon.tree import Daemon


class Telemetry:
    def __init__(self, daemon: "Daemon") -> None:
        settings = daemon.config.daemon
        logbook.keep_in(settings.state_dir, settings.log_megabytes * 1_000_000)
        self._daemon = daemon
        # Bound now, so that a port which is taken stops the daemon before any call has begun.
        self._listener = _listen(settings)
        self.meters = Meters(daemon.clock)
        self.tracer = Tracer(daemon.store.path)
        self._chronicle = Chronicle(daemon.clock, self.tracer)
        daemon.store.on_commit.append(self._chronicle.heard)
        daemon.store.on_events.append(self.meters.heard)

    async def serve_metrics(self, task_status: TaskStatus[None]) -> None:
        if self._listener is None:
            task_status.started()
            return
        from tidewheel.daemon.metrics import listening

        async with listening(self._daemon, self._listener):
            task_status.started()
            await anyio.sleep_forever()

    def close(self) -> None:
        self._chronicle.summarise()
        self.tracer.close()
        if self._listener:
            self._listener.close()


def _listen(settings: DaemonSettings) -> socket.socket | None:
    address = settings.metrics_address()
    if address is None:
        return None
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        raise Invalid(
            f'daemon.metrics_listen = "{settings.metrics_listen}": {error.strerror}; '
            "choose a free port on one of this host's addresses"
        ) from None
