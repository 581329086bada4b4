"""Copies of the database: taking one, putting one in place, and the hold that it starts under."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO

import msgspec

from tidewheel.actors.disk import sync
from tidewheel.actors.store import upkeep
from tidewheel.actors.store.database import check_format, copied_at, open_reader, skip_ids
from tidewheel.actors.store.transaction import Transaction
from tidewheel.errors import Conflict, Invalid, StorageError
from tidewheel.times import format_instant, to_datetime

_PAGES_A_STEP = 1024
_SPARE_BYTES = 64 << 20
_SCRATCH = "copy-"


class Overdue(msgspec.Struct, frozen=True):
    copied: int
    messages: dict[str, int]
    jobs: dict[str, datetime]


def take(path: Path, now: int, check_cancelled: Callable[[], None]) -> BufferedReader:
    """One snapshot, marked as a copy, in a file that has no name and ends when it is closed."""
    needed = path.stat().st_size + upkeep.wal_bytes(path) + _SPARE_BYTES
    if (free := shutil.disk_usage(path.parent).free) < needed:
        raise StorageError(
            f"a backup needs {needed >> 20:,} MiB in {path.parent} while it is made, "
            f"and {free >> 20:,} MiB is free; free some space"
        )
    with _scratch(path.parent) as scratch:
        with closing(open_reader(path)) as source, closing(_open_scratch(scratch)) as copy:
            # Without a transaction around them, each commit would start the steps again.
            source.execute("BEGIN")
            copied_at(source)
            source.backup(copy, pages=_PAGES_A_STEP, progress=lambda *_: check_cancelled())
            source.rollback()
            _mark(copy, now)
        return scratch.open("rb")


def restore(backup: BinaryIO, path: Path, now: int) -> Path | None:
    """Put a backup in a database's place. Returns the folder that the old one was moved to."""
    with _scratch(path.parent) as scratch:
        with scratch.open("wb") as file:
            shutil.copyfileobj(backup, file)
        _vet(scratch, backup.name, now)
        _keep_unsubscriptions(path, scratch)
        owner = path.parent.stat()
        os.chown(scratch, owner.st_uid, owner.st_gid if os.geteuid() == 0 else -1)
        sync(scratch)
        # A write-ahead log that stayed would be played into the backup, and ruin it.
        old, aside = sorted(path.parent.glob(f"{path.name}*")), None
        if old:
            stamp = f"replaced-{to_datetime(now):%Y%m%dT%H%M%SZ}-"
            aside = Path(tempfile.mkdtemp(prefix=stamp, dir=path.parent))
            for part in old:
                part.rename(aside / part.name)
        scratch.rename(path)
    sync(path.parent)
    return aside


def clear_scratch(folder: Path) -> None:
    """Remove what a process that was killed in the middle of a copy left behind."""
    for left in folder.glob(f"{_SCRATCH}*.tmp"):
        shutil.rmtree(left, ignore_errors=True)


def overdue(db: sqlite3.Connection, now: int) -> Overdue | None:
    """What resuming would start, if the database is held."""
    if (copied := copied_at(db)) is None:
        return None
    messages = db.execute(
        "SELECT target, count(*) FROM messages INDEXED BY messages_due"
        " WHERE state = 'scheduled' AND due <= ? GROUP BY target",
        (now,),
    ).fetchall()
    jobs = db.execute("SELECT name, next_run FROM jobs WHERE next_run <= ? ORDER BY 2", (now,))
    return Overdue(copied, dict(messages), {name: to_datetime(at) for name, at in jobs})


def resume(tx: Transaction, who: str) -> None:
    if (copied := copied_at(tx.db)) is None:
        raise Conflict("the daemon is not held; for a paused target, use `target resume NAME`")
    skip_ids(tx.db, tx.now)
    tx.db.execute("UPDATE identity SET copied = NULL")
    tx.log("info", "daemon.resumed", by=who, copied=format_instant(copied))


def _vet(scratch: Path, name: str, now: int) -> None:
    try:
        if not check_format(scratch):
            raise StorageError("it is empty")
        with closing(_open_scratch(scratch)) as copy:
            if (verdict := copy.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise StorageError(verdict)
            _mark(copy, copied_at(copy) or now)  # A copy made some other way is held too.
    except (sqlite3.Error, StorageError) as error:
        reason = str(error).replace(str(scratch), "it")
        raise Invalid(f"{name} cannot be restored, so nothing was changed: {reason}") from None


def _keep_unsubscriptions(old: Path, scratch: Path) -> None:
    """Those made since the backup still bind, if the database that it replaces can be read."""
    try:
        with closing(open_reader(old)) as db:
            rows = db.execute("SELECT person, at, by FROM unsubscribed").fetchall()
    except sqlite3.Error:
        return
    with closing(_open_scratch(scratch)) as copy:
        copy.execute("BEGIN")
        copy.executemany("INSERT OR IGNORE INTO unsubscribed VALUES (?, ?, ?)", rows)
        copy.commit()


def _mark(copy: sqlite3.Connection, now: int) -> None:
    copy.execute("PRAGMA journal_mode = DELETE")  # One file, which opens on read-only media.
    copy.execute("UPDATE identity SET copied = ?", (now,))


def _open_scratch(scratch: Path) -> sqlite3.Connection:
    db = sqlite3.connect(scratch, isolation_level=None)
    db.execute("PRAGMA synchronous = OFF")
    return db


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(".tmp", _SCRATCH, folder) as inner:
        scratch = Path(inner, "copy.db")
        scratch.touch(0o600)
        yield scratch
