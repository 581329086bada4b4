"""Takes sole possession of the state folder and the control socket."""

import fcntl
import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import structlog

from tidewheel.actors.store.backup import clear_scratch
from tidewheel.daemon import systemd
from tidewheel.daemon.settings import DaemonSettings
from tidewheel.errors import Conflict, Invalid

log = structlog.get_logger()

_LONGEST_PATH = 107


@contextmanager
def occupy(settings: DaemonSettings) -> Iterator[socket.socket]:
    """Yields the listening socket. A daemon that is already there is left undisturbed."""
    with ExitStack() as stack:
        try:
            stack.enter_context(lock(settings.state_dir))
            listener = _activated(settings) or stack.enter_context(_listen(settings))
        except OSError as error:
            path = error.filename or settings.socket
            raise Invalid(f"cannot use {path}: {error.strerror}") from None
        listener.setblocking(False)
        yield listener


@contextmanager
def lock(folder: Path) -> Iterator[None]:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Conflict(f"another daemon is already running on {folder}") from None
        os.fchmod(fd, 0o700)
        clear_scratch(folder)
        yield
    finally:
        os.close(fd)


def _activated(settings: DaemonSettings) -> socket.socket | None:
    listener = systemd.activated_socket()
    if listener and (path := os.fsdecode(listener.getsockname())) != str(settings.socket):
        # Handlers, and clients that are given the config, would look in the wrong place.
        log.warning("socket.mismatched", socket=path, configured=str(settings.socket))
    return listener


@contextmanager
def _listen(settings: DaemonSettings) -> Iterator[socket.socket]:
    path = settings.socket
    if len(os.fsencode(path)) > _LONGEST_PATH:
        raise Invalid(
            f'daemon.socket = "{path}" is over {_LONGEST_PATH} bytes; choose a shorter one'
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    _clear(path)
    with socket.socket(socket.AF_UNIX) as listener:
        os.fchmod(listener.fileno(), 0o600)  # The file is born with this mode.
        listener.bind(str(path))
        try:
            if settings.socket_group:
                shutil.chown(path, group=settings.socket_group)
                path.chmod(0o660)
            listener.listen(socket.SOMAXCONN)
            yield listener
        finally:
            path.unlink(missing_ok=True)


def _clear(path: Path) -> None:
    if not path.exists():
        return
    if not path.is_socket():
        raise Invalid(f'daemon.socket = "{path}": another kind of file is there')
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            path.unlink()
            return
    raise Conflict(f"another daemon already answers at {path}; give this one its own socket")
