"""Opens the database file, and brings its schema up to date."""

import secrets
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Self, TypeVar

import aiosqlite

from tidewheel.errors import StorageError

R = TypeVar("R")

FILE_NAME = "tidewheel.db"
BUSY_TIMEOUT_MS = 2000
WAL_LIMIT = 16 << 20
_APPLICATION_ID = 0x54574C31
_STORAGE_FAULTS = {
    sqlite3.SQLITE_BUSY: "another process holds its lock",
    sqlite3.SQLITE_FULL: "free some space",
    sqlite3.SQLITE_IOERR: "the disk may be full or failing",
    sqlite3.SQLITE_CANTOPEN: "check the folder, its permissions and its free space",
    sqlite3.SQLITE_READONLY: "check its permissions",
    sqlite3.SQLITE_CORRUPT: "restore a backup",
    sqlite3.SQLITE_NOTADB: "restore a backup",
    sqlite3.SQLITE_NOMEM: "free some memory",
    sqlite3.SQLITE_PROTOCOL: "another process holds its lock",
}


class Connection(aiosqlite.Connection):
    """Runs a whole transaction in one hop to the connection's thread, not one a statement."""

    @classmethod
    async def open(cls, connect: Callable[[], sqlite3.Connection]) -> Self:
        db = cls(connect, iter_chunk_size=64)
        try:
            await db
        except Exception:
            db._thread.join()  # It has been told to stop, and its answer needs the event loop.
            raise
        return db

    async def run(self, work: Callable[..., R], *args: object) -> R:
        result: R = await self._execute(work, self._conn, *args)  # type: ignore[no-untyped-call]
        return result


def storage_error(error: BaseException) -> StorageError | None:
    """The error to show if this one is the fault of the disk or of another process."""
    if isinstance(error, StorageError):
        return error
    advice = _STORAGE_FAULTS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF)
    return StorageError(f"the database cannot be used: {error}; {advice}") if advice else None


def open_reader(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, isolation_level=None)


def open_writer(path: Path, now: int) -> sqlite3.Connection:
    migrations = _migrations()
    version = _version(path, len(migrations)) if path.exists() else 0
    if version == 0:
        path.touch(0o600)
    db = sqlite3.connect(
        path, timeout=BUSY_TIMEOUT_MS / 1000, isolation_level=None, cached_statements=512
    )
    try:
        if version == 0:
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")
        db.executescript(f"""
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = FULL;
            PRAGMA journal_size_limit = {WAL_LIMIT};
            PRAGMA cache_size = -4096;
            PRAGMA temp_store = MEMORY;
            PRAGMA secure_delete = FAST;
        """)
        for number, script in enumerate(migrations[version:], version + 1):
            db.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {number};")
            if number == 1:
                db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                db.execute(
                    "INSERT INTO identity (id, born) VALUES (?, ?)", (secrets.token_hex(8), now)
                )
            db.execute("COMMIT")
        if copied_at(db) is not None:
            db.execute("BEGIN IMMEDIATE")
            skip_ids(db, now)
            db.execute("COMMIT")
    except BaseException:
        db.close()
        raise
    return db


def copied_at(db: sqlite3.Connection) -> int | None:
    """When the backup was taken, if this is one and nobody has resumed it."""
    copied: int | None = db.execute("SELECT copied FROM identity").fetchone()[0]
    return copied


def skip_ids(db: sqlite3.Connection, now: int) -> None:
    """Go past every id that the original, or an earlier restore, may have issued.

    No daemon issues an id a microsecond, so none has reached its database's age in them.
    """
    db.execute(
        "INSERT INTO sqlite_sequence SELECT name, 0 FROM sqlite_schema WHERE type = 'table'"
        " AND sql LIKE '%AUTOINCREMENT%' AND name NOT IN (SELECT name FROM sqlite_sequence)"
    )
    (age,) = db.execute("SELECT max(?, copied) - born FROM identity", (now,)).fetchone()
    db.execute("UPDATE sqlite_sequence SET seq = max(seq, ?)", (age,))
    db.execute("UPDATE identity SET spent = max(spent, ?)", (age,))


def check_format(path: Path) -> int:
    """The file's format number, or 0 if it is empty. One that cannot be used is refused."""
    return _version(path, len(_migrations()))


def _migrations() -> list[str]:
    """Each numbered folder is one migration, and its files are applied in one transaction."""
    folders = sorted(Path(__file__).with_name("migrations").glob("[0-9]*"))
    return ["\n".join(f.read_text("utf-8") for f in sorted(d.glob("*.sql"))) for d in folders]


def _version(path: Path, newest: int) -> int:
    """Read-only, so that a file which is refused is left exactly as it was."""
    with closing(open_reader(path)) as db:
        version, application, tables = db.execute(
            "SELECT user_version, application_id, (SELECT count(*) FROM sqlite_schema)"
            " FROM pragma_user_version, pragma_application_id"
        ).fetchone()
    if version > newest:
        raise StorageError(
            f"{path} is from a newer release (format {version}; this one reads up to {newest}); "
            "upgrade Tidewheel"
        )
    if tables and application != _APPLICATION_ID:
        raise StorageError(f"{path} is not a Tidewheel database")
    return int(version)
