"""What the daemon refuses, and why. Each `kind` is the stable word used on the socket."""

from collections.abc import Iterable


class TidewheelError(Exception):
    """The base of every error that Tidewheel raises on purpose."""

    kind = "internal"


class Invalid(TidewheelError, ValueError):
    """The request or the configuration is wrong. Nothing changed."""

    kind = "invalid"


class NotFound(TidewheelError):
    """No such message, target, job or run."""

    kind = "not_found"


class Conflict(TidewheelError):
    """The request contradicts what is stored."""

    kind = "conflict"


class TooLate(TidewheelError):
    """An attempt has already started."""

    kind = "too_late"


class TooLarge(TidewheelError):
    """The request is past a stated limit."""

    kind = "too_large"


class StorageError(TidewheelError):
    """The database cannot be used just now. Nothing changed."""

    kind = "storage"


class Stopping(TidewheelError):
    """The daemon is shutting down. Nothing changed."""

    kind = "stopping"


class NoDaemon(TidewheelError):
    """No daemon answers on the socket. The request was not sent."""

    kind = "no_daemon"


class ConnectionLost(TidewheelError):
    """The request was sent but no reply came, so it may or may not have taken effect."""

    kind = "connection_lost"


def from_kind(kind: str, text: str) -> TidewheelError:
    """Rebuild the error that the daemon raised."""
    kinds = {error.kind: error for error in TidewheelError.__subclasses__()}
    return kinds.get(kind, TidewheelError)(text)


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is unknown, with the nearest spelling or else the choices."""
    from difflib import get_close_matches

    choices = sorted(known)
    text = f"unknown {what} {name[:100]!r}"
    if nearest := get_close_matches(name[:100], choices, n=1):
        return f"{text}; did you mean {nearest[0]!r}?"
    if 0 < len(choices) <= 25:
        return f"{text}; expected one of {', '.join(choices)}"
    return text


def first_of(error: BaseException) -> BaseException:
    """The error itself, out of the groups that task groups wrap it in."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def describe(error: BaseException) -> str:
    error = first_of(error)
    if isinstance(error, TidewheelError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")
