"""Archived messages, as users see them. Each read is short, so that archiving can go on."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from itertools import islice
from typing import NamedTuple

from tidewheel.actors.archival.sqlite.connection import Connection
from tidewheel.actors.rules import Filter
from tidewheel.actors.store import views
from tidewheel.actors.store.archive_files import STILL_LIVE, Archive
from tidewheel.actors.store.matching import matching_filter
from tidewheel.actors.store.transaction import to_json
from tidewheel.wire import MessageInfo, MessagePage

_ROWS_A_READ = 20_000
_PRESENT = "SELECT DISTINCT id FROM main.messages WHERE id IN (SELECT value FROM json_each(?))"


class _Place(NamedTuple):
    id: int
    month: str
    row: int


def show(archive: Archive, which: views.Which) -> MessageInfo:
    """Of several messages that had one key, the latest."""
    if isinstance(which, int):
        return show_many(archive, [which], views.Reply())[0]
    found = page(archive, Filter(target=which[0], key=which[1]), None, 1, newest_first=True)
    if not found.messages:
        raise views.missing(which)
    return found.messages[0]


def show_many(archive: Archive, ids: list[int], reply: views.Reply) -> list[MessageInfo]:
    """Add to the reply those of `ids` that it lacks, and return them all."""
    query = f"SELECT {views.COLUMNS} FROM main.messages WHERE id = ? ORDER BY sent DESC LIMIT 1"
    for month in reversed(archive.months()):
        if not (lacking := reply.lacking(ids)):
            break
        with archive.open(month) as file:
            if file:
                for (ident,) in file.rows(_PRESENT, (to_json(lacking),)):
                    reply.add(file.rows(query, (ident,)), archived=True)
    return reply.in_order(ids)


def page(
    archive: Archive, wanted: Filter, after: int | None, limit: int, newest_first: bool
) -> MessagePage:
    """The months' ranges of ids overlap, so each is searched for what would make the page."""
    start, end = (views.BEYOND_IDS, 0) if newest_first else (0, views.BEYOND_IDS)
    start = start if after is None else after
    places: list[_Place] = []
    for month in sorted(archive.months(), reverse=newest_first):
        with archive.open(month) as file:
            found = _search(file, wanted, start, end, limit + 1, newest_first) if file else ()
            places += (_Place(ident, month, row) for ident, row in islice(found, limit + 1))
        places = sorted(places, reverse=newest_first)[: limit + 1]
        if len(places) > limit:
            end = places[-1].id
    with closing(_fetch(archive, places)) as rows:
        return views.as_page(rows, limit, archived=True)


def _search(
    file: Connection, wanted: Filter, start: int, end: int, limit: int, newest_first: bool
) -> Iterator[tuple[int, int]]:
    """The ids and rows that match, from just past `start`. A copy of a live message is no match."""
    clause = matching_filter(wanted)
    past, within, order = ("<", ">=", "DESC") if newest_first else (">", "<=", "")
    index = "messages_id" if wanted.key is None else "messages_key"
    span = f"FROM main.messages a INDEXED BY {index} WHERE id {past} ? AND id {within} ?"
    while start != end:
        stop = None
        if wanted.key is None:
            nth = f"SELECT id {span} ORDER BY id {order} LIMIT 1 OFFSET {_ROWS_A_READ}"
            stop = file.value(nth, (start, end))
        yield from file.rows(
            f"SELECT id, rowid {span} AND {clause.sql} AND NOT {STILL_LIVE}"
            f" ORDER BY id {order} LIMIT ?",
            (start, stop or end, *clause.values, limit),
        )
        start = stop or end


def _fetch(archive: Archive, places: list[_Place]) -> Generator[views.Row, None, None]:
    query = f"SELECT {views.COLUMNS} FROM main.messages WHERE rowid = ?"
    files: dict[str, Connection | None] = {}
    with ExitStack() as opened:
        for _, month, row in places:
            if month not in files:
                files[month] = opened.enter_context(archive.open(month))
            if file := files[month]:
                yield from file.rows(query, (row,))
