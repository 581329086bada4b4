"""What the daemon answers, as types, and the limits on what it is asked."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

MAX_PAYLOAD = 1 << 20
MAX_HEADERS = 4 << 10
MAX_MESSAGES = 10_000
MAX_REQUEST = 16 << 20
MAX_REPLY = 64 << 20

# How a target's name starts if it is the daemon's own, or is written inside a job.
BUILT_IN = "@"
INLINE = "job:"

State = Literal["scheduled", "running", "done", "failed", "cancelled"]
Failure = Literal["exhausted", "refused", "interrupted", "expired"]
Light = Literal["green", "yellow", "red", "grey"]
RunStatus = Literal[
    "scheduled", "queued", "running", "green", "yellow", "red", "cancelled", "skipped"
]


class Sent(Struct, frozen=True, gc=False):
    id: int
    due: datetime
    created: bool


class SentMany(Struct, frozen=True):
    ids: list[int]


class AuditEntry(Struct, frozen=True, omit_defaults=True):
    """An attempt, or a change and who made it."""

    at: datetime
    event: str
    by: str | None = None
    attempt: int | None = None
    started: datetime | None = None
    error: str | None = None
    before: Any = None


class MessageInfo(Struct, frozen=True):
    id: int
    target: str
    state: State
    due: datetime
    priority: int
    key: str | None
    headers: dict[str, str]
    payload: Any
    expires: datetime | None
    attempts: int
    result: Any
    output: str | None
    error: str | None
    failure: Failure | None
    job: str | None
    run: int | None
    started: datetime | None
    ended: datetime | None
    edited: bool
    archived: bool
    audit: list[AuditEntry]


class Messages(Struct, frozen=True):
    messages: list[MessageInfo]


class MessagePage(Messages, frozen=True):
    next: int | None


class Changed(Struct, frozen=True, omit_defaults=True):
    changed: int
    too_late: int = 0


class TargetInfo(Struct, frozen=True):
    name: str
    kind: str | None
    calls: str | None
    configured: bool
    paused: bool
    concurrency: int
    messages: dict[str, int]
    next_due: datetime | None
    jobs: list[str]
    problem: str | None


class Targets(Struct, frozen=True):
    targets: list[TargetInfo]


class Status(Struct, frozen=True):
    healthy: bool
    problems: list[str]
    warnings: list[str]
    messages: dict[str, int]
    unconfigured: dict[str, int]
    stopping: bool
    version: str
    pid: int
    started: datetime
    now: datetime
    database_bytes: int


class CallInfo(Struct, frozen=True):
    """One message of a run, as it ended, or as its last attempt did."""

    id: int
    target: str
    state: State
    error: str | None = None
    output: str | None = None


class Progress(Struct, frozen=True):
    """How far a run has come."""

    done: int
    total: int | None = None


class RunInfo(Struct, frozen=True):
    id: int
    job: str
    status: RunStatus
    slot: datetime | None
    by: str | None
    dry_run: bool
    started: datetime | None
    ended: datetime | None
    processed: int
    skipped: int
    summary: str | None
    error: str | None
    calls: list[CallInfo]
    steps: list[dict[str, Any]]
    progress: Progress | None = None


class RunPage(Struct, frozen=True):
    runs: list[RunInfo]
    next: int | None


class JobInfo(Struct, frozen=True):
    name: str
    type: str
    source: Literal["file", "socket", "standard"]
    enabled: bool
    status: Light
    schedule: str
    next_run: datetime | None
    last_run: datetime | None
    last_success: datetime | None
    running: list[int]
    targets: list[str]
    runs: int
    processed: int
    processed_total: int
    changed_by: str
    changed_at: datetime
    definition: dict[str, Any]


class Jobs(Struct, frozen=True):
    jobs: list[JobInfo]


class RecipientInfo(Struct, frozen=True):
    email: str
    name: str
    timezone: str
    fields: dict[str, str]
    subscribed: bool


class RecipientPage(Struct, frozen=True):
    recipients: list[RecipientInfo]
    next: str | None


class Subscription(Struct, frozen=True):
    email: str
    subscribed: bool
