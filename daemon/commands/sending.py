"""Sending messages: everything about them is checked before the store hears of them."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Annotated

import msgspec

from tidewheel.actors.store import intake
from tidewheel.actors.store.intake import Draft
from tidewheel.daemon.commands.table import Params, Span, command
from tidewheel.daemon.connection import Peer
from tidewheel.errors import Invalid, NotFound, TidewheelError, TooLarge, unknown
from tidewheel.payloads import checked_payload
from tidewheel.times import parse_duration, parse_instant
from tidewheel.wire import MAX_HEADERS, MAX_MESSAGES, Sent, SentMany

if TYPE_CHECKING:
    from tidewheel.daemon.tree import Daemon


Key = Annotated[str, msgspec.Meta(min_length=1, max_length=512)]


class Send(Params, frozen=True, gc=False):
    target: str
    payload: msgspec.Raw = msgspec.Raw(b"null")
    delay: Span | None = None
    at: str | None = None
    key: Key | None = None
    replace: bool = False
    headers: dict[str, str] | None = None
    priority: Annotated[int, msgspec.Meta(ge=0, le=9)] = 5
    expires: Span | None = None


class SendMany(Params, frozen=True):
    messages: list[Send]
    dry_run: bool = False


@command("message.send", "light")
def send(daemon: "Daemon", params: Send, peer: Peer) -> Awaitable[Sent]:
    draft = _draft(daemon, params, daemon.clock.now(), peer.user)
    return daemon.store.write_pooled(intake.send_each, draft)


@command("message.send_many")
def send_many(daemon: "Daemon", params: SendMany, peer: Peer) -> Awaitable[SentMany]:
    if len(params.messages) > MAX_MESSAGES:
        count = len(params.messages)
        raise TooLarge(f"{count:,} messages are over the limit of {MAX_MESSAGES:,} a request")
    now, user = daemon.clock.now(), peer.user
    drafts: list[Draft] = []
    try:
        for message in params.messages:
            drafts.append(_draft(daemon, message, now, user))
    except TidewheelError as error:
        raise type(error)(f"messages[{len(drafts)}]: {error}") from None
    return daemon.store.write(intake.check_keys if params.dry_run else intake.send_all, drafts)


def _draft(daemon: "Daemon", send: Send, now: int, user: str) -> Draft:
    if send.target not in daemon.config.targets:
        raise NotFound(unknown("target", send.target, daemon.config.targets))
    key = send.key
    if send.replace and key is None:
        raise Invalid("replace needs a key, to say which message it replaces")
    if key is not None and "\0" in key:
        raise Invalid("a key cannot hold a NUL character")
    due = due_time(send.delay, send.at, now)
    return Draft(
        send.target,
        due,
        user,
        checked_payload(send.payload),
        send.priority,
        key,
        checked_headers(send.headers) if send.headers else None,
        None if send.expires is None else _expiry(send.expires, due),
        send.replace,
    )


def due_time(delay: Span | None, at: str | None, now: int) -> int:
    if at is None:
        return now if delay is None else now + parse_duration(delay)
    if delay is not None:
        raise Invalid("give either a delay or an instant, not both")
    return now if at == "now" else parse_instant(at)


def checked_headers(headers: dict[str, str]) -> str | None:
    content = msgspec.json.encode(headers)
    if len(content) > MAX_HEADERS:
        raise TooLarge(f"the headers are {len(content):,} bytes, over the limit of 4 KiB")
    return content.decode() if headers else None


def _expiry(expires: Span, due: int) -> int:
    """An instant, or a duration that counts from the due time."""
    is_instant = isinstance(expires, str) and expires[4:5] == "-"
    expiry = parse_instant(expires) if is_instant else due + parse_duration(expires)
    if expiry <= due:
        raise Invalid(f"expires = {expires!r} leaves no time after the message is due")
    return expiry
