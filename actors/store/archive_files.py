"""The archive files, one a month. Rows go from file to file inside SQLite, on a thread.

Only the archive file is ever written here. The daemon's database is attached read-only, as `live`.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from tidewheel.actors.archival.backend import Locked
from tidewheel.actors.archival.sqlite.connection import Connection, Stoppable, in_thread
from tidewheel.actors.disk import sync
from tidewheel.actors.store.archiving import Batch, Receipt
from tidewheel.actors.store.database import storage_error
from tidewheel.actors.store.matching import Clause, all_of
from tidewheel.actors.store.retention import Window
from tidewheel.errors import Conflict, StorageError
from tidewheel.times import parse_instant, to_datetime, to_micros

P = ParamSpec("P")
R = TypeVar("R")

FORMAT = 1
_APPLICATION_ID = 0x54574131
# An id alone may be another message's, once an older backup of the database has been restored.
STILL_LIVE = "EXISTS (SELECT 1 FROM live.messages l WHERE l.id = a.id AND l.sent = a.sent)"


class Archive(Stoppable):
    """The files, as one piece of work sees them."""

    def __init__(self, database: Path) -> None:
        self._database = database
        self._folder = database.with_name("archive")

    def months(self) -> list[str]:
        return sorted(path.stem for path in self._folder.glob("[0-9][0-9][0-9][0-9]-[01][0-9].db"))

    @contextmanager
    def open(self, month: str, create: bool = False) -> Iterator[Connection | None]:
        """None stands for a file that is missing, or that a crash left empty."""
        path = self._folder / f"{month}.db"
        try:
            if create:
                _create(path)
            if not path.exists():
                yield None
                return
            # Even a reader may have to roll back what a crash left half written.
            file = Connection(path, "rw", owner=self)
            try:
                # The statements here are short, and each look would have to wait for the GIL.
                file.raw.set_progress_handler(None, 0)
                file.execute("ATTACH ? AS live", [f"{self._database.as_uri()}?mode=ro"])
                file.execute("PRAGMA main.synchronous = EXTRA")
                file.execute("PRAGMA main.cache_size = -8192")
                yield file if _has_format(file, path) or create else None
            finally:
                file.raw.close()
        except Locked:
            raise StorageError(f"{path} is locked; close the program that has it open") from None
        except OSError as error:
            raise StorageError(f"cannot use {error.filename or path}: {error.strerror}") from None
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
                raise _foreign(path) from None
            raise StorageError(f"{path}: {storage_error(error) or error}") from None


async def on_archive(
    database: Path, work: Callable[Concatenate[Archive, P], R], *args: P.args, **kwargs: P.kwargs
) -> R:
    archive = Archive(database)
    return await in_thread(partial(work, archive, *args, **kwargs), archive)


def copy(archive: Archive, batch: Batch, windows: list[Window], leaving: Clause) -> None:
    """Write the leaving messages that ended in the batch's month, and sync them."""
    in_month = Clause("ended >= ? AND ended < ?", _bounds(batch.month))
    with archive.open(batch.month, create=True) as file:
        assert file
        with file.transaction():
            columns = ", ".join(_make_room(file))
            for window in windows:
                chosen = all_of([window.clause, in_month, leaving])
                file.execute(
                    f"INSERT OR REPLACE INTO main.messages (batch, {columns}) SELECT ?, {columns}"
                    f" FROM live.messages NOT INDEXED WHERE {chosen.sql}",
                    (batch.id, *chosen.values),
                )


def verify(archive: Archive, batch: Batch, windows: list[Window]) -> list[Receipt]:
    """Read the copies back on a new connection, and compare every field with the live message."""
    with archive.open(batch.month) as file:
        if file is None:
            return []
        same = " AND ".join(f"a.{name} IS +l.{name}" for name in _columns(file, "live"))
        query = f"""
            SELECT json_group_array(a.id), json_group_object(CAST(a.id AS TEXT), length(a.audit))
                FILTER (WHERE a.audit NOTNULL)
            FROM main.messages a INDEXED BY messages_id
            CROSS JOIN live.messages l NOT INDEXED ON l.id = a.id
            WHERE a.id > ? AND a.id <= ? AND a.batch = ? AND {same}"""
        found = (file.rows(query, (w.after, w.through, batch.id))[0] for w in windows)
        return [Receipt(batch.id, ids, lengths) for ids, lengths in found if ids != "[]"]


def settle(archive: Archive, batch: Batch) -> int:
    """Drop a closed batch's copies of messages that stayed live. Returns how many it moved."""
    with archive.open(batch.month) as file:
        if file is None:
            return 0
        values = (batch.after, batch.through, batch.id)
        with file.transaction():
            file.execute(
                "DELETE FROM main.messages WHERE rowid IN (SELECT a.rowid FROM live.messages l"
                " CROSS JOIN main.messages a ON a.id = l.id AND a.sent = l.sent"
                " WHERE l.id > ? AND l.id <= ? AND a.batch = ?)",
                values,
            )
        moved = "SELECT count(*) FROM main.messages WHERE id > ? AND id <= ? AND batch = ?"
        return int(file.value(moved, values))


def _bounds(month: str) -> tuple[int, int]:
    start = parse_instant(f"{month}-01T00:00:00Z")
    return start, to_micros((to_datetime(start) + timedelta(days=31)).replace(day=1))


def _create(path: Path) -> None:
    """SQLite would make the file readable by all, and would not sync the folder's own entry."""
    path.parent.mkdir(0o700, exist_ok=True)
    with suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)
        sync(path.parent.parent)


def _has_format(file: Connection, path: Path) -> bool:
    if not file.value("SELECT count(*) FROM main.sqlite_schema"):
        return False
    if file.value("PRAGMA main.application_id") != _APPLICATION_ID:
        raise _foreign(path)
    if (version := file.value("PRAGMA main.user_version")) > FORMAT:
        raise Conflict(
            f"{path} is from a newer release (format {version}; this one reads up to {FORMAT}); "
            "upgrade Tidewheel"
        )
    return True


def _foreign(path: Path) -> Conflict:
    return Conflict(f"{path} is not an archive of Tidewheel's messages; move it elsewhere")


def _columns(file: Connection, schema: str) -> dict[str, str]:
    return {row[1]: row[2] for row in file.rows(f"PRAGMA {schema}.table_info(messages)")}


def _make_room(file: Connection) -> list[str]:
    """Give the file every column that a live message has, so that no field is ever dropped."""
    live, archived = _columns(file, "live"), _columns(file, "main")
    lacking = [f"{name} {kind}" for name, kind in live.items() if name not in archived]
    if archived:
        statements = [f"ALTER TABLE main.messages ADD {column}" for column in lacking]
    else:
        statements = [
            f"CREATE TABLE main.messages (batch INTEGER, {', '.join(lacking)}) STRICT",
            "CREATE UNIQUE INDEX main.messages_id ON messages (id, sent)",
            "CREATE INDEX main.messages_key ON messages (key) WHERE key NOTNULL",
            f"PRAGMA main.application_id = {_APPLICATION_ID}",
            f"PRAGMA main.user_version = {FORMAT}",
        ]
    for statement in statements:
        file.execute(statement)
    return list(live)
