"""What an operation works with, and what the other actors hear once it has committed."""

import sqlite3
from collections.abc import Iterable, Mapping
from copy import copy
from typing import Any

import msgspec

from tidewheel.actors.calls import Call, Ending
from tidewheel.actors.targets.settings import Target
from tidewheel.wire import AuditEntry, State

_encode = msgspec.json.Encoder().encode


class Event(msgspec.Struct, frozen=True):
    """A log line that may be written only if its transaction commits."""

    level: str
    name: str
    fields: dict[str, Any]


class Changes(msgspec.Struct):
    # A target's next due time is `next_due` where that is given, then lowered by `sooner`.
    next_due: dict[str, int | None] = {}
    sooner: dict[str, int] = {}
    expiry: int | None = None
    started: list[list[Call]] = []
    endings: list[Ending] = []
    interrupts: list[int] = []
    runs_ended: list[int] = []
    events: list[Event] = []

    @property
    def eventful(self) -> bool:
        """Whether there is more to it than messages that have become scheduled."""
        return bool(self.started or self.endings or self.runs_ended or self.events)


class Transaction:
    """An operation may run twice, if another in its batch fails, so it changes only this."""

    def __init__(self, db: sqlite3.Connection, now: int, targets: Mapping[str, Target]) -> None:
        self.db = db
        self.now = now
        self.targets = targets
        self.changes = Changes()
        self._counts: dict[tuple[str, State], int] = {}

    def at(self, instant: int) -> "Transaction":
        """The same transaction, for writing ahead of time what will happen at `instant`."""
        later = copy(self)
        later.now = instant
        return later

    def count(self, target: str, old: State | None, new: State | None, n: int = 1) -> None:
        """Keep the counters in step with `n` messages that changed state."""
        for state, change in ((old, -n), (new, n)):
            if state:
                self._counts[target, state] = self._counts.get((target, state), 0) + change

    def wake(self, target: str, due: int, expires: int | None = None) -> None:
        """Tell the queue of a message that has become scheduled."""
        changes = self.changes
        changes.sooner[target] = min(due, changes.sooner.get(target, due))
        if expires is not None:
            changes.expiry = min(expires, changes.expiry or expires)

    def audit(self, message: int, entry: AuditEntry) -> None:
        self.db.execute(
            "UPDATE messages SET audit = coalesce(audit, '') || ? WHERE id = ?",
            (to_json(entry) + "\n", message),
        )

    def log(self, level: str, name: str, /, **fields: object) -> None:
        self.changes.events.append(Event(level, name, fields))

    def commit(self) -> None:
        for (target, state), change in self._counts.items():
            if change:
                self.db.execute(
                    "INSERT INTO counts VALUES (?, ?, ?)"
                    " ON CONFLICT DO UPDATE SET n = n + excluded.n",
                    (target, state, change),
                )
        self.db.execute("COMMIT")


def to_json(value: object) -> str:
    return _encode(value).decode()


def ids_of(calls: Iterable[Call]) -> str:
    """For `json_each`: one statement for many rows, where `executemany` trades the GIL for each."""
    return _encode([call.id for call in calls]).decode()
