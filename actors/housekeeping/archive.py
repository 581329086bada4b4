"""The `archive-messages` job: copy and sync, verify, delete just what was verified, and settle."""

import asyncio
import math
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

import anyio
import msgspec

from tidewheel.actors.archival.backend import new_id
from tidewheel.actors.archival.waves import Limits, Outcome, Turn, Verdict, run_waves
from tidewheel.actors.housekeeping.removal import survey, turns_at
from tidewheel.actors.housekeeping.settings import ArchiveMessages
from tidewheel.actors.jobs.definition import Progress, Report
from tidewheel.actors.jobs.work import Work
from tidewheel.actors.store import archive_files, archiving, retention
from tidewheel.actors.store.actor import Store
from tidewheel.actors.store.archive_files import on_archive
from tidewheel.actors.store.archiving import Batch
from tidewheel.actors.store.matching import Clause, all_of
from tidewheel.actors.store.retention import Window
from tidewheel.errors import Conflict, TidewheelError
from tidewheel.wording import counted

# With two children, one copies while the other deletes.
_LIMITS = Limits(workers=2)
_WINDOWS_A_CHILD = 160
_WINDOWS_A_COPY = 10
_LAST_SETTLING = 3.0


class Stretch(msgspec.Struct, frozen=True):
    """A child's task. Its copies carry `id`, so that they can be found if it dies."""

    id: int
    windows: list[Window]

    def batches(self, windows: list[Window]) -> list[Batch]:
        months = sorted({month for window in windows for month in window.months})
        after, through = self.windows[0].after, self.windows[-1].through
        return [Batch(self.id, month, after, through) for month in months]


async def perform(job: ArchiveMessages, work: Work) -> Report:
    store = work.store
    if work.dry_run:
        due = sum(window.count for window in await survey(store, _leaving(job, store)))
        return Report(processed=due, summary=f"would archive {counted(due, 'message')}")
    async with turns_at(store).archiving:
        await _settle(store, None)
        leaving = _leaving(job, store)
        move = _Move(work, leaving, await survey(store, leaving))
        try:
            outcome = await run_waves(move, _LIMITS, job=work.name)
        except asyncio.CancelledError:
            # The next run would do this, but until then the spare copies would linger.
            with anyio.move_on_after(_LAST_SETTLING, shield=True), suppress(TidewheelError):
                await _settle(store, None)
            raise
    return _report(outcome, move.total)


class _Move:
    """The work of the waves."""

    def __init__(self, work: Work, leaving: Clause, windows: list[Window]) -> None:
        self.total = sum(window.count for window in windows)
        self._store = work.store
        self._on_progress = work.on_progress
        self._leaving = leaving
        self._windows = deque(windows)
        self._copying = asyncio.Lock()
        self._moved = 0

    async def draw(self, count: int) -> list[Stretch]:
        windows, stretches = self._windows, list[Stretch]()
        share = min(math.ceil(len(windows) / count), _WINDOWS_A_CHILD)
        while windows and len(stretches) < count:
            taken = [windows.popleft() for _ in range(min(share, len(windows)))]
            stretches.append(Stretch(new_id(), taken))
        return stretches

    async def prepare(self, tasks: Sequence[Stretch]) -> None:
        batches = [batch for task in tasks for batch in task.batches(task.windows)]
        await self._store.write(archiving.begin, batches)

    async def run(self, task: Stretch, turn: Turn) -> int:
        moved = 0
        for start in range(0, len(task.windows), _WINDOWS_A_COPY):
            windows = task.windows[start : start + _WINDOWS_A_COPY]
            for batch in task.batches(windows):
                moved += await self._move(batch, windows)
            if anyio.current_time() >= turn.wind_down:
                break
        return moved

    async def check(self, task: Stretch, result: int | None) -> Verdict[Stretch]:
        archived = await _settle(self._store, task.id)
        if result is not None and archived < result:
            raise Conflict(
                f"{result:,} messages were moved, but the archive holds only {archived:,} of them; "
                "find what else changes its files"
            )
        after, through = task.windows[0].after, task.windows[-1].through
        left = await survey(self._store, self._leaving, after, through)
        return Verdict(
            rows=archived,
            rest=Stretch(new_id(), left) if left else None,
            problem="" if archived else "messages differed from their copies",
        )

    async def _move(self, batch: Batch, windows: list[Window]) -> int:
        store, moved = self._store, 0
        async with self._copying:
            await on_archive(store.path, archive_files.copy, batch, windows, self._leaving)
        for receipt in await on_archive(store.path, archive_files.verify, batch, windows):
            async with turns_at(store).removing:
                released = await store.write(archiving.release, receipt)
            moved += released
            self._moved += released
            self._on_progress(Progress(self._moved, max(self._moved, self.total)))
        return moved


def _leaving(job: ArchiveMessages, store: Store) -> Clause:
    now = store.clock.now()
    old = retention.ended_by(now) if job.edited else retention.past_retention(store.targets, now)
    return all_of([old, retention.wanted_by_archive(job.rules, job.edited)])


async def _settle(store: Store, batch: int | None) -> int:
    """Leave each message of one batch, or of all, in one place. Returns how many are archived."""
    archived = 0
    if closed := await store.write(archiving.close, batch):
        for each in closed:
            archived += await on_archive(store.path, archive_files.settle, each)
        await store.write(archiving.forget, batch)
    return archived


def _report(outcome: Outcome, total: int) -> Report:
    summary = f"archived {counted(outcome.rows, 'message')}"
    reasons = [outcome.error] if outcome.error else outcome.abandoned
    if reasons:
        summary += f". {max(total - outcome.rows, 0):,} left for the next run: {'; '.join(reasons)}"
    return Report(
        status="red" if outcome.error else "yellow" if reasons else "green",
        processed=outcome.rows,
        summary=summary,
        steps=outcome.steps,
    )
