"""Table archival as work for the waves: each child walks its own stretch of keys in batches."""

from collections import deque
from collections.abc import Callable, Sequence

import anyio
import msgspec

from tidewheel.actors.archival.backend import Backend, Batch, Locked, new_id
from tidewheel.actors.archival.selection import Span
from tidewheel.actors.archival.settings import ArchiveTables
from tidewheel.actors.archival.survey import Survey, Window, recount
from tidewheel.actors.archival.waves import Turn, Verdict
from tidewheel.actors.jobs.definition import Progress
from tidewheel.actors.pace import Pace
from tidewheel.errors import Conflict
from tidewheel.times import SECOND

_MOST_FAMILIES_A_CHILD = 100_000
_FIRST_BATCH = 200
_LOCK_SHARE = 0.45  # of max_lock is the aim, which leaves room for a batch that is slower
_SETBACKS_ALONE = 2
_LOCK_WAITS = 3


class Stretch(msgspec.Struct, frozen=True):
    """A child's task. Its batches are recorded under `id`, so they can be found if it dies."""

    id: int
    windows: tuple[Window, ...]


class Claim(msgspec.Struct, kw_only=True):
    """What a child says that it did."""

    rows: int = 0
    lock_waits: int = 0
    paused: bool = False
    problem: str = ""


class Sweep:
    def __init__(
        self,
        job: ArchiveTables,
        backend: Backend,
        survey: Survey,
        workers: int,
        on_progress: Callable[[Progress], None],
    ) -> None:
        self._backend = backend
        self._on_progress = on_progress
        self._windows = deque(survey.windows)
        self._due = survey.due
        self._share = min(self._due / workers, _MOST_FAMILIES_A_CHILD)
        self._lock_aim = job.max_lock / SECOND * _LOCK_SHARE
        self._pace = Pace(job.rate) if job.rate else None
        self._most_rows = job.batch_rows
        if job.rate:
            self._most_rows = min(job.batch_rows, job.rate.count * SECOND // job.rate.period // 4)
        self._limit = max(1, min(_FIRST_BATCH, self._most_rows // 20))
        self._claimed_rows = self._claimed_families = 0
        self.families = self.strays = 0

    @property
    def remaining(self) -> int:
        return max(0, self._due - self.families)

    async def draw(self, count: int) -> list[Stretch]:
        stretches: list[Stretch] = []
        while self._windows and len(stretches) < count:
            windows = [self._windows.popleft()]
            due = windows[0].due
            while self._windows and due < self._share:
                windows.append(self._windows.popleft())
                due += windows[-1].due
            stretches.append(Stretch(new_id(), tuple(windows)))
        return stretches

    async def prepare(self, tasks: Sequence[Stretch]) -> None:
        await self._backend.prepare([window.span for task in tasks for window in task.windows])

    async def run(self, task: Stretch, turn: Turn) -> Claim:
        claim = Claim()
        limit = max(1, self._limit // 4**turn.failures)
        spans = deque(window.span for window in task.windows)
        setbacks_alone = 0
        while spans and claim.lock_waits < _LOCK_WAITS:
            if not await self._may_start(turn):
                claim.paused = True
                break
            batch = await self._backend.move(spans[0], limit, task.id)
            if batch.setback is None:
                claim.rows += batch.rows
                self._count(batch)
                limit = self._limit = self._resize(limit, batch)
            elif isinstance(batch.setback, Locked):
                claim.lock_waits += 1
                claim.problem = str(batch.setback)
                limit = max(1, limit // 2)
                continue
            else:
                # Smaller batches close in on the family at fault, and then step over it.
                limit = max(1, (batch.families or limit) // 4)
                setbacks_alone += batch.families <= 1
                if setbacks_alone < _SETBACKS_ALONE:
                    continue
                claim.problem = str(batch.setback)
            setbacks_alone = 0
            span = spans.popleft()
            if batch.last_key is not None:
                spans.appendleft(Span(batch.last_key, span.through))
        return claim

    async def check(self, task: Stretch, result: Claim | None) -> Verdict[Stretch]:
        whole = Span(task.windows[0].span.after, task.windows[-1].span.through)
        found = await self._backend.confirm(task.id, whole)
        if found.problems:
            raise Conflict(f"{found.problems[0]}; find what else writes to the archive")
        if result and result.rows != found.rows:
            raise Conflict(
                f"a child reported {result.rows:,} rows, but its batch records show "
                f"{found.rows:,}; run `tables verify`"
            )
        left = await recount(self._backend, task.windows)
        self.families += found.families
        self.strays += found.strays
        claim = result or Claim()
        problem = claim.problem or "rows were locked or changed by the application"
        return Verdict(
            rows=found.rows,
            rest=Stretch(new_id(), left) if left else None,
            problem="" if claim.paused and (found.rows or not claim.problem) else problem,
            strained=claim.lock_waits > 0,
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
        families = max(self._due, self._claimed_families)
        total = self._claimed_rows * families // self._claimed_families
        self._on_progress(Progress(self._claimed_rows, total))

    def _resize(self, limit: int, batch: Batch) -> int:
        """How many families should fit the next batch, by rows and by lock time."""
        if not batch.families:
            return limit
        by_rows = batch.families * self._most_rows / batch.rows
        by_time = batch.families * self._lock_aim / max(batch.lock_seconds, 1e-4)
        if batch.families < limit and batch.lock_seconds < self._lock_aim:
            by_time = max(by_time, limit)  # the tail of a span is mostly fixed costs
        return max(1, int(min(by_rows, by_time, max(limit, 4 * batch.families))))
