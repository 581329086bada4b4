"""A move in reverse: mark a family in its file, insert it with a receipt, then settle."""

import sqlite3
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import msgspec

from tidewheel.actors.archival import restoring
from tidewheel.actors.archival.backend import Changed, new_id
from tidewheel.actors.archival.family import BATCH, PERIOD, Family, Member, listed, quote
from tidewheel.actors.archival.sqlite import files, receipts
from tidewheel.actors.archival.sqlite.connection import Connection
from tidewheel.actors.archival.sqlite.files import Record

_KEYS = "batch.tidewheel_keys"
_PARENT = "batch.tidewheel_parent"


def load_key(connection: Connection, family: Family, key: Sequence[str]) -> list[str]:
    """Store what `key` may mean in the key columns' own types, and name each as a hold would."""
    columns = [family.root.table.column(term.column) for term in family.key]
    readings: list[list[object]] = []
    for column, part in zip(columns, key, strict=True):
        readings.append([part])
        if (binary := restoring.binary_key(part)) is not None:
            readings[-1].append(binary)
        elif column.type == "BLOB" and part.removeprefix("-").isdecimal() and len(part) < 19:
            readings[-1].append(int(part))
    connection.execute(f"DROP TABLE IF EXISTS {_KEYS}")
    declared = ", ".join(f"{quote(column.name)} {column.type}" for column in columns)
    connection.execute(f"CREATE TABLE {_KEYS} ({declared})")
    for values in product(*readings):
        connection.execute(f"INSERT INTO {_KEYS} VALUES ({', '.join('?' * len(key))})", values)
    # The live row may spell the key otherwise, under a collation such as NOCASE.
    names = connection.rows(
        f"SELECT {receipts.key_text(family, 'p')} FROM {_KEYS} AS p UNION "
        f"SELECT {receipts.key_text(family, 't')} FROM {family.join(family.root, _KEYS)}"
    )
    return [name for (name,) in names]


class Return:
    """One family's way back. Runs in threads."""

    def __init__(self, family: Family, key: Sequence[str], folder: Path) -> None:
        self.id = new_id()
        self.period = ""
        self.records: list[Record] = []
        self._family = family
        self._key = key
        self._folder = folder

    def mark(self, reader: Connection, ledger: int) -> None:
        """Give the family's rows a pending batch of their own, which a receipt can then decide."""
        family = self._family
        load_key(reader, family, self._key)
        if reader.value(f"SELECT 1 FROM {family.join(family.root, _KEYS)}"):
            raise restoring.in_use(family, self._key)
        origin, self.period = self._find(reader)
        with reader.attached(files.path_of(self._folder, self.period), "rw"), reader.transaction():
            reader.execute(f"DROP TABLE IF EXISTS {_PARENT}")
            reader.execute(
                f"CREATE TABLE {_PARENT} AS SELECT {listed([*family.anchors, BATCH, PERIOD], 't')} "
                f"FROM {self._archived_parents()} AND t.{BATCH} = {origin} LIMIT 1"
            )
            self._held = reader.value(f"SELECT {receipts.key_text(family, 'p')} FROM {_PARENT} p")
            if self._held is None:
                raise Changed
            origins = {each.table_name: each for each in files.records(reader, f"batch = {origin}")}
            for member in reversed(family.members):
                if record := origins.pop(member.table.name, None):
                    self.records.insert(0, self._mark_table(reader, member, record, ledger))
            for record in origins.values():
                if record.rows:
                    raise restoring.left_out(record.table_name)

    def insert(self, writer: Connection, ledger: int) -> None:
        """Put the rows back, with the receipt. The writer has the file attached, read-only."""
        tables = {member.table.name: member.table for member in self._family.members}
        if receipts.ledger(writer) != ledger or not receipts.write(
            writer,
            self.id,
            "restored",
            root=self._family.root.table.name,
            held=self._held,
            held_by=self._family.key_columns,
        ):
            raise Changed
        for record in self.records:
            table = tables[record.table_name]
            had = msgspec.json.decode(record.columns, type=list[str])
            rows = f"{files.archived(table)} AS a WHERE {files.rows_of(writer, record)}"
            for name in restoring.dropped_columns(table, had):
                if writer.value(f"SELECT count(a.{quote(name)}) FROM {rows}"):
                    raise restoring.would_lose(table, name)
            columns = restoring.columns_to_restore(table, had)
            try:
                # OR ABORT overrides a table's own ON CONFLICT REPLACE or IGNORE.
                inserted = writer.execute(
                    f"INSERT OR ABORT INTO {table.sql} ({listed(columns)}) "
                    f"SELECT {listed(columns, 'a')} FROM {rows}"
                )
            except sqlite3.IntegrityError as error:
                raise restoring.rejected(error) from None
            if inserted.rowcount != record.rows:
                raise restoring.rejected(f"a trigger skipped rows of {table.name!r}")

    def _archived_parents(self) -> str:
        root = self._family.root
        table = files.archived(root.table)
        return f"{_KEYS} AS p CROSS JOIN {table} AS t WHERE {root.linked('t', 'p')}"

    def _find(self, reader: Connection) -> tuple[int, str]:
        """The batch and period of the family that last had this key."""
        found = []
        published = f"SELECT batch FROM {files.RECORDS} WHERE state = 'published'"
        for period in files.periods_in(self._folder):
            with reader.attached(files.path_of(self._folder, period), "rw"):
                if reader.has_table("archive", self._family.root.table.name):
                    found += reader.rows(
                        f"SELECT t.{BATCH}, ? FROM {self._archived_parents()} "
                        f"AND t.{BATCH} IN ({published})",
                        [period],
                    )
        if not found:
            raise restoring.not_archived(self._family, self._key)
        batch, period = max(found)
        return batch, period

    def _mark_table(self, file: Connection, member: Member, origin: Record, ledger: int) -> Record:
        rowid = files.rowid_of(file, member.table.name)
        rows = f"SELECT t.{rowid} AS id FROM {self._family.join(member, _PARENT, files.archived)}"
        ((count, first, last),) = file.rows(f"SELECT count(*), min(id), max(id) FROM ({rows})")
        table = files.archived(member.table)
        file.execute(f"UPDATE {table} SET {BATCH} = {self.id} WHERE {rowid} IN ({rows})")
        record = Record(
            batch=self.id,
            table_name=member.table.name,
            ledger=ledger,
            rows=count,
            first_row=first or 0,
            last_row=last or 0,
            columns=origin.columns,
            origin=origin.batch,
        )
        files.add_record(file, record)
        files.count_restored(file, record, count)
        return record
