"""A period's file, attached as `archive`: its tables, and its record of each batch."""

import os
import re
from contextlib import suppress
from pathlib import Path

import msgspec

from tidewheel.actors.archival.family import BATCH, PERIOD, ROWID, Member, Table, quote, rowid_name
from tidewheel.actors.archival.sqlite.connection import Connection
from tidewheel.actors.disk import sync
from tidewheel.errors import Conflict

RECORDS = "archive.tidewheel_batches"
FILE_NAME = re.compile(r"\d{4}(-\d\d){0,2}\.db")

_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS {RECORDS} (
    batch INTEGER NOT NULL,
    table_name TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('pending', 'published')),
    ledger INTEGER NOT NULL,   -- the receipts table that decides it
    rows INTEGER NOT NULL,
    restored INTEGER NOT NULL, -- how many of the rows have gone back
    first_row INTEGER NOT NULL,
    last_row INTEGER NOT NULL,
    columns TEXT NOT NULL,     -- those that the source had then, as JSON
    origin INTEGER,            -- for rows on their way back: the batch that brought them
    PRIMARY KEY (batch, table_name)
)"""


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """One table's share of a batch. Its rows lie between two rowids, which serve as an index."""

    batch: int
    table_name: str
    state: str = "pending"
    ledger: int
    rows: int
    restored: int = 0
    first_row: int
    last_row: int
    columns: str
    origin: int | None = None


def path_of(folder: Path, period: str) -> Path:
    return folder / f"{period}.db"


def periods_in(folder: Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.db") if FILE_NAME.fullmatch(path.name))


def create(path: Path, source: Path) -> None:
    """Make an empty file that is no more readable than the source, and that a power cut keeps."""
    if path.exists():
        return
    missing = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not open(): closing a descriptor would drop the locks that other threads hold on the file.
    # Where a file system has no mknod, SQLite creates the file.
    with suppress(FileExistsError, PermissionError):
        os.mknod(path, source.stat().st_mode & 0o666 | 0o600)
    for created in (path, *missing):
        sync(created.parent)


def archived(table: Table) -> str:
    return f"archive.{quote(table.name)}"


def hidden_rowid(table: Table) -> bool:
    """Whether the copy must keep each row's rowid, to be paired with its original."""
    return bool(table.rowid) and table.rowid not in table.column_names


def fit(file: Connection, member: Member) -> None:
    """Create or widen the table that holds `member`'s rows."""
    table = member.table
    wanted = {column.name: column.type for column in table.columns}
    wanted |= {BATCH: "INTEGER", PERIOD: "TEXT"} | (
        {ROWID: "INTEGER"} if hidden_rowid(table) else {}
    )
    present = _column_types(file, table.name)
    if not present:
        file.execute(_SCHEMA)
        columns = ", ".join(f"{quote(name)} {kind}" for name, kind in wanted.items())
        file.execute(f"CREATE TABLE {archived(table)} ({columns})")
        index = quote(f"tidewheel_{table.name}_family")
        terms = ", ".join(term.sql() for term in member.link)
        file.execute(f"CREATE INDEX archive.{index} ON {quote(table.name)} ({terms})")
        return
    if BATCH not in present:
        raise Conflict(
            f"an archive file has a table {table.name!r} that Tidewheel did not make; "
            "point `into` at a folder of its own"
        )
    for name, kind in wanted.items():
        if name.lower() not in present:
            file.execute(f"ALTER TABLE {archived(table)} ADD COLUMN {quote(name)} {kind}")
        elif present[name.lower()] not in (kind, "BLOB"):
            raise Conflict(
                f"{name!r} of {table.name!r} is now {kind} but is {present[name.lower()]} in the "
                "archive, which would alter its values; point `into` at a new folder"
            )


def rowid_of(file: Connection, table_name: str) -> str:
    return rowid_name(_column_types(file, table_name))


def rows_of(file: Connection, record: Record) -> str:
    """The condition that finds a record's rows, in a table called `a`."""
    rowid = rowid_of(file, record.table_name)
    return (
        f"a.{rowid} BETWEEN {record.first_row} AND {record.last_row} AND a.{BATCH} = {record.batch}"
    )


def add_record(file: Connection, record: Record) -> None:
    values = msgspec.structs.astuple(record)
    file.execute(f"INSERT INTO {RECORDS} VALUES ({', '.join('?' * len(values))})", values)


def records(file: Connection, condition: str = "1") -> list[Record]:
    if not file.has_table("archive", RECORDS.partition(".")[2]):
        return []
    fields = Record.__struct_fields__
    rows = file.rows(f"SELECT {', '.join(fields)} FROM {RECORDS} WHERE {condition}")
    return [Record(**dict(zip(fields, row, strict=True))) for row in rows]


def records_in(reader: Connection, folder: Path, period: str) -> list[tuple[str, Record]]:
    with reader.attached(path_of(folder, period), "rw"):
        return [(period, record) for record in records(reader)]


def count_restored(file: Connection, record: Record, rows: int) -> None:
    file.execute(
        f"UPDATE {RECORDS} SET restored = restored + ? WHERE batch = ? AND table_name = ?",
        [rows, record.origin, record.table_name],
    )


def settle(file: Connection, batch: int, outcome: str) -> None:
    """Make the file agree with the receipt that stands. Doing so twice changes nothing."""
    with file.transaction():
        for record in records(file, f"batch = {batch} AND state = 'pending'"):
            if outcome == "moved":
                continue
            table = f"archive.{quote(record.table_name)} AS a"
            change = f"DELETE FROM {table}"
            if record.origin is not None and outcome == "void":
                change = f"UPDATE {table} SET {BATCH} = {record.origin}"
                count_restored(file, record, -record.rows)
            if file.execute(f"{change} WHERE {rows_of(file, record)}").rowcount != record.rows:
                file.execute(f"{change} WHERE a.{BATCH} = {batch}")  # a VACUUM renumbered them
        verb = f"UPDATE {RECORDS} SET state = 'published'"
        if outcome != "moved":
            verb = f"DELETE FROM {RECORDS}"
        if records(file, f"batch = {batch}"):
            file.execute(f"{verb} WHERE batch = ? AND state = 'pending'", [batch])


def _column_types(file: Connection, table_name: str) -> dict[str, str]:
    columns = file.rows("SELECT name, type FROM pragma_table_xinfo(?, 'archive')", [table_name])
    return {name.lower(): kind for name, kind in columns}
