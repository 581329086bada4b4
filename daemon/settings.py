"""The [daemon] table of the config."""

import grp
from contextlib import suppress
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import msgspec
import tzlocal

from tidewheel import locate
from tidewheel.actors.settings import Duration, Settings
from tidewheel.calendar.zones import load_zone
from tidewheel.daemon.logs.events import Level
from tidewheel.errors import Invalid
from tidewheel.times import SECOND

NEED_A_RESTART = (
    "state_dir",
    "socket",
    "socket_group",
    "log_level",
    "log_megabytes",
    "metrics_listen",
)


def _host_zone() -> ZoneInfo:
    try:
        return load_zone(tzlocal.get_localzone_name() or "UTC")
    except (LookupError, Invalid) as error:
        raise Invalid(f"the host's time zone is unclear ({error}); set timezone") from None


class DaemonSettings(Settings, frozen=True, kw_only=True):
    state_dir: Path = msgspec.field(default_factory=lambda: Path(locate.default_state_dir()))
    socket: Path = msgspec.field(default_factory=lambda: Path(locate.default_socket()))
    socket_group: str | None = None
    timezone: ZoneInfo = msgspec.field(default_factory=_host_zone)
    shutdown_grace: Duration = Duration(30 * SECOND)
    log_level: Level = "info"
    log_megabytes: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 32
    metrics_listen: str | None = None

    def __post_init__(self) -> None:
        self.metrics_address()
        if self.socket_group is not None:
            where = f'socket_group = "{self.socket_group}"'
            try:
                grp.getgrnam(self.socket_group)
            except (KeyError, ValueError):
                raise Invalid(f"{where}: there is no such group") from None
            if self.socket.is_relative_to(self.state_dir):
                raise Invalid(f"{where} cannot enter state_dir; put the socket elsewhere")

    def metrics_address(self) -> tuple[str, int] | None:
        if self.metrics_listen is None:
            return None
        with suppress(ValueError):
            parts = urlsplit(f"//{self.metrics_listen}")
            if parts.hostname and parts.port is not None and not parts.path:
                return parts.hostname, parts.port
        raise Invalid(
            f'metrics_listen = "{self.metrics_listen}" needs a host and a port, '
            'like "127.0.0.1:9464" or "[::1]:9464"'
        )
