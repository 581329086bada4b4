"""For commands that must work when the daemon does not: its state folder, and a time limit."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from tidewheel import locate
from tidewheel.client import Client
from tidewheel.daemon.cli.options import given
from tidewheel.errors import ConnectionLost, NoDaemon

SYSTEM_STATE = Path("/var/lib/tidewheel")


def config_path() -> str | None:
    return given("config") or os.environ.get("TIDEWHEEL_CONFIG") or None


def state_folder() -> Path:
    """The config's, read without its secrets; or else that of the daemon that would be asked."""
    own = Path(locate.default_state_dir())
    if config := config_path():
        daemon = locate.read_toml(config).get("daemon")
        named = daemon.get("state_dir") if isinstance(daemon, dict) else None
        return Path(locate.beside(config, str(named))) if named else own
    if os.path.exists(locate.default_socket()):
        return own
    if os.path.exists(locate.SYSTEM_SOCKET):
        return SYSTEM_STATE
    return SYSTEM_STATE if SYSTEM_STATE.exists() and not own.exists() else own


@contextmanager
def patience(seconds: float) -> Iterator[None]:
    """A hung daemon, or systemd on behalf of one that cannot start, accepts and never answers."""
    path = locate.find_socket(given("socket"), given("config"))
    meta = click.get_current_context().meta
    with Client(path, timeout=seconds or None) as meta["client"]:
        try:
            yield
        except ConnectionLost:
            raise NoDaemon(
                f"the daemon at {path} gave no answer within {seconds:g}s; see `tidewheel logs`"
            ) from None
        finally:
            del meta["client"]
