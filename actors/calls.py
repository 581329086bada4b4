"""A message on its way through the queue, and how its attempt came out."""

from typing import Literal

from msgspec import Struct

from tidewheel.wire import Failure, State

# "lost" means that the attempt was cut off through no fault of its own, so it is not charged.
# "crashed" means that its process died: it is charged, but nobody knows how far it got.
Verdict = Literal["done", "retry", "refused", "lost", "crashed"]

STOPPED = "interrupted: the daemon stopped during the call"


class Call(Struct, frozen=True, gc=False):
    """A message as the queue sees it. JSON stays undecoded."""

    id: int
    claim: int
    attempt: int
    due: int
    payload: bytes | None
    headers: str | None
    key: str | None
    previous: bytes | None
    run: int | None
    job: str | None
    edits: int
    expires: int | None
    started: int | None
    target: str


class Outcome(Struct, frozen=True):
    """What happened to some calls of one target, alike.

    An error reads "cause: detail". Only the cause is logged, as the detail may quote the payload.
    """

    calls: list[Call]
    verdict: Verdict
    result: bytes | None = None
    error: str | None = None
    output: str | None = None
    retry_after: int | None = None


class Ending(Struct, frozen=True):
    """Messages of one target that reached the same final state."""

    calls: list[Call]
    state: State
    result: bytes | None = None
    error: str | None = None
    output: str | None = None
    failure: Failure | None = None
    by: str | None = None


def cause(error: str | None) -> str | None:
    """The part of an error that is safe to log."""
    return error and error.partition(": ")[0]
