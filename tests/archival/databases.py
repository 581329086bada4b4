"""A user's database of either kind, as the tests set it up and look into it."""

import sqlite3
from collections import Counter
from contextlib import closing

import asyncpg

from tidewheel.actors.archival.settings import ArchiveTables, Child
from tidewheel.actors.archival.tables import Context
from tidewheel.actors.settings import Instant, Secret
from tidewheel.times import parse_instant

CUTOFF = "2024-06-01T00:00:00Z"
HISTORY = Child(table="history", column="work_id")
NOTES = Child(table="notes", column="history_id", parent="history")
COLUMNS = {"work": "id, status, body", "history": "id, work_id, note", "notes": "id, history_id"}


class Database:
    """SQL given to it may use {serial}, {date} and {binary} for the types of its own dialect."""

    def __init__(self, folder, source):
        self.folder = folder
        self.source = source
        self.context = Context(
            job="old-cases",
            folder=folder,
            own_database=folder / "tidewheel.db",
            now=parse_instant("2027-01-01T00:00:00Z"),
        )

    def job(self, **changes):
        settings = {
            "source": Secret(self.source),
            "into": "archive",
            "table": "work",
            "date_column": "resolved_at",
            "before": Instant(parse_instant(CUTOFF)),
            "where": "status = 'Resolved'",
            "children": (HISTORY, NOTES),
            "max_lock": 30_000_000,  # so that a busy test machine does not undo batches
        }
        return ArchiveTables(**settings | changes)

    async def fill(self, old=30, *, link="", date="{date}"):
        """`old` due families over three months, then a recent one. Each has 1 + 2 + 2 rows."""
        await self.run(f"""
            CREATE TABLE work (id {{serial}}, status text, resolved_at {date}, body text);
            CREATE TABLE history (id {{serial}}, work_id bigint {link.format("work")}, note text);
            CREATE TABLE notes (id {{serial}}, history_id bigint {link.format("history")});
            CREATE INDEX history_work ON history (work_id);
            CREATE INDEX notes_history ON notes (history_id)""")
        days = [f"2021-0{number % 3 + 1}-15" for number in range(1, old + 1)] + ["2026-01-01"]
        rows = (f"({at + 1}, 'Resolved', '{day} 12:00:00', 'case')" for at, day in enumerate(days))
        await self.run(f"""
            INSERT INTO work VALUES {", ".join(rows)};
            INSERT INTO history SELECT id * 10, id, 'opened' FROM work;
            INSERT INTO history SELECT id * 10 + 1, id, 'closed' FROM work;
            INSERT INTO notes SELECT id, id FROM history""")

    async def live(self, table, columns="id"):
        return sorted(await self.query(f"SELECT {columns} FROM {table}"), key=repr)

    async def ids(self, table="work"):
        return sorted(row[0] for row in await self.live(table))

    async def everything(self):
        """Each row of the three tables, wherever it is, with how often it occurs."""
        found = Counter()
        for table, columns in COLUMNS.items():
            rows = await self.live(table, columns) + await self.archived(table, columns)
            found.update((table, *row) for row in rows)
        return found


class Sqlite(Database):
    kind = "sqlite"

    def __init__(self, folder):
        super().__init__(folder, str(folder / "app.db"))
        self.connection = sqlite3.connect(self.source, isolation_level=None, timeout=30)
        self.connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF")

    async def run(self, sql):
        self.connection.executescript(
            sql.format(serial="integer PRIMARY KEY", date="text", binary="blob")
        )

    async def query(self, sql):
        return self.connection.execute(sql).fetchall()

    async def archived(self, table, columns="id"):
        return sorted((row for _, rows in self.in_files(table, columns) for row in rows), key=repr)

    async def periods(self, table="work"):
        return {name: len(rows) for name, rows in self.in_files(table, "1") if rows}

    async def tamper(self, period, sql):
        with closing(sqlite3.connect(self.folder / "archive" / f"{period}.db")) as file, file:
            file.execute(sql.format(archive="main"))

    async def has_archive(self):
        receipts = await self.query("SELECT 1 FROM sqlite_master WHERE name LIKE 'tidewheel%'")
        return bool(receipts) or (self.folder / "archive").exists()

    def in_files(self, table, columns):
        for path in sorted(self.folder.glob("archive/*.db")):
            with closing(sqlite3.connect(path, timeout=30)) as file:
                if file.execute("SELECT 1 FROM sqlite_master").fetchone():
                    yield path.stem, file.execute(f"SELECT {columns} FROM {table}").fetchall()


class Postgres(Database):
    kind = "postgres"

    async def connect(self):
        self.connection = await asyncpg.connect(
            self.source, statement_cache_size=0, server_settings={"TimeZone": "UTC"}
        )

    async def run(self, sql):
        await self.connection.execute(
            sql.format(serial="bigint PRIMARY KEY", date="timestamptz", binary="bytea")
        )

    async def query(self, sql):
        return [tuple(row) for row in await self.connection.fetch(sql)]

    async def archived(self, table, columns="id"):
        return await self.live(f"archive.{table}", columns) if await self.has_archive() else []

    async def periods(self, table="work"):
        names = await self.archived(table, "tableoid::regclass::text")
        return Counter(name.partition("_")[2].replace("_", "-") for (name,) in names)

    async def tamper(self, period, sql):
        await self.connection.execute(sql.format(archive="archive"))

    async def has_archive(self):
        return await self.connection.fetchval("SELECT to_regnamespace('archive') IS NOT NULL")
