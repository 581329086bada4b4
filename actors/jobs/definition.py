"""What every type of job has in common, and what a finished piece of built-in work reports."""

import hashlib
from dataclasses import dataclass
from datetime import UTC
from functools import lru_cache
from itertools import pairwise
from typing import Any, ClassVar, Literal
from zoneinfo import ZoneInfo

import msgspec

from tidewheel.actors.settings import Duration, Instant, Settings
from tidewheel.calendar.cron import Cron
from tidewheel.calendar.schedules import Interval, Schedule, Timetable
from tidewheel.errors import Invalid
from tidewheel.times import MILLISECOND, format_duration
from tidewheel.wire import BUILT_IN
from tidewheel.wire import Progress as Progress

Mode = Literal["sequence", "parallel", "enqueue"]
Source = Literal["file", "socket", "standard"]

_SHORTEST_INTERVAL = 10 * MILLISECOND
_cron = lru_cache(maxsize=4096)(Cron)


class Plan(msgspec.Struct, frozen=True, omit_defaults=True):
    """The calls of one run. It is stored with the run, so that editing the job leaves it alone."""

    targets: list[str]
    payload: str | None = None
    mode: Mode = "parallel"
    stop_on_error: bool = False
    pipe: bool = False
    on_failure: str | None = None
    start_by: int | None = None


class Job(Settings, frozen=True, kw_only=True, tag_field="type"):
    """A schedule. Each type of job is a subclass that adds its work, tagged with its name."""

    can_dry_run: ClassVar[bool] = False
    # Only a job that names no file, program or server may be added over the socket.
    over_socket: ClassVar[bool] = False

    every: Duration | None = None
    cron: str | None = None
    timezone: ZoneInfo | None = None
    start: Instant | None = None
    end: Instant | None = None
    jitter: Duration = Duration(0)
    max_lateness: Duration | None = None
    enabled: bool = True
    overlap: Literal["skip", "queue", "replace", "allow"] = "skip"
    missed: Literal["once", "skip", "all"] = "once"
    on_failure: str | None = None

    def __post_init__(self) -> None:
        if self.every is not None and self.cron is not None:
            raise Invalid("give either every or cron, not both")
        if self.every is not None and self.every < _SHORTEST_INTERVAL:
            raise Invalid(f'every = "{format_duration(self.every)}" must be at least 10ms')
        if self.start is not None and self.end is not None and self.end < self.start:
            raise Invalid("end is before start")
        if self.max_lateness == 0:
            raise Invalid("max_lateness = 0 would skip every slot; allow at least a second")
        if schedule := self.schedule(0):
            _check_slots(schedule, self.jitter)

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)

    def schedule(self, anchor: int) -> Schedule | None:
        """An interval without a `start` counts from `anchor`."""
        if self.every is not None:
            anchor = anchor if self.start is None else self.start
            return Interval(self.start, self.end, self.every, anchor)
        if self.cron is not None:
            return Timetable(self.start, self.end, _cron(self.cron), self.timezone or UTC)
        return None

    def describe_schedule(self) -> str:
        if self.every is not None:
            return f"every {format_duration(self.every)}"
        return f"{self.cron} ({self.timezone})" if self.cron else "on demand"

    def plan(self, dry_run: bool = False) -> Plan:
        """Unless a type says otherwise, a run is one message to the built-in target of its name."""
        payload = '{"dry_run":true}' if dry_run else None
        return Plan([f"{BUILT_IN}{self.type}"], payload, on_failure=self.on_failure)


def _check_slots(schedule: Schedule, jitter: int) -> None:
    slots: list[int] = []
    while len(slots) < (8 if jitter else 1):
        if (slot := schedule.next_after(slots[-1] if slots else 0)) is None:
            break
        slots.append(slot)
    if not slots and schedule.start is not None:
        raise Invalid("the schedule never fires between its start and its end")
    if jitter > (gap := min((b - a for a, b in pairwise(slots)), default=jitter)):
        raise Invalid(
            f'jitter = "{format_duration(jitter)}" is longer than the '
            f"{format_duration(gap)} between slots"
        )


@dataclass(frozen=True)
class Definition:
    """A job under its name. `written` is its table as given, without any secret."""

    name: str
    job: Job
    source: Source
    written: dict[str, Any]
    digest: str

    @property
    def timing(self) -> str:
        return f"{self.job.describe_schedule()} {self.job.start} {self.job.end}"

    def fires_at(self, slot: int | None, anchor: int) -> int | None:
        """The jitter is a hash, so that a restart never moves the announced time."""
        if slot is None or not self.job.jitter:
            return slot
        noise = hashlib.blake2b(f"{self.name} {anchor} {slot}".encode(), digest_size=8)
        return slot + int.from_bytes(noise.digest()) % self.job.jitter


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """How a run's work went. `job log` shows the summary, then a line for each step."""

    status: Literal["green", "yellow", "red"] = "green"
    processed: int = 0
    summary: str = ""
    steps: list[dict[str, Any]] = []
