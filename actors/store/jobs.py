"""The jobs that exist, whether each is enabled, and where each stands in its schedule."""

import sqlite3
from collections.abc import Collection
from typing import Any

import msgspec

from tidewheel.actors.jobs.definition import Definition
from tidewheel.actors.store import edits, greeting_rounds, runs, slots
from tidewheel.actors.store.transaction import Transaction, to_json


def added(db: sqlite3.Connection) -> dict[str, dict[str, Any]]:
    """The settings of the jobs that were added over the socket."""
    rows = db.execute("SELECT name, written FROM jobs WHERE source = 'socket'")
    return {name: msgspec.json.decode(written) for name, written in rows}


def define(tx: Transaction, definitions: list[Definition], who: str) -> dict[str, int | None]:
    """Bring the rows of these jobs up to date. Returns when each fires next."""
    return {definition.name: _define(tx, definition, who) for definition in definitions}


def switch(tx: Transaction, definition: Definition, on: bool, who: str) -> dict[str, int | None]:
    tx.db.execute(
        "UPDATE jobs SET override = ?, changed_by = ?, changed_at = ? WHERE name = ?",
        (on, who, tx.now, definition.name),
    )
    if not on:
        _drop_waiting(tx, definition.name, who)
    tx.log("info", "job.enabled" if on else "job.disabled", job=definition.name, by=who)
    return define(tx, [definition], who)


def forget_override(tx: Transaction, name: str) -> None:
    tx.db.execute("UPDATE jobs SET override = NULL WHERE name = ?", (name,))


def remove(tx: Transaction, name: str, who: str) -> None:
    """A run that has begun goes on to its end."""
    _drop_waiting(tx, name, who)
    tx.db.execute("DELETE FROM jobs WHERE name = ?", (name,))
    tx.log("info", "job.removed", job=name, by=who)


def keep_only(tx: Transaction, names: Collection[str], who: str) -> None:
    for (name,) in tx.db.execute("SELECT name FROM jobs WHERE source != 'socket'").fetchall():
        if name not in names:
            remove(tx, name, who)


def _define(tx: Transaction, definition: Definition, who: str) -> int | None:
    name, job = definition.name, definition.job
    tx.db.execute(
        "INSERT OR IGNORE INTO jobs"
        " (name, source, digest, timing, enabled, anchor, since, changed_by, changed_at)"
        " VALUES (?1, 'file', '', '', 0, ?2, ?2, ?3, ?2)",
        (name, tx.now, who),
    )
    source, digest, timing, override, was_enabled, anchor, slot = tx.db.execute(
        "SELECT source, digest, timing, override, enabled, anchor, next_slot FROM jobs"
        " WHERE name = ?",
        (name,),
    ).fetchone()
    if (source, digest) != (definition.source, definition.digest):
        written = to_json(definition.written) if definition.source == "socket" else None
        tx.db.execute(
            "UPDATE jobs SET source = ?, digest = ?, written = ?, changed_by = ?, changed_at = ?"
            " WHERE name = ?",
            (definition.source, definition.digest, written, who, tx.now, name),
        )
        if digest and source == "socket" != definition.source:
            tx.log("warning", "job.replaced", job=name, by=who)
        elif digest:
            tx.log("info", "job.changed", job=name, by=who)
    enabled = job.enabled if override is None else bool(override)
    if timing != definition.timing or enabled != was_enabled:
        # What a job would have done under its new schedule, or while disabled, was not missed.
        anchor, slot = anchor if timing == definition.timing else tx.now, None
        tx.db.execute(
            "UPDATE jobs SET timing = ?, enabled = ?, anchor = ?, since = ? WHERE name = ?",
            (definition.timing, enabled, anchor, tx.now, name),
        )
        _drop_waiting(tx, name, who)
    schedule = job.schedule(anchor) if enabled else None
    # The next from now comes first only if the clock has gone back.
    candidates = [slot, schedule.next_after(tx.now)] if schedule else []
    return slots.aim(tx, definition, anchor, min(filter(None, candidates), default=None))


def _drop_waiting(tx: Transaction, name: str, who: str) -> None:
    """Cancel the queued slots of a schedule that has ended. A greeting stops at once."""
    for ident in greeting_rounds.withdraw(tx, name):
        if runs.load(tx, ident):
            edits.cancel_runs(tx, name, ident, who)
    for (ident,) in tx.db.execute(
        "SELECT id FROM runs INDEXED BY runs_open WHERE job = ? AND ended IS NULL"
        " AND status = 'queued' AND by IS NULL ORDER BY id DESC",
        (name,),
    ).fetchall():
        runs.mark_cancelled(tx, name, ident, who)
