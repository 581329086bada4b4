"""The [daemon] table of the config."""

from pathlib import Path
from typing import Literal
from zoneinfo import ZoneInfo

import msgspec
import tzlocal

from tidewheel import locate
from tidewheel.actors.settings import Duration, Settings
from tidewheel.calendar.zones import load_zone
from tidewheel.errors import Invalid
from tidewheel.times import SECOND

Level = Literal["debug", "info", "warning", "error"]

NEED_A_RESTART = ("state_dir", "socket", "socket_group", "log_level")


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
