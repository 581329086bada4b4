"""What the methods for operators answer."""

from datetime import datetime

from msgspec import Struct

from tidewheel.wire import JobInfo, Progress, Status, TargetInfo


class Hold(Struct, frozen=True):
    """A restored backup: when it was taken, and what would start if it were resumed now."""

    copied: datetime
    messages: dict[str, int]
    jobs: dict[str, datetime]


class Health(Status, frozen=True):
    held: Hold | None = None


class Metrics(Struct, frozen=True):
    text: str


class Copy(Struct, frozen=True):
    bytes: int
    sha256: str
    copied: datetime


class Chunk(Struct, frozen=True):
    data: bytes


class Recent(Struct, frozen=True):
    """A target's last minute, a figure a second, oldest first."""

    ended: list[int] = []
    late_ms: list[float] = []


class Failed(Struct, frozen=True):
    id: int
    target: str
    ended: datetime | None
    error: str


class Overview(Struct, frozen=True):
    status: Health
    targets: list[TargetInfo]
    recent: dict[str, Recent]
    jobs: list[JobInfo]
    progress: dict[int, Progress]
    failures: list[Failed]
