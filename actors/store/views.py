"""Messages and targets, as users see them."""

import sqlite3
from collections.abc import Iterable
from datetime import datetime
from typing import Any, get_args

import msgspec

from tidewheel.actors.rules import Filter
from tidewheel.actors.store.claims import next_due
from tidewheel.actors.store.matching import Clause, all_of, matching_filter
from tidewheel.actors.store.transaction import to_json
from tidewheel.errors import NotFound, TooLarge
from tidewheel.times import to_datetime
from tidewheel.wire import MAX_REPLY, AuditEntry, MessageInfo, MessagePage, State

# An id, or a target and a key.
Which = int | tuple[str, str]
Row = tuple[Any, ...]  # of COLUMNS

BEYOND_IDS = 1 << 62
_PAGE_BYTES = 4 << 20
_FEW = 20_000
_INDEXED = {
    state: f"SELECT id FROM messages INDEXED BY messages_{index} WHERE state = '{state}'"
    " AND target IN (SELECT target FROM counts WHERE target = ifnull(?, target))"
    for state, index in {"scheduled": "due", "running": "running", "failed": "failed"}.items()
}
COLUMNS = (
    "id, target, state, due, priority, key, headers, payload, expires, attempts, result, output,"
    " error, failure, job, run, started, ended, edits, sent, sender, audit"
)


def no_messages() -> dict[str, int]:
    return dict.fromkeys(get_args(State), 0)


class Backlog(msgspec.Struct, frozen=True):
    messages: dict[str, int] = msgspec.field(default_factory=no_messages)
    paused: bool = False
    next_due: int | None = None


class Reply:
    """Messages that were asked for by id, gathered from the database and the archive."""

    def __init__(self) -> None:
        self._found: dict[int, MessageInfo] = {}
        self._size = 0

    def add(self, rows: Iterable[Row], archived: bool) -> None:
        for row in rows:
            self._found[row[0]] = _describe(row, archived)
            self._size += _size(row)
            if self._size > MAX_REPLY:
                raise TooLarge("these messages come to more than 64 MiB; ask for fewer at a time")

    def lacking(self, ids: list[int]) -> list[int]:
        return [ident for ident in ids if ident not in self._found]

    def in_order(self, ids: list[int]) -> list[MessageInfo]:
        if lacking := self.lacking(ids):
            raise missing(lacking[0])
        return [self._found[ident] for ident in ids]


def moment(instant: int | None) -> datetime | None:
    return None if instant is None else to_datetime(instant)


def find_id(db: sqlite3.Connection, which: Which) -> int:
    if isinstance(which, int):
        row = db.execute("SELECT id FROM messages WHERE id = ?", (which,)).fetchone()
    else:
        row = db.execute("SELECT id FROM messages WHERE target = ? AND key = ?", which).fetchone()
    if row is None:
        raise missing(which)
    return int(row[0])


def missing(which: Which) -> NotFound:
    if isinstance(which, int):
        return NotFound(f"there is no message {which}")
    return NotFound(f"the target {which[0]!r} has no message with the key {which[1]!r}")


def show(db: sqlite3.Connection, which: Which) -> MessageInfo:
    query = f"SELECT {COLUMNS} FROM messages WHERE id = ?"
    return _describe(db.execute(query, (find_id(db, which),)).fetchone(), False)


def show_many(db: sqlite3.Connection, ids: list[int]) -> Reply:
    """Those of the messages that are here."""
    reply = Reply()
    query = f"SELECT {COLUMNS} FROM messages WHERE id IN (SELECT value FROM json_each(?))"
    reply.add(db.execute(query, (to_json(ids),)), archived=False)
    return reply


def unfinished(db: sqlite3.Connection, ids: list[int]) -> tuple[set[int], list[int]]:
    """Those of the messages that have not ended, and those that are not here."""
    rows = db.execute(
        "SELECT value, m.id FROM json_each(?) LEFT JOIN messages m ON m.id = value"
        " WHERE ended IS NULL",
        (to_json(ids),),
    ).fetchall()
    return {here for _, here in rows if here}, [ident for ident, here in rows if not here]


def page(
    db: sqlite3.Connection, wanted: Filter, after: int | None, limit: int, newest_first: bool
) -> MessagePage:
    rows = _select(db, COLUMNS, wanted, after, limit + 1, newest_first)
    return as_page(rows, limit, archived=False)


