"""A real daemon in a temporary folder, for an application's own tests."""

import os
import re
import select
import socket
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from tidewheel.client import Client
from tidewheel.errors import Invalid, NoDaemon, TooLate
from tidewheel.wire import MessageInfo

_HEADER = re.compile(r"^[ \t]*\[daemon\].*$", re.MULTILINE)
_OWN = 'state_dir = "state"\nsocket = "control.sock"'
_VARIABLE = "TIDEWHEEL_SOCKET"


class TemporaryDaemon:
    """Runs a config, given as TOML text, for the length of a `with` block.

    Meanwhile `TIDEWHEEL_SOCKET` names its socket, so a `Client()` made inside the block reaches it.
    Handlers can import whatever the test can. `env` is added to their environment, and `timeout`
    bounds every wait, in seconds.
    """

    def __init__(
        self, config: str, *, env: Mapping[str, str] | None = None, timeout: float = 30
    ) -> None:
        self._config = _confined(config)
        self._env = dict(env or {})
        self._timeout = timeout

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory("", "tidewheel-")))
            self.socket = self.folder / "control.sock"
            self.client = stack.enter_context(Client(self.socket))
            (self.folder / "config.toml").write_text(self._config, "utf-8")
            stack.callback(_point_at, os.environ.get(_VARIABLE))
            _point_at(str(self.socket))
            self._start()
            stack.callback(self._stop)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def wait(self, message: int) -> MessageInfo:
        """The message once it has ended, well or badly. Raises `TimeoutError` if it does not."""
        (found,) = self.client.wait(message, timeout=self._timeout).messages
        if found.ended is None:
            last = f"; its last error was {found.error}" if found.error else ""
            raise TimeoutError(f"message {message} is still {found.state}, due {found.due}{last}")
        return found

    def deliver(self, message: int) -> MessageInfo:
        """Bring a delayed message forward to now, and wait for it."""
        with suppress(TooLate):
            if self.client.show(message).state == "scheduled":
                self.client.reschedule(message, delay=0)
        return self.wait(message)

    def events(self) -> list[dict[str, Any]]:
        """The latest events in its log, oldest first."""
        return list(self.client.call("logs", limit=10_000)["events"])

    def restart(self, *, crash: bool = False) -> None:
        """Stop it, or with `crash` kill it, and start it again on the same state."""
        if crash:
            self._process.kill()
        self._stop()
        self._start()

    def _start(self) -> None:
        address, errors = self.folder / "ready.sock", self.folder / "stderr"
        address.unlink(missing_ok=True)
        imports = os.pathsep.join(map(os.path.abspath, [*sys.path, "."]))
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as ready, errors.open("wb") as stderr:
            ready.bind(str(address))
            self._process = subprocess.Popen(
                [sys.executable, "-m", "tidewheel", "serve", "--config", "config.toml"],
                cwd=self.folder,
                env=os.environ | {"PYTHONPATH": imports, "NOTIFY_SOCKET": str(address)} | self._env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
            )
            with open(os.pidfd_open(self._process.pid), "rb", buffering=0) as ended:
                fds = [ready.fileno(), ended.fileno()]
                spoke = ready.fileno() in select.select(fds, [], [], self._timeout)[0]
                if spoke and b"READY=1" in ready.recv(4096):
                    return
                if spoke:  # It has failed, and is about to say why.
                    select.select([ended], [], [], self._timeout)
        self._stop()
        why = errors.read_text(errors="replace").strip() or f"not ready after {self._timeout}s"
        raise NoDaemon(f"the daemon did not start: {why}")

    def _stop(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(self._timeout)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def _confined(config: str) -> str:
    """The config, with its state and socket in the temporary folder and never anywhere else."""
    try:
        given = tomllib.loads(config).get("daemon", {})
    except tomllib.TOMLDecodeError as error:
        raise Invalid(f"the config is not valid TOML: {error}") from None
    for key in given.keys() & {"state_dir", "socket"}:
        raise Invalid(f"daemon.{key} would reach outside the temporary folder; leave it out")
    own = _OWN + '\nshutdown_grace = "1s"' * ("shutdown_grace" not in given)
    merged, found = _HEADER.subn(f"[daemon]\n{own}", config, 1)
    return merged if found else f"{config}\n[daemon]\n{own}\n"


def _point_at(path: str | None) -> None:
    if path is None:
        os.environ.pop(_VARIABLE, None)
    else:
        os.environ[_VARIABLE] = path
