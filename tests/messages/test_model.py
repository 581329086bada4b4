"""The store's operations on messages, in any order, against a model of the lifecycle."""

import tempfile
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from tidewheel import Conflict, TooLate
from tidewheel.actors.calls import Outcome
from tidewheel.actors.settings import Duration
from tidewheel.actors.store import claims, edits, intake, views
from tidewheel.actors.store.database import open_writer
from tidewheel.actors.store.transaction import Transaction
from tidewheel.actors.targets.settings import Target

ATTEMPTS = 2
TARGETS = {
    name: Target(attempts=ATTEMPTS, backoff=Duration(0), rerun=name == "again")
    for name in ("again", "once")
}
NAMES = st.sampled_from(list(TARGETS))
DELAYS = st.sampled_from([0, 0, 1, 3])
PICKS = st.integers(0, 7)


@dataclass
class Modelled:
    target: str
    due: int
    priority: int
    expires: int | None
    key: str | None
    payload: int
    state: str = "scheduled"
    failure: str | None = None
    starts: int = 0
    attempts: int = 0
    allowed: int = ATTEMPTS
    interrupted: bool = False

    def fail(self, failure):
        self.state, self.failure = "failed", failure


class Lifecycle(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.db = open_writer(Path(self.folder.name, "model.db"), 0)
        self.db.execute("PRAGMA synchronous = OFF")
        self.now, self.messages, self.calls, self.paused = 1, {}, [], set()

    def teardown(self):
        self.db.close()
        self.folder.cleanup()

    def write(self, operation, *args):
        with self.db:
            self.db.execute("BEGIN")
            tx = Transaction(self.db, self.now, TARGETS)
            result = operation(tx, *args)
            tx.commit()
        return result

    def pick(self, number):
        """One of the latest, so that several steps fall on the same message."""
        ident = len(self.messages) - number % len(self.messages)
        return ident, self.messages[ident]

    def change(self, ident, edit, allowed):
        if allowed:
            self.write(edits.apply, ident, "me", edit)
        else:
            with pytest.raises((Conflict, TooLate)):
                self.write(edits.apply, ident, "me", edit)
        return allowed

    @rule(
        target_name=NAMES,
        delay=DELAYS,
        priority=st.integers(4, 6),
        lasts=st.sampled_from([None, None, 2]),
        key=st.sampled_from([None, "k"]),
        payload=st.integers(1, 2),
        replace=st.booleans(),
    )
    def send(self, target_name, delay, priority, lasts, key, payload, replace):
        due = self.now + delay
        new = Modelled(target_name, due, priority, lasts and due + lasts, key, payload)
        content = b"%d" % payload
        draft = intake.Draft(
            new.target, due, "me", content, priority, key, None, new.expires, replace
        )
        (sent,) = self.write(intake.send_each, [draft])
        holders = [
            (i, m) for i, m in self.messages.items() if (m.target, m.key) == (new.target, key)
        ]
        ident, old = holders[0] if key and holders else (None, None)
        if old and not replace:
            if old.state == "cancelled" or old.payload != payload:
                assert isinstance(sent, Conflict)
            else:
                assert (sent.id, sent.created) == (ident, False)
            return
        if not (old and old.state == "scheduled" and not old.starts):
            ident = len(self.messages) + 1
            if old:
                old.key = None
        assert (sent.id, sent.created) == (ident, ident not in self.messages)
        self.messages[ident] = new

    @rule(span=st.integers(1, 2), sweep=st.booleans())
    def time_passes(self, span, sweep):
        self.now += span
        if sweep:
            self.write(claims.expire_overdue)
            for message in self.messages.values():
                if message.state == "scheduled" and self.has_expired(message):
                    message.fail("expired")

    def has_expired(self, message):
        return message.expires is not None and message.expires <= self.now

    @rule(name=NAMES, paused=st.sampled_from([False, False, True]))
    def pause(self, name, paused):
        self.write(claims.set_paused, name, paused, "me")
        (self.paused.add if paused else self.paused.discard)(name)

    @rule(room=st.integers(1, 3))
    def claim(self, room):
        for name, calls in self.write(
            claims.take_turn, [], dict.fromkeys(TARGETS, claims.Room(room))
        ).items():
            due = sorted(
                (-m.priority, m.due, ident)
                for ident, m in self.messages.items()
                if (m.target, m.state) == (name, "scheduled") and m.due <= self.now
            )
            expected = []
            for *_, ident in [] if name in self.paused else due[:room]:
                if self.has_expired(message := self.messages[ident]):
                    message.fail("expired")
                else:
                    message.state = "running"
                    message.starts += 1
                    message.attempts += 1
                    expected.append((ident, message.attempts))
            assert [(call.id, call.attempt) for call in calls] == expected
            self.calls += calls

    @precondition(lambda self: self.calls)
    @rule(number=PICKS, verdict=st.sampled_from(["retry", "retry", "done", "refused", "lost"]))
    def report(self, number, verdict):
        """Calls are never forgotten, so some of these outcomes are repeated or stale."""
        call = self.calls[-1 - number % len(self.calls)]
        self.write(claims.record, [Outcome([call], verdict, error="why")])
        message = self.messages[call.id]
        if message.state == "running" and message.starts == call.claim:
            self.conclude(message, verdict)

    def conclude(self, message, verdict):
        message.attempts -= verdict == "lost"
        message.state = "scheduled"
        if verdict == "done":
            message.state = "done"
        elif message.interrupted:
            message.state = "cancelled"
        elif verdict == "refused":
            message.fail("refused")
        elif verdict == "lost":
            if message.target == "once":
                message.fail("interrupted")
        elif message.attempts == message.allowed:
            message.fail("exhausted")
        else:
            message.due = self.now

    @precondition(lambda self: self.calls)
    @rule()
    def crash(self):
        self.write(claims.recover, [], {}, False)
        for message in self.messages.values():
            if message.state == "running":
                self.conclude(message, "lost")

    @precondition(lambda self: self.messages)
    @rule(number=PICKS, interrupt=st.booleans())
    def cancel(self, number, interrupt):
        ident, message = self.pick(number)
        stoppable = interrupt and message.state in ("scheduled", "running", "cancelled")
        edit = edits.interrupt if interrupt else edits.cancel
        if self.change(ident, edit, stoppable or not message.starts):
            if message.state == "running":
                message.interrupted = True
            else:
                message.state = "cancelled"

    @precondition(lambda self: self.messages)
    @rule(number=PICKS, delay=DELAYS)
    def reschedule(self, number, delay):
        ident, message = self.pick(number)
        due = self.now + delay
        if self.change(ident, partial(edits.reschedule, due), message.state == "scheduled"):
            message.expires = message.expires and message.expires + due - message.due
            message.due = due

    @precondition(lambda self: self.messages)
    @rule(number=PICKS, restart=st.booleans())
    def restart_or_dismiss(self, number, restart):
        ident, message = self.pick(number)
        if self.change(
            ident, edits.restart if restart else edits.dismiss, message.state == "failed"
        ):
            message.state = "scheduled" if restart else "cancelled"
            if restart:
                message.due, message.expires = self.now, None
                message.allowed = message.attempts + ATTEMPTS

    @invariant()
    def the_store_and_its_counters_match_the_model(self):
        rows = self.db.execute(
            "SELECT id, state, iif(state = 'failed', failure, NULL), due, attempts, key,"
            " CAST(payload AS INTEGER) FROM messages ORDER BY id"
        )
        assert rows.fetchall() == [
            (
                i,
                m.state,
                m.failure if m.state == "failed" else None,
                m.due,
                m.attempts,
                m.key,
                m.payload,
            )
            for i, m in self.messages.items()
        ]
        kept = {(t, s): n for t, row in views.counts(self.db).items() for s, n in row.items() if n}
        assert kept == Counter((m.target, m.state) for m in self.messages.values())


TestMessagesFollowTheirLifecycle = Lifecycle.TestCase
TestMessagesFollowTheirLifecycle.settings = settings(max_examples=100, stateful_step_count=50)