def as_page(rows: Iterable[Row], limit: int, archived: bool) -> MessagePage:
    """A row past the limit shows that there is another page."""
    messages: list[MessageInfo] = []
    size = 0
    for row in rows:
        if len(messages) == limit or size > _PAGE_BYTES:
            return MessagePage(messages, messages[-1].id)
        messages.append(_describe(row, archived))
        size += _size(row)
    return MessagePage(messages, None)


def matching_ids(db: sqlite3.Connection, wanted: Filter, after: int, limit: int) -> list[int]:
    return [ident for (ident,) in _select(db, "id", wanted, after, limit, False)]


def last_id(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT coalesce(max(id), 0) FROM messages").fetchone()[0])


def _select(
    db: sqlite3.Connection,
    columns: str,
    wanted: Filter,
    after: int | None,
    limit: int,
    newest_first: bool,
) -> sqlite3.Cursor:
    clause = matching_filter(wanted)
    beyond, order = ("<", "DESC") if newest_first else (">", "")
    start = after if after is not None else (BEYOND_IDS if newest_first else 0)
    source = "messages NOT INDEXED"  # Or SQLite would sort a target's whole backlog for every page.
    if wanted.state in ("running", "failed") or wanted.key or wanted.run:
        source = "messages"
    elif wanted.state or wanted.target:
        # The counters tell when there is no need to read through millions of other messages.
        held = _held(db, wanted)
        limit = min(limit, sum(held.values()))
        if held.keys() <= _INDEXED.keys() and held.get("scheduled", 0) <= _FEW:
            ids = " UNION ALL ".join(_INDEXED[state] for state in held)
            clause = all_of([Clause(f"id IN ({ids})", (wanted.target,) * len(held)), clause])
    return db.execute(
        f"SELECT {columns} FROM {source}"
        f" WHERE id {beyond} ? AND {clause.sql} ORDER BY id {order} LIMIT ?",
        (start, *clause.values, limit),
    )


def _held(db: sqlite3.Connection, wanted: Filter) -> dict[str, int]:
    """By state, how many messages have the target and the state that are wanted."""
    query = (
        "SELECT state, sum(n) FROM counts"
        " WHERE n AND target = ifnull(?, target) AND state = ifnull(?, state) GROUP BY state"
    )
    return dict(db.execute(query, (wanted.target, wanted.state)).fetchall())


def counts(db: sqlite3.Connection) -> dict[str, dict[str, int]]:
    """How many messages each target has in each state."""
    found: dict[str, dict[str, int]] = {}
    for target, state, n in db.execute("SELECT target, state, n FROM counts WHERE n"):
        found.setdefault(target, no_messages())[state] = n
    return found


def backlogs(db: sqlite3.Connection, only: str | None = None) -> dict[str, Backlog]:
    paused = {target for (target,) in db.execute("SELECT target FROM paused")}
    messages = {target: no_messages() for target in paused} | counts(db)
    return {
        target: Backlog(n, target in paused, next_due(db, target) if n["scheduled"] else None)
        for target, n in messages.items()
        if only in (None, target)
    }


def _size(row: Row) -> int:
    return sum(len(cell) for cell in row if isinstance(cell, bytes | str))


def _describe(row: Row, archived: bool) -> MessageInfo:
    ident, target, state, due, priority, key, headers, payload, expires, attempts = row[:10]
    result, output, error, failure, job, run, started, ended, edits, sent, sender, trail = row[10:]
    audit: list[Any] = [AuditEntry(to_datetime(sent), "sent", sender)]
    audit += map(msgspec.Raw, trail.split("\n")[:-1] if trail else ())
    if state == "done":
        audit.append(AuditEntry(to_datetime(ended), "done", None, attempts, moment(started)))
    return MessageInfo(
        id=ident,
        target=target,
        state=state,
        due=to_datetime(due),
        priority=priority,
        key=key,
        headers=msgspec.json.decode(headers) if headers else {},
        payload=payload and msgspec.Raw(payload),
        expires=moment(expires),
        attempts=attempts,
        result=result and msgspec.Raw(result),
        output=output,
        error=error,
        failure=failure,
        job=job,
        run=run,
        started=moment(started),
        ended=moment(ended),
        edited=edits > 0,
        archived=archived,
        audit=audit,
    )
