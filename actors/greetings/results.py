"""What the greeting commands answer."""

from datetime import date, datetime

from msgspec import Struct


class Trouble(Struct, frozen=True):
    email: str
    status: str
    detail: str | None


class PlannedZone(Struct, frozen=True):
    occasion: str
    zone: str
    local_date: date
    send_at: datetime
    recipients: int


class Plan(Struct, frozen=True):
    """`lacking` counts the people who lack each field, and `problems` names the first of them."""

    zones: list[PlannedZone]
    lacking: dict[str, int]
    problems: list[Trouble]


class ZoneProgress(Struct, frozen=True):
    occasion: str
    zone: str
    local_date: date
    send_at: datetime
    state: str
    message: int | None
    waiting: int
    error: str | None  # why its last attempt left someone waiting
    sent: int = 0
    sending: int = 0
    retrying: int = 0
    failed: int = 0
    unknown: int = 0
    missed: int = 0


class Status(Struct, frozen=True):
    zones: list[ZoneProgress]
    problems: list[Trouble]


class Preview(Struct, frozen=True):
    to: str
    subject: str
    text: str
    html: str | None
    sent_to: str | None


class Rehearsal(Struct, frozen=True):
    maildir: str
    occasion: str
    written: int
    failed: int
    problems: list[Trouble]


class Imported(Struct, frozen=True):
    list: str
    recipients: int
