"""`tidewheel recipients import`: reads the whole file, and only then tells the daemon."""

import os
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import BinaryIO

import click
import msgspec

from tidewheel.actors.greetings.results import Imported
from tidewheel.daemon.cli.options import ask, emit
from tidewheel.daemon.cli.progress import progress_bar
from tidewheel.daemon.cli.spool import Spool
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


class _Reading:
    """What a file holds. In the order of their addresses, its people are far cheaper to store."""

    def __init__(self, people: Spool) -> None:
        self.people = people
        self.kept: list[str] = []
        self.columns: set[str] = set()
        self.rows = self.bad = 0

    def fill(self, source: RecipientFile, name: str, size: int | None) -> None:
        rows = iter(source)
        with progress_bar(f"Reading {plain(name)}", in_bytes=True) as show:
            while some := list(islice(rows, 2000)):
                for row in some:
                    if isinstance(row, Problem):
                        self._note(row, name)
                    else:
                        self.columns.update(row.fields, ["name"] if row.name else ())
                        self.people.add(identity(row.email), msgspec.json.encode(row))
                        self.rows += 1
                show(source.bytes_read, size)

    def _note(self, problem: Problem, name: str) -> None:
        self.bad += 1
        if self.bad <= _MOST_LISTED:
            click.echo(plain(f"{name}, {problem}"), err=True)
        if problem.email:
            self.kept.append(problem.email)


def import_file(
    file: BinaryIO, name: str, rules: Rules, encoding: str | None, sync: bool, skip_bad: bool
) -> None:
    with closing(Spool()) as people:
        read = _Reading(people)
        try:
            size = os.fstat(file.fileno()).st_size or None
            read.fill(RecipientFile(file, rules, encoding), file.name, size)
        except Invalid as error:
            raise Invalid(f"{file.name}: {error}. Nothing was imported.") from None
        if read.bad and not skip_bad:
            raise Invalid(
                f"{read.bad:,} of {read.bad + read.rows:,} rows are bad, so nothing was "
                "imported; mend them, or pass --skip-bad"
            )
        if not read.rows:
            raise Invalid(f"{file.name} holds no recipient, so nothing was imported")
        begun = ask("recipients.import_begin", dict[str, int], list=name)
        sent, known = _send(read, name, begun["version"])
        done = ask(
            "recipients.import_finish", Imported, list=name, version=begun["version"], sync=sync
        )
    counts = {
        "added": sent - known,
        "updated": known,
        "dropped": max(0, begun["recipients"] + sent - known - done.recipients) if sync else 0,
        "repeated": read.rows - sent,
        "skipped": read.bad,
    }
    said = ", ".join(f"{n:,} {what}" for what, n in counts.items() if n)
    emit(
        msgspec.structs.asdict(done) | counts,
        lambda: click.echo(
            f"The list {plain(name)} has {counted(done.recipients, 'recipient')}: {said}"
        ),
    )


def _send(read: _Reading, name: str, version: int) -> tuple[int, int]:
    """Of rows with one address, the last stands. Returns how many people went, and were known."""

    def stage(**params: object) -> int:
        answer = ask("recipients.import_rows", dict[str, int], list=name, version=version, **params)
        return answer["known"]

    for start in range(0, len(read.kept), _ROWS_A_REQUEST):
        stage(keep=read.kept[start : start + _ROWS_A_REQUEST])
    sent = known = 0
    rows = read.people.in_order()
    with progress_bar("Importing") as show:
        while batch := _batch(rows):
            known += stage(recipients=batch, columns=list(read.columns))
            sent += len(batch)
            show(sent, read.rows)
    return sent, known


def _batch(rows: Iterator[bytes]) -> list[msgspec.Raw]:
    batch, size = [], 0
    for row in islice(rows, _ROWS_A_REQUEST):
        batch.append(msgspec.Raw(row))
        if (size := size + len(row)) > _BYTES_A_REQUEST:
            break
    return batch
