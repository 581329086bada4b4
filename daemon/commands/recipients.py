"""Lists of recipients. An import is three methods, and only the last makes it count."""

from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from tidewheel.actors.greetings.results import Imported
from tidewheel.actors.store import recipients
from tidewheel.daemon.commands.table import Id, Params, command
from tidewheel.daemon.connection import Peer
from tidewheel.errors import Invalid
from tidewheel.recipients.addresses import parse_address
from tidewheel.recipients.recipient import Recipient, Rules
from tidewheel.recipients.zones import canonical_zone
from tidewheel.wire import RecipientInfo, RecipientPage, Subscription

if TYPE_CHECKING:
    from tidewheel.daemon.tree import Daemon

_Some = msgspec.Meta(max_length=1000)
_Texts = list[str]
_People = list[Recipient]


class OnList(Params, frozen=True):
    list: Annotated[str, msgspec.Meta(min_length=1, max_length=100)]


class Listing(OnList, frozen=True):
    after: str = ""
    limit: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 50


class Member(OnList, frozen=True):
    email: str


class Add(Member, frozen=True):
    timezone: str
    name: str = ""
    fields: dict[str, Any] = {}


class Address(Params, frozen=True):
    email: str


class Leaving(Params, frozen=True):
    email: str | None = None
    token: str | None = None


class Rows(OnList, frozen=True):
    version: Id
    recipients: Annotated[_People, _Some] = []
    columns: _Texts = []
    keep: Annotated[_Texts, _Some] = []


class Finish(OnList, frozen=True):
    version: Id
    sync: bool = False


@command("recipients.list")
async def listing(daemon: "Daemon", params: Listing, _: Peer) -> RecipientPage:
    return await daemon.store.read(recipients.page, params.list, params.after, params.limit)


@command("recipients.add")
async def add(daemon: "Daemon", params: Add, _: Peer) -> RecipientInfo:
    given = {key: getattr(params, key) for key in ("email", "name", "timezone", "fields")}
    added = await daemon.store.write(recipients.add, params.list, Rules().from_object(given))
    daemon.planner.distrust()
    return added


@command("recipients.remove")
async def remove(daemon: "Daemon", params: Member, _: Peer) -> RecipientInfo:
    return await daemon.store.write(recipients.remove, params.list, parse_address(params.email))


@command("recipients.unsubscribe")
async def unsubscribe(daemon: "Daemon", params: Leaving, peer: Peer) -> Subscription:
    if bool(params.email) == bool(params.token):
        raise Invalid("give either an address or a token")
    email = parse_address(params.email) if params.email else None
    person = await daemon.store.write(recipients.unsubscribe, email, params.token, peer.user)
    return Subscription(person, False)


@command("recipients.resubscribe")
async def resubscribe(daemon: "Daemon", params: Address, _: Peer) -> Subscription:
    person = await daemon.store.write(recipients.resubscribe, parse_address(params.email))
    daemon.planner.distrust()
    return Subscription(person, True)


@command("recipients.import_begin")
async def begin(daemon: "Daemon", params: OnList, _: Peer) -> dict[str, int]:
    version, abandoned = await daemon.store.write(recipients.begin_import, params.list)
    if abandoned:
        await _sweep(daemon, params.list)
    return {"version": version, "recipients": await daemon.store.read(recipients.size, params.list)}


@command("recipients.import_rows")
async def rows(daemon: "Daemon", params: Rows, _: Peer) -> dict[str, int]:
    zones = {zone: canonical_zone(zone) for zone in {p.timezone for p in params.recipients}}
    people = [
        msgspec.structs.replace(p, email=parse_address(p.email), timezone=zones[p.timezone])
        for p in params.recipients
    ]
    keep = list(map(parse_address, params.keep))
    known = await daemon.store.write(
        recipients.stage, params.list, params.version, people, params.columns, keep
    )
    return {"known": known}


@command("recipients.import_finish")
async def finish(daemon: "Daemon", params: Finish, _: Peer) -> Imported:
    await daemon.store.write(recipients.finish_import, params.list, params.version, params.sync)
    daemon.planner.distrust()
    await _sweep(daemon, params.list)
    return Imported(params.list, await daemon.store.read(recipients.size, params.list))


async def _sweep(daemon: "Daemon", name: str) -> None:
    after: str | None = ""
    while after is not None:
        after = await daemon.store.write(recipients.sweep, name, after)
