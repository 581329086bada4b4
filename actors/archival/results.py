"""What the `tables` commands are given, and what they answer."""

from pathlib import Path

import msgspec


class Context(msgspec.Struct, frozen=True, kw_only=True):
    """Where and when a job runs."""

    job: str
    folder: Path  # of the config file
    own_database: Path
    now: int


class PlannedRows(msgspec.Struct, frozen=True):
    period: str
    table: str
    rows: int


class Staying(msgspec.Struct, frozen=True):
    """Families that a run would otherwise take."""

    reason: str
    families: int


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    source: str
    into: str
    cutoff: str
    checks: list[str]  # all passed: one that fails is raised
    families: int
    rows: int
    periods: list[PlannedRows]
    staying: list[Staying]


class Audit(msgspec.Struct, frozen=True, kw_only=True):
    ok: bool
    batches: int
    rows: int
    unsettled: int  # batches in flight, or left by a crash for the next run to settle
    strays: int  # live rows whose parent is in the archive
    problems: list[str]


class Restored(msgspec.Struct, frozen=True, kw_only=True):
    key: list[str]
    period: str
    rows: dict[str, int]


class Released(msgspec.Struct, frozen=True, kw_only=True):
    key: list[str]
