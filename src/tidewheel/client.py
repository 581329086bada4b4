"""The blocking client."""

import os
import socket
from typing import Self

import msgspec

from tidewheel import rpc
from tidewheel.locate import find_socket
from tidewheel.methods import Methods


class Client(Methods):
    """Safe to share between threads and across a fork: each call in flight has its own socket.

    It connects when first used, and again after the daemon restarts. It never sends a request
    twice: one that was cut off raises `ConnectionLost`, as does a reply slower than `timeout`.
    """

    def __init__(
        self, path: str | os.PathLike[str] | None = None, *, timeout: float | None = None
    ) -> None:
        self.path = find_socket(path)
        self._timeout = timeout
        self._idle: list[socket.socket] = []
        self._pid = os.getpid()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()

    def perform(self, request: rpc.Request[rpc.R]) -> rpc.R:
        line = rpc.write_request(1, request)
        connection, sent = self._begin(line)
        try:
            if sent < len(line):
                connection.sendall(memoryview(line)[sent:])
            reply = rpc.read_reply(_receive(connection))
        except BaseException as error:
            connection.close()
            if isinstance(error, OSError | msgspec.DecodeError):
                raise rpc.connection_lost() from error
            raise
        self._idle.append(connection)
        return rpc.result_of(reply, request)

    def _begin(self, line: bytes) -> tuple[socket.socket, int]:
        """Start sending. A socket whose daemon has gone takes no byte, so another may be tried."""
        if self._pid != os.getpid():
            self._pid = os.getpid()
            self.close()
        while True:
            try:
                connection, fresh = self._idle.pop(), False
            except IndexError:
                connection, fresh = socket.socket(socket.AF_UNIX), True
            try:
                if fresh:
                    connection.connect(self.path)
                    connection.settimeout(self._timeout)
                return connection, connection.send(line, socket.MSG_NOSIGNAL)
            except OSError as error:
                connection.close()
                if fresh:
                    raise rpc.no_daemon(self.path, error) from None


def _receive(connection: socket.socket) -> bytes:
    parts = []
    while part := connection.recv(1 << 16):
        parts.append(part)
        if part.endswith(b"\n"):
            return b"".join(parts)
    raise ConnectionResetError
