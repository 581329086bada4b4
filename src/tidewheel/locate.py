"""Where the daemon's state and socket are."""

import os

from tidewheel.errors import Invalid

SYSTEM_SOCKET = "/run/tidewheel/control.sock"


def default_state_dir() -> str:
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(home, "tidewheel")


def default_socket() -> str:
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    folder = os.path.join(runtime, "tidewheel") if runtime else default_state_dir()
    return os.path.join(folder, "control.sock")


def beside(config: str | os.PathLike[str], path: str) -> str:
    """A path as a config file means it."""
    folder = os.path.dirname(os.path.abspath(config))
    return os.path.normpath(os.path.join(folder, os.path.expanduser(path)))


def read_toml(config: str | os.PathLike[str]) -> dict[str, object]:
    import tomllib

    try:
        with open(config, encoding="utf-8-sig") as file:
            return tomllib.loads(file.read())
    except OSError as error:
        raise Invalid(f"{config}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise Invalid(f"{config}: not UTF-8 at byte {error.start}; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise Invalid(f"{config}: not valid TOML: {error}") from None


def find_socket(socket: str | os.PathLike[str] | None = None, config: str | None = None) -> str:
    if given := socket or os.environ.get("TIDEWHEEL_SOCKET"):
        return os.fspath(given)
    if config := config or os.environ.get("TIDEWHEEL_CONFIG"):
        daemon = read_toml(config).get("daemon")
        named = daemon.get("socket") if isinstance(daemon, dict) else None
        return beside(config, str(named)) if named else default_socket()
    return default_socket() if os.path.exists(default_socket()) else SYSTEM_SOCKET
