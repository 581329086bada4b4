"""Looking at stored messages, waiting for them, and changing them."""

from collections.abc import AsyncIterator, Awaitable
from functools import partial
from typing import TYPE_CHECKING, Annotated

import msgspec

from tidewheel.actors.rules import Filter
from tidewheel.actors.store import archive_views, edits, views
from tidewheel.actors.store.archive_files import on_archive
from tidewheel.daemon.commands.sending import checked_headers, due_time
from tidewheel.daemon.commands.table import Id, Params, Span, command
from tidewheel.daemon.connection import Peer
from tidewheel.errors import Conflict, Invalid, NotFound, TooLarge, TooLate, unknown
from tidewheel.payloads import checked_payload
from tidewheel.times import parse_duration
from tidewheel.wire import MAX_MESSAGES, Changed, MessageInfo, MessagePage, Messages, State

if TYPE_CHECKING:
    from tidewheel.daemon.tree import Daemon

_FOUND_A_READ = 5000
_CHANGED_A_TRANSACTION = 100


class One(Params, frozen=True):
    id: Id | None = None
    target: str | None = None
    key: str | None = None

    @property
    def which(self) -> views.Which:
        if self.id is not None and self.target is None and self.key is None:
            return self.id
        if self.id is None and self.target is not None and self.key is not None:
            return self.target, self.key
        raise Invalid("name the message either by its id, or by its target and its key")


class Cancel(One, frozen=True):
    interrupt: bool = False


class Reschedule(One, frozen=True):
    delay: Span | None = None
    at: str | None = None


class Rewrite(One, frozen=True):
    payload: msgspec.Raw = msgspec.Raw()
    headers: dict[str, str] | None = None


class Listing(Filter, frozen=True, kw_only=True):
    after: Id | None = None
    limit: Annotated[int, msgspec.Meta(ge=1, le=MAX_MESSAGES)] = 50
    newest_first: bool = False
    archived: bool = False


class Bulk(Filter, frozen=True, kw_only=True):
    all: bool = False


class CancelMany(Bulk, frozen=True, kw_only=True):
    interrupt: bool = False


class Wait(Params, frozen=True):
    ids: list[Id]
    timeout: Span | None = None


@command("message.show")
async def show(daemon: "Daemon", params: One, _: Peer) -> MessageInfo:
    try:
        return await daemon.store.read(views.show, params.which)
    except NotFound:
        # A message is copied before it is deleted, so looking in this order cannot miss one.
        return await on_archive(daemon.store.path, archive_views.show, params.which)


@command("message.list")
async def listing(daemon: "Daemon", params: Listing, _: Peer) -> MessagePage:
    paging = params.after, params.limit, params.newest_first
    if params.archived:
        return await on_archive(daemon.store.path, archive_views.page, params, *paging)
    return await daemon.store.read(views.page, params, *paging)


@command("message.wait", "waits")
async def wait(daemon: "Daemon", params: Wait, _: Peer) -> Messages:
    if len(params.ids) > MAX_MESSAGES:
        raise TooLarge(f"{len(params.ids):,} ids are over the limit of {MAX_MESSAGES:,} a request")
    timeout = None if params.timeout is None else parse_duration(params.timeout)

    async def unfinished() -> set[int]:
        waiting, absent = await daemon.store.read(views.unfinished, params.ids)
        if waiting and absent:  # An unknown id is refused now, not after the wait.
            await _show_many(daemon, absent)
        return waiting

    await daemon.message_waiters.wait(params.ids, unfinished, timeout)
    return Messages(await _show_many(daemon, params.ids))


@command("message.cancel")
def cancel(daemon: "Daemon", params: Cancel, peer: Peer) -> Awaitable[MessageInfo]:
    return _change(daemon, params, peer, edits.interrupt if params.interrupt else edits.cancel)


@command("message.restart")
def restart(daemon: "Daemon", params: One, peer: Peer) -> Awaitable[MessageInfo]:
    return _change(daemon, params, peer, edits.restart)


@command("message.dismiss")
def dismiss(daemon: "Daemon", params: One, peer: Peer) -> Awaitable[MessageInfo]:
    return _change(daemon, params, peer, edits.dismiss)


