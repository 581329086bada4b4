"""systemd's protocols: notifications and socket activation."""

import os
import socket
from contextlib import suppress

_FIRST_PASSED_FD = 3


def notify(*assignments: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.setblocking(False)
            path = "\0" + address[1:] if address.startswith("@") else address
            manager.sendto("\n".join(assignments).encode(), path)


def activated_socket() -> socket.socket | None:
    if os.environ.get("LISTEN_PID") != str(os.getpid()) or os.environ.get("LISTEN_FDS") != "1":
        return None
    os.set_inheritable(_FIRST_PASSED_FD, False)
    return socket.socket(fileno=_FIRST_PASSED_FD)
