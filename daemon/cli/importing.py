"""`tidewheel recipients import`: reads the whole file, and only then tells the daemon."""

import os
import sqlite3
from contextlib import closing
from itertools import islice
from typing import BinaryIO

import click
import msgspec

from tidewheel.actors.greetings.results import Imported
from tidewheel.daemon.cli.options import ask, emit
from tidewheel.daemon.cli.progress import progress_bar
from tidewheel.daemon.cli.text import plain
from tidewheel.errors import Invalid
from tidewheel.recipients.addresses import identity
from tidewheel.recipients.files import Problem, RecipientFile
from tidewheel.recipients.recipient import Rules
from tidewheel.wording import counted

_MOST_LISTED = 100
# Small enough that the daemon's messages stay on time between two requests.
_ROWS_A_REQUEST = 400
_BYTES_A_REQUEST = 256 << 10


class _Spool:
    """The file's people, on disk. In the order of their addresses they are far cheaper to store."""

    def __init__(self) -> None:
        self.db = sqlite3.connect("")
        self.db.execute("CREATE TABLE people (person TEXT, row BLOB)")
        self.db.execute("CREATE TABLE kept (email TEXT)")
        self.columns: set[str] = set()
        self.rows = self.bad = 0

    def fill(self, source: RecipientFile, name: str, size: int | None) -> None:
        rows = iter(source)
        with progress_bar(f"Reading {plain(name)}", in_bytes=True) as show:
            while some := list(islice(rows, 2000)):
                good = []
                for row in some:
                    if isinstance(row, Problem):
                        self._note(row, name)
                    else:
                        self.columns.update(row.fields, ["name"] if row.name else ())
                        good.append((identity(row.email), msgspec.json.encode(row)))
                self.db.executemany("INSERT INTO people VALUES (?, ?)", good)
                self.rows += len(good)
                show(source.bytes_read, size)

    def _note(self, problem: Problem, name: str) -> None:
        self.bad += 1
        if self.bad <= _MOST_LISTED:
            click.echo(plain(f"{name}, {problem}"), err=True)
        if problem.email:
            self.db.execute("INSERT INTO kept VALUES (?)", (problem.email,))

    def close(self) -> None:
        self.db.close()


def import_file(
    file: BinaryIO, name: str, rules: Rules, encoding: str | None, sync: bool, skip_bad: bool
) -> None:
    with closing(_Spool()) as spool:
        try:
            size = os.fstat(file.fileno()).st_size or None
            spool.fill(RecipientFile(file, rules, encoding), file.name, size)
        except Invalid as error:
            raise Invalid(f"{file.name}: {error}. Nothing was imported.") from None
        if spool.bad and not skip_bad:
            raise Invalid(
                f"{spool.bad:,} of {spool.bad + spool.rows:,} rows are bad, so nothing was "
                "imported; mend them, or pass --skip-bad"
            )
        if not spool.rows:
            raise Invalid(f"{file.name} holds no recipient, so nothing was imported")
        begun = ask("recipients.import_begin", dict[str, int], list=name)
        sent, known = _send(spool, name, begun["version"])
        done = ask(
            "recipients.import_finish", Imported, list=name, version=begun["version"], sync=sync
        )
    counts = {
        "added": sent - known,
        "updated": known,
        "dropped": max(0, begun["recipients"] + sent - known - done.recipients) if sync else 0,
        "repeated": spool.rows - sent,
        "skipped": spool.bad,
    }
    said = ", ".join(f"{n:,} {what}" for what, n in counts.items() if n)
    emit(
        msgspec.structs.asdict(done) | counts,
        lambda: click.echo(
            f"The list {plain(name)} has {counted(done.recipients, 'recipient')}: {said}"
        ),
    )


def _send(spool: _Spool, name: str, version: int) -> tuple[int, int]:
    """Of rows with one address, the last stands. Returns how many people went, and were known."""

    def stage(**params: object) -> int:
        answer = ask("recipients.import_rows", dict[str, int], list=name, version=version, **params)
        return answer["known"]

    kept = spool.db.execute("SELECT email FROM kept")
    while some := kept.fetchmany(_ROWS_A_REQUEST):
        stage(keep=[email for (email,) in some])
    sent = known = 0
    rows = spool.db.execute("SELECT row, max(rowid) FROM people GROUP BY person ORDER BY person")
    with progress_bar("Importing") as show:
        while batch := _batch(rows):
            known += stage(recipients=batch, columns=list(spool.columns))
            sent += len(batch)
            show(sent, spool.rows)
    return sent, known


def _batch(rows: sqlite3.Cursor) -> list[msgspec.Raw]:
    batch, size = [], 0
    for row, _ in islice(rows, _ROWS_A_REQUEST):
        batch.append(msgspec.Raw(row))
        if (size := size + len(row)) > _BYTES_A_REQUEST:
            break
    return batch
