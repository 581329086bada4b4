"""Tidewheel: delayed messages, scheduled jobs, local-time greetings and table archival."""

from importlib import import_module
from typing import TYPE_CHECKING

from tidewheel.errors import (
    Conflict,
    ConnectionLost,
    Invalid,
    NoDaemon,
    NotFound,
    Stopping,
    StorageError,
    TidewheelError,
    TooLarge,
    TooLate,
)
from tidewheel.handler import Fail, Message, Retry

if TYPE_CHECKING:
    from tidewheel.async_client import AsyncClient
    from tidewheel.client import Client

__all__ = [
    "AsyncClient",
    "Client",
    "Conflict",
    "ConnectionLost",
    "Fail",
    "Invalid",
    "Message",
    "NoDaemon",
    "NotFound",
    "Retry",
    "Stopping",
    "StorageError",
    "TidewheelError",
    "TooLarge",
    "TooLate",
]

_LAZY = {"AsyncClient": "tidewheel.async_client", "Client": "tidewheel.client"}

if not TYPE_CHECKING:
    # Handlers import this package under interpreters that have none of its dependencies.
    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'tidewheel' has no attribute {name!r}")
        return getattr(import_module(_LAZY[name]), name)
