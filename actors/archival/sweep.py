"""Table archival as work for the waves: each child walks its own stretch of keys in batches."""

import math
from collections import deque
from collections.abc import Callable, Sequence

import anyio
import msgspec

from tidewheel.actors.archival.backend import Backend, Batch, Locked, RowLocked, new_id
from tidewheel.actors.archival.selection import Span
from tidewheel.actors.archival.settings import ArchiveTables
from tidewheel.actors.archival.survey import Survey, recount, split
from tidewheel.actors.archival.waves import Turn, Verdict
from tidewheel.actors.jobs.definition import Progress
from tidewheel.actors.pace import Pace
from tidewheel.errors import Conflict
from tidewheel.times import SECOND

_FEWEST_FAMILIES, _MOST_FAMILIES = 50, 100_000  # for one child
_FIRST_BATCH = 400
# Batches aim at these shares of max_lock, which leaves room for one that is slower.
_LOCK_SHARE, _LOCK_SHARE_BESIDE_WRITERS = 0.6, 0.4
_SETBACKS_ALONE = 2
_LOCK_WAITS = 3


class Stretch(msgspec.Struct, frozen=True):
    """A child's task. Its batches are recorded under `id`, so they can be found if it dies."""

    id: int
    spans: list[Span]


class Claim(msgspec.Struct, kw_only=True):
    """What a child says that it did."""

    rows: int = 0
    strained: bool = False
    paused: bool = False
    problem: str = ""


class Sweep:
    def __init__(
        self,
        job: ArchiveTables,
        backend: Backend,
        survey: Survey,
        on_progress: Callable[[Progress], None],
    ) -> None:
        self._backend = backend
        self._on_progress = on_progress
        self._windows = survey.windows
        self.due = survey.due
        self._max_lock = job.max_lock / SECOND
        self._pace = Pace(job.rate) if job.rate else None
        self._most_rows = job.batch_rows
        if job.rate:
            self._most_rows = min(job.batch_rows, job.rate.count * SECOND // job.rate.period // 4)
        self._limit = max(1, min(_FIRST_BATCH, self._most_rows // 20))
        self._claimed_rows = self._claimed_families = 0
        self.families = self.strays = 0
        # By child, the batches that have moved but whose check has not been able to run.
        self.unchecked: dict[int, list[Batch]] = {}

    async def draw(self, count: int) -> list[Stretch]:
        # Equal shares, so that little time is spent waiting for a wave's slowest child.
        waiting = sum(window.due for window in self._windows)
        share = min(max(math.ceil(waiting / count), _FEWEST_FAMILIES), _MOST_FAMILIES)
        windows, stretches = deque(self._windows), list[Stretch]()
        while windows and len(stretches) < count:
            taken, room = [], share
            while windows and room > 0:
                if windows[0].due > room:
                    windows.extendleft(
                        reversed(await split(self._backend, windows.popleft(), room))
                    )
                taken.append(windows.popleft())
                room -= taken[-1].due
            stretches.append(Stretch(new_id(), [window.span for window in taken]))
        self._windows = list(windows)  # only now, so that a draw that fails loses nothing
        return stretches

    async def prepare(self, tasks: Sequence[Stretch]) -> None:
        await self._backend.prepare([span for task in tasks for span in task.spans])

    async def run(self, task: Stretch, turn: Turn) -> Claim:
        claim = Claim()
        limit = max(1, self._limit // 4**turn.failures)
        spans = deque(task.spans)
        setbacks_alone = lock_waits = 0
        while spans:
            if not await self._may_start(turn):
                claim.paused = True
                break
            batch = await self._backend.move(spans[0], limit, task.id)
            if batch.setback is None:
                claim.rows += batch.rows
                self.unchecked.setdefault(task.id, []).append(batch)
                self._count(batch)
                limit = self._limit = self._resize(limit, batch)
            elif isinstance(batch.setback, Locked):
                claim.strained, claim.problem = True, str(batch.setback)
                if (lock_waits := lock_waits + 1) == _LOCK_WAITS:
                    break
                continue
            else:
                # Smaller batches close in on the family at fault, and then step over it.
                claim.strained |= isinstance(batch.setback, RowLocked)
                tried = batch.families or limit
                limit = max(1, tried // 4)
                setbacks_alone += tried == 1
                if setbacks_alone < _SETBACKS_ALONE:
                    continue
                claim.problem = str(batch.setback)
            setbacks_alone = 0
            span = spans.popleft()
            if batch.last_key is not None:
                spans.appendleft(Span(batch.last_key, span.through))
        return claim

    async def check(self, task: Stretch, result: Claim | None) -> Verdict[Stretch]:
        whole = Span(task.spans[0].after, task.spans[-1].through)
        found = await self._backend.confirm(task.id, whole)
        self.unchecked.pop(task.id, None)
        if found.problems:
            raise Conflict(f"{found.problems[0]}; find what else writes to the archive")
        if result and result.rows != found.rows:
            raise Conflict(
                f"a child reported {result.rows:,} rows, but its batch records show "
                f"{found.rows:,}; run `tables verify`"
            )
        left = [window.span for window in await recount(self._backend, task.spans)]
        self.families += found.families
        self.strays += found.strays
        claim = result or Claim()
        problem = claim.problem or "rows were locked or changed by the application"
        return Verdict(
            rows=found.rows,
            rest=Stretch(new_id(), left) if left else None,
            problem="" if claim.paused and (found.rows or not claim.problem) else problem,
            strained=claim.strained,
        )

    async def _may_start(self, turn: Turn) -> bool:
        while (now := anyio.current_time()) < turn.wind_down:
            if not self._pace or not (wait := self._pace.wait(round(now * SECOND))):
                return True
            await anyio.sleep(min(wait / SECOND, turn.wind_down - now))
        return False

    def _count(self, batch: Batch) -> None:
        if not batch.families:
            return
        if self._pace:
            self._pace.take(batch.rows, round(anyio.current_time() * SECOND))
        self._claimed_rows += batch.rows
        self._claimed_families += batch.families
        # Counting every child row first would be slow, so the total assumes families like these.
        families = max(self.due, self._claimed_families)
        total = self._claimed_rows * families // self._claimed_families
        self._on_progress(Progress(self._claimed_rows, total))

    def _resize(self, limit: int, batch: Batch) -> int:
        """How many families should fit the next batch, by rows and by lock time."""
        if not batch.families:
            return limit
        aim = self._max_lock * (_LOCK_SHARE_BESIDE_WRITERS if batch.beside_writers else _LOCK_SHARE)
        by_rows = batch.families * self._most_rows / batch.rows
        by_time = batch.families * aim / max(batch.lock_seconds, 1e-4)
        if batch.families < limit and batch.lock_seconds < aim:
            by_time = max(by_time, limit)  # the tail of a span is mostly fixed costs
        return max(1, int(min(by_rows, by_time, max(limit, 8 * batch.families))))
