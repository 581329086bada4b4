"""Care of the file itself, done on the writer's connection between its transactions."""

import sqlite3
from pathlib import Path

from tidewheel.actors.store.database import BUSY_TIMEOUT_MS, WAL_LIMIT
from tidewheel.wire import MAX_PAYLOAD

_SPARE_PAGES = 256
_PAGES_A_STEP = 256
_SEARCHED_A_STEP = 4_000_000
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
    if (free := _pragma(db, "freelist_count")) > _SPARE_PAGES:
        # Each page may take a search of the whole free list, so a long list gets shorter steps.
        pages = max(8, min(_PAGES_A_STEP, _SEARCHED_A_STEP // free))
        # As a script: through `execute` this pragma frees a single page.
        db.executescript(f"PRAGMA incremental_vacuum({pages})")
        if free - pages > _SPARE_PAGES:
            return _NEXT_STEP
    # The file itself shrinks only at a checkpoint.
    oversized = size_of(path) > _pragma(db, "page_count") * _pragma(db, "page_size")
    if not oversized and wal_bytes(path) <= WAL_LIMIT:
        return None
    db.execute("PRAGMA busy_timeout = 5")
    try:
        pinned = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    finally:
        db.execute(f"PRAGMA busy_timeout = {BUSY_TIMEOUT_MS}")
    return _WHILE_PINNED if pinned else None


def size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def wal_bytes(path: Path) -> int:
    return size_of(path.with_name(f"{path.name}-wal"))


def _pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchall()[0][0])