@command("message.reschedule")
def reschedule(daemon: "Daemon", params: Reschedule, peer: Peer) -> Awaitable[MessageInfo]:
    if params.delay is None and params.at is None:
        raise Invalid('give a delay or an instant, which may be "now"')
    due = due_time(params.delay, params.at, daemon.clock.now())
    return _change(daemon, params, peer, partial(edits.reschedule, due))


@command("message.edit")
def edit(daemon: "Daemon", params: Rewrite, peer: Peer) -> Awaitable[MessageInfo]:
    contents: dict[str, bytes | str | None] = {}
    if len(params.payload):
        contents["payload"] = checked_payload(params.payload)
    if params.headers is not None:
        contents["headers"] = checked_headers(params.headers)
    if not contents:
        raise Invalid("give a new payload, new headers, or both")
    return _change(daemon, params, peer, partial(edits.rewrite, contents))


@command("message.cancel_many")
async def cancel_many(daemon: "Daemon", params: CancelMany, peer: Peer) -> Changed:
    how = edits.interrupt if params.interrupt else edits.cancel
    return await _change_many(daemon, params, peer, how, "running", "scheduled")


@command("message.restart_many")
async def restart_many(daemon: "Daemon", params: Bulk, peer: Peer) -> Changed:
    return await _change_many(daemon, params, peer, edits.restart, "failed")


@command("message.dismiss_many")
async def dismiss_many(daemon: "Daemon", params: Bulk, peer: Peer) -> Changed:
    return await _change_many(daemon, params, peer, edits.dismiss, "failed")


async def _show_many(daemon: "Daemon", ids: list[int]) -> list[MessageInfo]:
    reply = await daemon.store.read(views.show_many, ids)
    if reply.lacking(ids):
        return await on_archive(daemon.store.path, archive_views.show_many, ids, reply)
    return reply.in_order(ids)


def _change(daemon: "Daemon", params: One, peer: Peer, how: edits.Edit) -> Awaitable[MessageInfo]:
    # Written at once, so that it keeps its place in the order of writes.
    changing = daemon.store.write(edits.apply, params.which, peer.user, how)
    return _unless_archived(daemon, params.which, changing)


async def _unless_archived(
    daemon: "Daemon", which: views.Which, changing: Awaitable[MessageInfo]
) -> MessageInfo:
    try:
        return await changing
    except NotFound:
        found = await on_archive(daemon.store.path, archive_views.show, which)
    ident, state = found.id, found.state
    error = TooLate if state == "done" else Conflict
    raise error(f"message {ident} is {state} and archived; send a new one instead")


async def _change_many(
    daemon: "Daemon", params: Bulk, peer: Peer, how: edits.Edit, *states: State
) -> Changed:
    named = [params.target, params.key, params.job, params.run]
    if not (params.all or params.state or params.where) and named.count(None) == len(named):
        raise Invalid("give a filter, or say all")
    if params.state not in (None, *states):
        allowed = " or ".join(states)
        raise Invalid(f"this applies only to {allowed} messages, not {params.state} ones")
    # A greeting's zone cannot be brought back, so the daemon's own messages have to be named.
    own_too, parts = any(named), []
    # Messages that are sent from now on are not meant.
    last = await daemon.store.read(views.last_id)
    for state in [params.state] if params.state else states:
        async for ids in _found(daemon, msgspec.structs.replace(params, state=state), last):
            change = daemon.store.write(edits.apply_where_possible, ids, peer.user, how, own_too)
            parts.append(await change)
    if not parts:
        await _check_names(daemon, params)
    return Changed(sum(part.changed for part in parts), sum(part.too_late for part in parts))


async def _found(daemon: "Daemon", wanted: Filter, last: int) -> AsyncIterator[list[int]]:
    after = 0
    while after < last:
        ids = await daemon.store.read(views.matching_ids, wanted, after, _FOUND_A_READ)
        after = ids[-1] if ids else last
        ids = [ident for ident in ids if ident <= last]
        for start in range(0, len(ids), _CHANGED_A_TRANSACTION):
            yield ids[start : start + _CHANGED_A_TRANSACTION]


async def _check_names(daemon: "Daemon", wanted: Filter) -> None:
    known = {*daemon.queue.lanes, *await daemon.store.read(views.counts)}
    if wanted.target is not None and wanted.target not in known:
        raise NotFound(unknown("target", wanted.target, known))
    if wanted.job is not None:
        daemon.scheduler.find(wanted.job)
