"""Care of the file itself, done on the writer's connection between its transactions."""

import sqlite3
from pathlib import Path

from tidewheel.actors.store.database import BUSY_TIMEOUT_MS, WAL_LIMIT
from tidewheel.wire import MAX_PAYLOAD

_SPARE_PAGES = 256
_PAGES_A_STEP = 256
_NEXT_STEP = 0.002
_WHILE_PINNED = 1.0


def identity(db: sqlite3.Connection) -> str:
    return str(db.execute("SELECT id FROM identity").fetchone()[0])


def probe(db: sqlite3.Connection) -> None:
    """Fails unless the largest message would fit, so that health does not flicker."""
    db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
    db.execute("UPDATE identity SET probe = randomblob(?)", (MAX_PAYLOAD,))
    db.execute("UPDATE identity SET probe = NULL")


def tidy(db: sqlite3.Connection, path: Path) -> float | None:
    """Give a little space back to the disk. Returns the seconds until more can be, if any."""
    if db.execute("PRAGMA freelist_count").fetchone()[0] > _SPARE_PAGES:
        # As a script: through `execute` this pragma frees a single page.
        db.executescript(f"PRAGMA incremental_vacuum({_PAGES_A_STEP})")
        if db.execute("PRAGMA freelist_count").fetchone()[0] > _SPARE_PAGES:
            return _NEXT_STEP
        db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()  # The file shrinks here.
    if wal_bytes(path) <= WAL_LIMIT:
        return None
    db.execute("PRAGMA busy_timeout = 5")
    try:
        pinned = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    finally:
        db.execute(f"PRAGMA busy_timeout = {BUSY_TIMEOUT_MS}")
    return _WHILE_PINNED if pinned else None


def wal_bytes(path: Path) -> int:
    wal = path.with_name(f"{path.name}-wal")
    return wal.stat().st_size if wal.exists() else 0
