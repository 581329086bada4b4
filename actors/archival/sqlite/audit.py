"""Counts the files against their batch records, and the records against the source's receipts."""

import sqlite3
from contextlib import suppress
from pathlib import Path

from tidewheel.actors.archival.backend import Findings, miscount
from tidewheel.actors.archival.family import BATCH, Family, count_strays, listed, quote
from tidewheel.actors.archival.sqlite import files, receipts
from tidewheel.actors.archival.sqlite.connection import Connection
from tidewheel.actors.archival.sqlite.files import Record
from tidewheel.actors.archival.sqlite.receipts import Receipt


class Auditor:
    """Runs in a thread. Each read of the source covers one batch, so it is short."""

    def __init__(self, reader: Connection, folder: Path, family: Family) -> None:
        self._reader = reader
        self._folder = folder
        self._family = family
        self._tables = [member.table.name for member in family.members]
        self._batches: set[int] = set()
        self._unsettled: set[int] = set()
        self._families = self._rows = self._strays = 0
        self._problems: list[str] = []

    def audit_child(self, child: int) -> Findings:
        return self._audit(receipts.moved(self._reader, self._tables[0], child), whole=False)

    def audit_all(self, into: str) -> Findings:
        """Every row of every file."""
        found = []
        for period in files.periods_in(self._folder):
            # A file that cannot be read is reported when its rows are counted.
            with suppress(sqlite3.DatabaseError):
                found += files.records_in(self._reader, self._folder, period)
        names, self._problems = origins(self._reader, self._tables[0], found)
        names.add(into)  # The folder may have had other names.
        moved = receipts.moved(self._reader, self._tables[0])
        return self._audit([receipt for receipt in moved if receipt.archive in names], whole=True)

    def _audit(self, moved: list[Receipt], *, whole: bool) -> Findings:
        expected: dict[str, dict[tuple[int, str], int]] = {}
        for receipt in moved:
            for period, tables in receipt.periods.items():
                shares = {(receipt.batch, name): rows for name, rows in tables.items()}
                expected.setdefault(period, {}).update(shares)
        for period in sorted({*expected, *(files.periods_in(self._folder) if whole else ())}):
            path = files.path_of(self._folder, period)
            if not path.exists():
                self._problems.append(f"{path} is missing, though rows were moved into it")
                continue
            try:
                with self._reader.attached(path, "rw"):
                    self._audit_file(period, expected.get(period, {}), whole)
            except sqlite3.DatabaseError as error:
                if not whole:
                    raise
                self._problems.append(f"{path} cannot be read: {error}")
        return Findings(
            batches=len(self._batches),
            families=self._families,
            rows=self._rows,
            unsettled=len(self._unsettled),
            strays=self._strays,
            problems=self._problems,
        )

    def _audit_file(self, period: str, expected: dict[tuple[int, str], int], whole: bool) -> None:
        batches = ", ".join(str(batch) for batch, _ in expected)
        with self._reader.transaction("DEFERRED"):
            records = files.records(self._reader, "1" if whole else f"batch IN ({batches})")
            found = self._count_all() if whole else {_name(r): self._count(r) for r in records}
        recorded = {_name(record): record.rows for record in records}
        for (batch, table), rows in expected.items():
            if recorded.get((batch, table)) != rows:
                self._problems.append(
                    f"{table!r} in {period}: batch {batch} moved {rows:,} rows, "
                    "but the file has no such record"
                )
        for record in records:
            if record.table_name not in self._tables:
                continue
            kept, count = record.rows - record.restored, found.pop(_name(record), 0)
            if count != kept:
                self._problems.append(miscount(*_name(record), period, kept, count))
            if record.state == "pending":
                self._unsettled.add(record.batch)
                continue
            self._batches.add(record.batch)
            rows = kept if whole else record.rows
            self._rows += rows
            self._families += rows if record.table_name == self._tables[0] else 0
            self._strays += self._count_strays(record) if count else 0
        self._problems += (miscount(*name, period, 0, count) for name, count in found.items())

    def _count(self, record: Record) -> int:
        table, rows = f"archive.{quote(record.table_name)}", files.rows_of(self._reader, record)
        count: int = self._reader.value(f"SELECT count(*) FROM {table} AS a WHERE {rows}")
        return count

    def _count_all(self) -> dict[tuple[int, str], int]:
        return {
            (batch, name): count
            for name in self._tables
            if self._reader.has_table("archive", name)
            for batch, count in self._reader.rows(
                f"SELECT {BATCH}, count(*) FROM archive.{quote(name)} GROUP BY 1"
            )
        }

    def _count_strays(self, record: Record) -> int:
        strays = 0
        for member in self._family.members:
            if member.parent and member.parent.table.name == record.table_name:
                targets = listed((term.column for term in member.targets), "a")
                parents = (
                    f"(SELECT {targets} FROM {files.archived(member.parent.table)} AS a "
                    f"WHERE {files.rows_of(self._reader, record)})"
                )
                strays += self._reader.value(count_strays(member, parents))
        return strays


def origins(
    source: Connection, root: str, found: list[tuple[str, Record]]
) -> tuple[set[str], list[str]]:
    """Each `into` that the published batches went to, and a problem for any without a receipt.

    Read the records first, as a receipt is written before its batch is published.
    """
    known = receipts.destinations(source)
    published = [(p, r.batch) for p, r in found if r.table_name == root and r.state == "published"]
    return {known[batch] for _, batch in published if batch in known}, [
        f"{root!r} in {period}: the source has no receipt for batch {batch}, "
        "so it is another database, or an older copy of this one; point `into` at a new folder"
        for period, batch in published
        if batch not in known
    ]


def _name(record: Record) -> tuple[int, str]:
    return record.batch, record.table_name
