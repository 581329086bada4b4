"""Cuts a stream of bytes into lines."""


class LineBuffer:
    """A line longer than `limit` comes out once, as None, as soon as it is known to be too long."""

    def __init__(self, limit: float = float("inf")) -> None:
        self._limit = limit
        self._parts: list[bytes] = []
        self._size = 0

    def feed(self, data: bytes) -> list[bytes | None]:
        *ended, rest = data.split(b"\n")
        lines: list[bytes | None] = []
        if self._size or len(data) > self._limit:
            for part in ended:
                self._hold(part, lines)
                if self._size <= self._limit:
                    lines.append(b"".join(self._parts))
                self._parts, self._size = [], 0
        else:
            lines += ended
        if rest:
            self._hold(rest, lines)
        return lines

    def _hold(self, part: bytes, lines: list[bytes | None]) -> None:
        refused = self._size > self._limit
        self._size += len(part)
        if self._size <= self._limit:
            self._parts.append(part)
        elif not refused:
            self._parts = []
            lines.append(None)
