"""The debug events of each message. They are made only while someone wants them."""

import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tidewheel.actors.calls import Call
from tidewheel.actors.rules import Filter
from tidewheel.actors.store import views
from tidewheel.actors.store.database import open_reader
from tidewheel.actors.store.transaction import Changes
from tidewheel.daemon.logs.events import Event, Selection, make_event
from tidewheel.daemon.logs.logbook import logbook
from tidewheel.daemon.logs.outlet import Trace
from tidewheel.times import MILLISECOND, format_instant, to_micros
from tidewheel.wire import MessageInfo

_PAGE = 1000
_NO_LIMIT = -1


class Tracer:
    """New messages are read back after their commit, so that sending pays nothing for tracing."""

    def __init__(self, database: Path) -> None:
        self._database = database
        self._db: sqlite3.Connection | None = None
        self._seen = 0

    def begin(self, wanted: Selection) -> Trace:
        self._reader()
        trace = Trace(wanted)
        logbook.traces = [*logbook.traces, trace]
        return trace

    def end(self, trace: Trace) -> None:
        logbook.traces = [other for other in logbook.traces if other is not trace]
        if not self._readers():
            self.close()

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def heard(self, changes: Changes) -> None:
        if not self._readers():
            return
        with suppress(sqlite3.Error):  # The store reports what is wrong with the database.
            db = self._reader()
            if (newest := views.last_id(db)) > self._seen:
                for trace in self._readers():
                    self._tell_sent(db, trace)
                self._seen = newest
        for calls in changes.started:
            self.tell(calls, _started)

    def tell(self, calls: list[Call], describe: Callable[[Call], Event]) -> None:
        """Calls of one target. What a stalled trace has no room for is counted, and not made."""
        for trace in self._readers():
            chosen = calls
            if trace:
                chosen = _chosen(calls, trace.wanted)
                trace.missed += max(len(chosen) - trace.room, 0)
                chosen = chosen[: trace.room]
            for call in chosen:
                (trace.put if trace else logbook.record)(describe(call))

    def _readers(self) -> list[Trace | None]:
        """None stands for the log itself, which passes events on to the traces."""
        if logbook.level == "debug":
            return [None]
        return [trace for trace in logbook.traces if trace.wanted.level == "debug"]

    def _reader(self) -> sqlite3.Connection:
        if self._db is None:
            self._db = open_reader(self._database)
            self._seen = views.last_id(self._db)
        return self._db

    def _tell_sent(self, db: sqlite3.Connection, trace: Trace | None) -> None:
        wanted = trace.wanted if trace else Selection()
        if wanted.message is not None and wanted.message <= self._seen:
            return
        which = Filter(target=wanted.target, job=wanted.job, run=wanted.run)
        after: int | None = self._seen
        while after is not None:
            if trace and not trace.room:
                trace.missed += len(views.matching_ids(db, which, after, _NO_LIMIT))
                return
            page = views.page(db, which, after, _PAGE, False)
            after = page.next
            for new in page.messages:
                if wanted.message in (None, new.id):
                    (trace.put if trace else logbook.record)(_sent(new))


def ids(call: Call) -> dict[str, object]:
    """The fields that tie an event to its message and its run."""
    return {
        "message": call.id,
        "target": call.target,
        "job": call.job,
        "run": call.run,
        "attempt": call.attempt or None,
    }


def milliseconds(span: int) -> float:
    return round(span / MILLISECOND, 1)


def _sent(new: MessageInfo) -> Event:
    fields = {"message": new.id, "target": new.target, "job": new.job, "run": new.run}
    due = format_instant(to_micros(new.due))
    return make_event("debug", "message.sent", **fields, due=due, by=new.audit[0].by)


def _started(call: Call) -> Event:
    late = milliseconds((call.started or call.due) - call.due)
    return make_event("debug", "message.started", **ids(call), late_ms=late)


def _chosen(calls: list[Call], wanted: Selection) -> list[Call]:
    if wanted.target not in (None, calls[0].target):
        return []
    if (wanted.job, wanted.run, wanted.message) == (None, None, None):
        return calls
    return [
        call
        for call in calls
        if wanted.job in (None, call.job)
        and wanted.run in (None, call.run)
        and wanted.message in (None, call.id)
    ]
