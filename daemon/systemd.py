"""systemd's protocols: notifications, the watchdog, socket activation and the journal."""

import os
import socket
from contextlib import suppress

from tidewheel.errors import Invalid

_FIRST_PASSED_FD = 3


def notify(*assignments: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.setblocking(False)
            path = "\0" + address[1:] if address.startswith("@") else address
            manager.sendto("\n".join(assignments).encode(errors="replace"), path)


def watchdog_period() -> float | None:
    """The seconds of silence after which systemd kills this process, if it is watching."""
    micros = os.environ.get("WATCHDOG_USEC", "")
    ours = os.environ.get("WATCHDOG_PID") in (None, str(os.getpid()))
    return int(micros) / 1e6 or None if ours and micros.isdecimal() else None


def is_journal(fd: int) -> bool:
    """The variable is inherited, so it counts only if it describes this very stream."""
    try:
        stream = os.fstat(fd)
    except OSError:
        return False
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"


def activated_socket() -> socket.socket | None:
    count = os.environ.get("LISTEN_FDS", "0")
    if os.environ.get("LISTEN_PID") != str(os.getpid()) or count == "0":
        return None
    os.set_inheritable(_FIRST_PASSED_FD, False)
    passed = socket.socket(fileno=_FIRST_PASSED_FD)
    listening = passed.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
    # File permissions are all that guards the daemon, so it must never serve a network socket.
    if (count, passed.family, passed.type, listening) != (
        "1",
        socket.AF_UNIX,
        socket.SOCK_STREAM,
        1,
    ):
        raise Invalid(
            f"systemd passed {count} socket(s), the first at {passed.getsockname()!r}; "
            "the socket unit needs one ListenStream=, which is a path, and Accept=no"
        )
    return passed
