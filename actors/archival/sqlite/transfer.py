"""One batch's first two steps: copy it durably, then decide under lock whether it may go."""

import time
from pathlib import Path

import msgspec

from tidewheel.actors.archival.backend import Changed, new_id
from tidewheel.actors.archival.family import (
    BATCH,
    PERIOD,
    ROWID,
    Member,
    Table,
    comparisons,
    listed,
    literal,
    quote,
)
from tidewheel.actors.archival.selection import Span
from tidewheel.actors.archival.sqlite import files, receipts
from tidewheel.actors.archival.sqlite.connection import Connection
from tidewheel.actors.archival.sqlite.files import Record
from tidewheel.actors.archival.sqlite.source import Source
from tidewheel.times import SECOND

_PICKED = "batch.tidewheel_picked"


class Transfer:
    """Runs in threads. `reader` has the source read-only, so no transaction writes two files."""

    def __init__(self, source: Source, reader: Connection, folder: Path, ledger: int) -> None:
        self.id = new_id()
        self.families = 0
        self.last_key: str | None = None
        self.longest_read = 0.0
        self.beside_writers = False
        self.copies: dict[str, list[Record]] = {}
        self._source = source
        self._reader = reader
        self._folder = folder
        self._ledger = ledger

    @property
    def rows(self) -> int:
        return sum(record.rows for records in self.copies.values() for record in records)

    def copy(self, span: Span, limit: int) -> None:
        reader = self._reader
        self._data_version = self._source.data_version
        self._shape = self._source.current_shape(reader)
        selection = self._shape.selection
        self._family = selection.family
        reader.execute(f"DROP TABLE IF EXISTS {_PICKED}")
        reader.execute(f"CREATE TABLE {_PICKED} ({listed([*self._family.anchors, PERIOD])})")
        picked = reader.execute(f"INSERT INTO {_PICKED} {selection.parents(span, limit)}")
        self.families = picked.rowcount
        if self.families == limit:
            self.last_key = reader.value(selection.last_key(_PICKED))
        for (period,) in reader.rows(f"SELECT DISTINCT {PERIOD} FROM {_PICKED}"):
            self._copy_period(period)

    def decide(self, writer: Connection, child: int) -> None:
        """Delete the families and write the receipt, or raise. The write lock is held."""
        deadline = time.monotonic() + self._source.job.max_lock / SECOND
        if writer.value("PRAGMA main.schema_version") != self._shape.schema_version:
            raise Changed
        self.beside_writers = self._source.data_version != self._data_version
        with writer.until(deadline), self._reader.until(deadline):
            if self.beside_writers or self._family.has_triggers:
                self._compare()
            writer.raw.deserialize(self._reader.raw.serialize(name="batch"), name="batch")
            for at, member in reversed(list(enumerate(self._family.members))):
                copied = sum(records[at].rows for records in self.copies.values())
                if self._delete(writer, member) != copied:
                    raise Changed
        counts = {
            period: {record.table_name: record.rows for record in records}
            for period, records in self.copies.items()
        }
        if receipts.ledger(writer) != self._ledger or not receipts.write(
            writer,
            self.id,
            "moved",
            root=self._family.root.table.name,
            archive=self._source.job.into,
            child=child,
            periods=msgspec.json.encode(counts).decode(),
        ):
            raise Changed

    def _copy_period(self, period: str) -> None:
        path = files.path_of(self._folder, period)
        files.create(path, self._source.path)
        # Known before the commit, so that a commit whose fate is unknown is settled too.
        records = self.copies[period] = []
        with self._reader.attached(path, "rwc"), self._reader.transaction():
            started = time.monotonic()
            # Without WAL a reader holds off the application's commits, as a writer does.
            allowed = float("inf") if self._source.wal else self._source.job.max_lock / SECOND
            with self._reader.until(started + allowed):
                records += (self._copy_table(member, period) for member in self._family.members)
        self.longest_read = max(self.longest_read, time.monotonic() - started)

    def _copy_table(self, member: Member, period: str) -> Record:
        file, table = self._reader, member.table
        files.fit(file, member)
        columns = listed([*table.column_names, BATCH, PERIOD])
        values = f"{listed(table.column_names, 't')}, {self.id}, {literal(period)}"
        if files.hidden_rowid(table):
            columns, values = f"{columns}, {ROWID}", f"{values}, t.{table.rowid}"
        # OR FAIL saves SQLite a statement journal; any failure undoes the whole transaction.
        inserted = file.execute(
            f"INSERT OR FAIL INTO {files.archived(table)} ({columns}) SELECT {values} "
            f"FROM {self._family.join(member, _PICKED)} AND p.{PERIOD} = {literal(period)}"
        )
        last_row = inserted.lastrowid or 0
        record = Record(
            batch=self.id,
            table_name=table.name,
            ledger=self._ledger,
            rows=inserted.rowcount,
            first_row=last_row - inserted.rowcount + 1,
            last_row=last_row,
            columns=msgspec.json.encode(table.column_names).decode(),
        )
        files.add_record(file, record)
        return record

    def _compare(self) -> None:
        """Raise unless each parent is still due, and each copied row is still as it was."""
        reader, selection = self._reader, self._shape.selection
        same_key = self._family.root.linked(selection.alias, "tidewheel_picked")
        still_due = reader.value(
            f"SELECT count(*) FROM {_PICKED} WHERE EXISTS (SELECT 1 FROM {selection.table} "
            f"WHERE {same_key} AND {selection.due} "
            f"AND {selection.period} = tidewheel_picked.{PERIOD} AND "
            + " AND ".join(
                _same(selection.alias, "tidewheel_picked", n) for n in self._family.anchors
            )
            + ")"
        )
        if still_due != self.families:
            raise Changed
        for period, records in self.copies.items():
            with reader.attached(files.path_of(self._folder, period), "rw"):
                for member, record in zip(self._family.members, records, strict=True):
                    if self._count_identical(member, record) != record.rows:
                        raise Changed

    def _count_identical(self, member: Member, record: Record) -> int:
        table = member.table
        if files.hidden_rowid(table):
            tests = [f"t.{table.rowid} = a.{ROWID}"]
        else:
            tests = [term.equals("t", f"a.{quote(term.column)}") for term in table.primary]
        for column in table.columns:
            if column.name != table.rowid:
                tests.append(_same("t", "a", column.name))
                if column.type not in ("TEXT", "REAL"):  # elsewhere 1 would pass for 1.0
                    tests.append(f"typeof(t.{quote(column.name)}) = typeof(a.{quote(column.name)})")
        count: int = self._reader.value(
            f"SELECT count(*) FROM {files.archived(table)} AS a CROSS JOIN {table.sql} AS t "
            f"WHERE {files.rows_of(self._reader, record)} AND {_all(tests)}"
        )
        return count

    def _delete(self, writer: Connection, member: Member) -> int:
        table, family = member.table, self._family
        if len(member.link) > 1:
            # SQLite does not always find the index for a list of columns that is IN a subquery.
            rows = f"SELECT {_identity(table, 't')} FROM {family.join(member, _PICKED)}"
            return writer.execute(
                f"DELETE FROM {table.sql} WHERE ({_identity(table)}) IN ({rows})"
            ).rowcount
        # Straight through the link's index, which takes half the time.
        (link,), (target,) = member.link, member.targets
        parents = f"{_PICKED} AS t"
        if member.parent and member.parent.parent:
            parents = str(family.join(member.parent, _PICKED))
        keys = f"SELECT +t.{quote(target.column)} FROM {parents}"
        tests = (f"{term.sql()} IN ({keys})" for term in comparisons(link, target))
        return writer.execute(f"DELETE FROM {table.sql} WHERE {' AND '.join(tests)}").rowcount


def _identity(table: Table, alias: str = "") -> str:
    if table.rowid:
        return listed([table.rowid], alias)
    return ", ".join(term.sql(alias) for term in table.primary)


def _same(left: str, right: str, column: str) -> str:
    return f"+{left}.{quote(column)} IS +{right}.{quote(column)} COLLATE BINARY"


def _all(tests: list[str]) -> str:
    """A balanced conjunction: a wide table's chain of ANDs would pass SQLite's depth limit."""
    if len(tests) <= 100:
        return " AND ".join(tests)
    return f"({_all(tests[: len(tests) // 2])}) AND ({_all(tests[len(tests) // 2 :])})"
