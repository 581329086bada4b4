"""Sorts more people than fit in memory, without holding up the disk."""

import heapq
import sqlite3
import tempfile
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

_PEOPLE_A_PILE = 20_000


class Spool:
    """Sorted piles in a temporary file, each synced as it is written.

    SQLite's sorter leaves the kernel to write it all at once, which stalls the daemon's commits.
    """

    def __init__(self) -> None:
        with tempfile.NamedTemporaryFile() as file:
            self._db = sqlite3.connect(file.name)
            self._db.executescript("""
                PRAGMA journal_mode = OFF;
                CREATE TABLE people (pile, person, row, PRIMARY KEY (pile, person)) WITHOUT ROWID
            """)
        self._pile: dict[str, bytes] = {}
        self._piles = 0

    def add(self, person: str, row: bytes) -> None:
        self._pile[person] = row
        if len(self._pile) == _PEOPLE_A_PILE:
            self._put_down()

    def in_order(self) -> Iterator[bytes]:
        """Each person's last row."""
        self._put_down()
        query = "SELECT person, row FROM people WHERE pile = ? ORDER BY person"
        piles = [self._db.execute(query, (pile,)) for pile in reversed(range(self._piles))]
        for _, rows in groupby(heapq.merge(*piles, key=itemgetter(0)), itemgetter(0)):
            yield next(rows)[1]

    def close(self) -> None:
        self._db.close()

    def _put_down(self) -> None:
        with self._db:
            insertion = f"INSERT INTO people VALUES ({self._piles}, ?, ?)"
            self._db.executemany(insertion, sorted(self._pile.items()))
        self._pile, self._piles = {}, self._piles + 1
