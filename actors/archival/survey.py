"""A walk over the parent table in short reads, to find where the due families are."""

from collections import Counter

import msgspec

from tidewheel.actors.archival.backend import Backend
from tidewheel.actors.archival.family import PERIOD
from tidewheel.actors.archival.results import PlannedRows, Staying
from tidewheel.actors.archival.selection import STAYING, Span

_FEWEST_KEYS = 100
_MOST_KEYS = 20_000
_WINDOWS_A_WORKER = 8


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


async def survey(backend: Backend, workers: int) -> Survey:
    selection = backend.selection
    wanted = workers * _WINDOWS_A_WORKER
    ((keys,),) = await backend.read(
        f"SELECT count(*) FROM (SELECT 1 FROM {selection.table} LIMIT {wanted * _MOST_KEYS}) AS k"
    )
    size = max(_FEWEST_KEYS, keys // wanted)
    windows, after = [], None
    staying = Counter[str]()
    while True:
        last = await backend.read(selection.nth_key(Span(after), size))
        span = Span(after, last[0][0] if last else None)
        ((due, *others),) = await backend.read(selection.census(span))
        staying.update(dict(zip(STAYING.values(), others, strict=True)))
        if due:
            windows.append(Window(span, due))
        if (after := span.through) is None:
            return Survey(windows, [Staying(*each) for each in (+staying).items()])


async def recount(backend: Backend, windows: tuple[Window, ...]) -> tuple[Window, ...]:
    """The windows that still have due families."""
    counted = []
    for window in windows:
        ((due, *_),) = await backend.read(backend.selection.census(window.span))
        if due:
            counted.append(Window(window.span, due))
    return tuple(counted)


async def count_rows(backend: Backend, windows: list[Window]) -> list[PlannedRows]:
    family = backend.selection.family
    counts = Counter[tuple[str, int]]()
    for window in windows:
        parents = f"({backend.selection.parents(window.span)})"
        for at, member in enumerate(family.members):
            sql = f"SELECT p.{PERIOD}, count(*) FROM {family.join(member, parents)} GROUP BY 1"
            for period, rows in await backend.read(sql):
                counts[period, at] += rows
    return [
        PlannedRows(period, family.members[at].table.name, rows)
        for (period, at), rows in sorted(counts.items())
    ]
