"""New messages, and what a repeated key means."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, groupby
from operator import attrgetter

import msgspec

from tidewheel.actors.store.transaction import Transaction, to_json
from tidewheel.errors import Conflict, TidewheelError
from tidewheel.payloads import canonical
from tidewheel.times import to_datetime
from tidewheel.wire import AuditEntry, Sent, SentMany


class Draft(msgspec.Struct, frozen=True, gc=False):
    """A message that has been checked but not yet stored."""

    target: str
    due: int
    sender: str
    payload: bytes | None = None
    priority: int = 5
    key: str | None = None
    headers: str | None = None
    expires: int | None = None
    replace: bool = False


_COLUMNS = Draft.__struct_fields__[:-1]
_LARGEST_INSERT = 256
SUPERSEDED = "key taken over"
HIGHEST_ID = "max(spent, ifnull((SELECT max(id) FROM messages), 0))"  # on the table `identity`
_NEXT_ID = f"SELECT {HIGHEST_ID} + 1 FROM identity"
_target = attrgetter("target")
_key = attrgetter("key")
_due = attrgetter("due")


def send_each(tx: Transaction, drafts: list[Draft]) -> list[Sent | TidewheelError]:
    """Separate requests that arrived together. A conflict fails only its own."""
    results: list[Sent | TidewheelError] = []
    for part in _split(tx, drafts):
        if isinstance(part, list):
            pairs = zip(insert(tx, part), part, strict=True)
            results += [Sent(ident, to_datetime(draft.due), True) for ident, draft in pairs]
        else:
            try:
                results.append(_resend(tx, part))
            except Conflict as conflict:
                results.append(conflict)
    return results


def send_all(tx: Transaction, drafts: list[Draft]) -> SentMany:
    ids: list[int] = []
    for part in _split(tx, drafts):
        if isinstance(part, list):
            ids += insert(tx, part)
        else:
            ids.append(_resend_listed(tx, part, len(ids)))
    return SentMany(ids)


def check_keys(tx: Transaction, drafts: list[Draft]) -> SentMany:
    """Raise what `send_all` would for a key that is stored. Nothing is written."""
    taken = _stored_keys(tx, drafts)
    for at, draft in enumerate(drafts):
        if not draft.replace and (draft.target, draft.key) in taken:
            _resend_listed(tx, draft, at)
    return SentMany([])


def insert(tx: Transaction, drafts: Sequence[Draft], **shared: object) -> range:
    """Store drafts whose keys are free, with any further columns that they have in common."""
    shared["sent"] = tx.now
    if len(drafts) == 1:
        return _insert_one(tx, drafts[0], shared)
    (first,) = tx.db.execute(_NEXT_ID).fetchone()
    done = 0
    while done < len(drafts):
        # Powers of two keep the number of prepared statements small.
        size = min(_LARGEST_INSERT, 1 << (len(drafts) - done).bit_length() - 1)
        columns = list(zip(*map(msgspec.structs.astuple, drafts[done : done + size]), strict=True))
        # Binding is much of the cost, so a column that no row uses is left out.
        used = {
            name: cells
            for name, cells in zip(_COLUMNS, columns, strict=False)
            if cells.count(None) < size
        }
        statement = _insertion(tuple(shared), tuple(used), size)
        tx.db.execute(statement, (first + done, *shared.values(), *chain(*used.values())))
        done += size
    for target, group in groupby(drafts, _target):
        alike = list(group)
        expiries = [draft.expires for draft in alike if draft.expires is not None]
        tx.count(target, None, "scheduled", len(alike))
        tx.wake(target, min(map(_due, alike)), min(expiries, default=None))
    return range(first, first + done)


def _insert_one(tx: Transaction, draft: Draft, shared: dict[str, object]) -> range:
    """A lone sender waits for all of this, so it is spared what pays off only in a batch."""
    values = (*shared.values(), *msgspec.structs.astuple(draft)[:-1])
    ident = tx.db.execute(_lone_insertion(*shared), values).lastrowid or 0
    tx.count(draft.target, None, "scheduled")
    tx.wake(draft.target, draft.due, draft.expires)
    return range(ident, ident + 1)


@cache
def _lone_insertion(*shared: str) -> str:
    names = shared + _COLUMNS
    values = f"({_NEXT_ID})" + ", ?" * len(names)
    return f"INSERT OR FAIL INTO messages (id, {', '.join(names)}) VALUES ({values})"


@cache
def _insertion(shared: tuple[str, ...], own: tuple[str, ...], size: int) -> str:
    """Takes the first id, the shared values, and then the others column by column."""

    def row(r: int) -> str:
        places = [*range(len(shared)), *range(len(shared) + r, len(shared) + len(own) * size, size)]
        return f"({'NULL' if r else '?1'}, {', '.join(f'?{place + 2}' for place in places)})"

    rows = ", ".join(map(row, range(size)))
    # OR FAIL spares a statement journal; the store rolls back whatever half wrote.
    return f"INSERT OR FAIL INTO messages (id, {', '.join(shared + own)}) VALUES {rows}"


def _stored_keys(tx: Transaction, drafts: list[Draft]) -> set[tuple[str, str]]:
    keys: dict[str, list[str]] = {}
    for draft in drafts:
        if draft.key is not None:
            keys.setdefault(draft.target, []).append(draft.key)
    query = (
        "SELECT m.target, m.key FROM json_each(?) t CROSS JOIN json_each(t.value) k"
        " CROSS JOIN messages m ON m.target = t.key AND m.key = k.value"
    )
    return set(tx.db.execute(query, (to_json(keys),)))


def _split(tx: Transaction, drafts: list[Draft]) -> Iterator[list[Draft] | Draft]:
    """In order: stretches of new messages, and between them each one whose key is taken."""
    if not any(map(_key, drafts)):
        yield drafts
        return
    taken = _stored_keys(tx, drafts)
    fresh: list[Draft] = []
    for draft in drafts:
        if (draft.target, draft.key) in taken:
            yield fresh
            yield draft
            fresh = []
        else:
            fresh.append(draft)
            if draft.key is not None:
                taken.add((draft.target, draft.key))
    yield fresh


def _resend_listed(tx: Transaction, draft: Draft, at: int) -> int:
    try:
        return _resend(tx, draft).id
    except Conflict as conflict:
        raise Conflict(f"messages[{at}]: {conflict}") from None


def _resend(tx: Transaction, draft: Draft) -> Sent:
    ident, state, claims, due, payload = tx.db.execute(
        "SELECT id, state, claims, due, payload FROM messages WHERE target = ? AND key = ?",
        (draft.target, draft.key),
    ).fetchone()
    if not draft.replace:
        held = f"the key {draft.key!r} belongs to message {ident}"
        if state == "cancelled":
            raise Conflict(f"{held}, which was cancelled; send with replace to use it again")
        if payload != draft.payload and canonical(payload) != canonical(draft.payload):
            raise Conflict(f"{held}, which has another payload; send with replace to change it")
        return Sent(ident, to_datetime(due), False)
    now = to_datetime(tx.now)
    if state == "scheduled" and claims == 0:
        tx.db.execute(
            "UPDATE messages SET payload = ?, due = ?, priority = ?, headers = ?, expires = ?"
            " WHERE id = ?",
            (draft.payload, draft.due, draft.priority, draft.headers, draft.expires, ident),
        )
        tx.audit(ident, AuditEntry(now, "replaced", draft.sender, before={"due": to_datetime(due)}))
        tx.wake(draft.target, draft.due, draft.expires)
        return Sent(ident, to_datetime(draft.due), False)
    tx.db.execute("UPDATE messages SET key = NULL WHERE id = ?", (ident,))
    tx.audit(ident, AuditEntry(now, SUPERSEDED, draft.sender, before={"key": draft.key}))
    return Sent(insert(tx, [draft])[0], to_datetime(draft.due), True)
