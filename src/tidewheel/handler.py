"""What a Python handler receives, and what it may raise. Standard library only, from Python 3.9."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime, timedelta, timezone
from types import MappingProxyType
from typing import Any, NamedTuple

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
NO_HEADERS: Mapping[str, str] = MappingProxyType({})


class Message(NamedTuple):
    """One call to a handler. A repeat of it carries the same `id`."""

    id: int
    payload: Any = None
    headers: Mapping[str, str] = NO_HEADERS
    attempt: int = 1
    due: datetime = EPOCH
    key: str | None = None
    previous: Any = None


class Retry(Exception):
    """Try again, `after` a delay of the handler's choosing. It uses up an attempt."""

    def __init__(self, reason: str = "", *, after: str | float | timedelta | None = None) -> None:
        super().__init__(reason)
        self.after = after


class Fail(Exception):
    """Fail the message now, whatever attempts it has left."""
