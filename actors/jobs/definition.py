"""What every type of job has in common, and what a finished piece of built-in work reports."""

from typing import Any, Literal
from zoneinfo import ZoneInfo

import msgspec

from tidewheel.actors.settings import Duration, Instant, Settings


class Job(Settings, frozen=True, kw_only=True, tag_field="type"):
    """A schedule. Each type of job is a subclass that adds its work, tagged with its name."""

    every: Duration | None = None
    cron: str | None = None
    timezone: ZoneInfo | None = None
    start: Instant | None = None
    end: Instant | None = None
    enabled: bool = True

    def __post_init__(self) -> None:
        pass


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """How a run's work went. `job log` shows the summary, then a line for each step."""

    status: Literal["green", "yellow", "red"] = "green"
    processed: int = 0
    summary: str = ""
    steps: list[dict[str, Any]] = []


class Progress(msgspec.Struct, frozen=True):
    """How far a run has come. `job run --wait` draws it."""

    done: int
    total: int | None = None
