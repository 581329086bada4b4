"""What the daemon tells about itself."""

from typing import TYPE_CHECKING

from tidewheel.daemon.chronicle import Chronicle

if TYPE_CHECKING:
    from tidewheel.daemon.tree import Daemon


class Telemetry:
    def __init__(self, daemon: "Daemon") -> None:
        self._chronicle = Chronicle(daemon.clock)
        daemon.store.on_commit.append(self._chronicle.heard)

    def close(self) -> None:
        self._chronicle.summarise()
