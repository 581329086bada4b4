"""A walk over the parent table in short reads, to find where the due families are."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import anyio
import msgspec

from tidewheel.actors.archival.backend import Backend
from tidewheel.actors.archival.family import PERIOD
from tidewheel.actors.archival.results import PlannedRows, Staying
from tidewheel.actors.archival.selection import STAYING, Span, period_name
from tidewheel.actors.archival.settings import Partition
from tidewheel.errors import first_of

_KEYS_A_WINDOW = 20_000


class Window(msgspec.Struct, frozen=True):
    """A span that one short query can read, and how many of its families are due."""

    span: Span
    due: int


class Survey(msgspec.Struct, frozen=True):
    windows: list[Window]  # only those with something due
    staying: list[Staying]

    @property
    def due(self) -> int:
        return sum(window.due for window in self.windows)


async def survey(backend: Backend) -> Survey:
    ends: list[str | None] = [None]
    while last := await backend.read(backend.selection.nth_key(Span(ends[-1]), _KEYS_A_WINDOW)):
        ends.append(last[0][0])
    spans = [Span(*pair) for pair in pairwise([*ends, None])]
    counts = await _census(backend, spans, backend.workers)
    totals = [sum(column) for column in zip(*counts, strict=True)][1:]
    staying = [Staying(*each) for each in zip(STAYING.values(), totals, strict=True) if each[1]]
    return Survey(_windows(spans, counts), staying)


async def recount(backend: Backend, spans: list[Span]) -> list[Window]:
    """The spans that still have due families."""
    return _windows(spans, await _census(backend, spans, 1))


async def split(backend: Backend, window: Window, due: int) -> list[Window]:
    """Cut a window after its first `due` families."""
    selection, span = backend.selection, window.span
    last = await backend.read(selection.last_key(f"({selection.parents(span, due)})"))
    if not last:
        return [window]
    ((key,),) = last
    return [Window(Span(span.after, key), due), Window(Span(key, span.through), window.due - due)]


async def _census(backend: Backend, spans: list[Span], workers: int) -> list[Sequence[int]]:
    counts: list[Sequence[int]] = [()] * len(spans)
    waiting = enumerate(spans)

    async def count() -> None:
        for at, span in waiting:
            (counts[at],) = await backend.read(backend.selection.census(span))

    try:
        async with anyio.create_task_group() as group:
            for _ in range(min(workers, len(spans))):
                group.start_soon(count)
    except ExceptionGroup as errors:
        raise first_of(errors) from None
    return counts


def _windows(spans: list[Span], counts: list[Sequence[int]]) -> list[Window]:
    return [Window(span, due) for span, (due, *_) in zip(spans, counts, strict=True) if due]


async def count_rows(
    backend: Backend, windows: list[Window], partition: Partition
) -> list[PlannedRows]:
    family = backend.selection.family
    counts = Counter[tuple[str, int]]()
    for window in windows:
        parents = f"({backend.selection.parents(window.span)})"
        for at, member in enumerate(family.members):
            sql = f"SELECT p.{PERIOD}, count(*) FROM {family.join(member, parents)} GROUP BY 1"
            for period, rows in await backend.read(sql):
                counts[period_name(period, partition), at] += rows
    return [
        PlannedRows(period, family.members[at].table.name, rows)
        for (period, at), rows in sorted(counts.items())
    ]
