"""The archival benchmark's two databases: fresh data, the batch script, and a live writer."""

import asyncio
import os
import shutil
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from pathlib import Path

import asyncpg

from examples.archive.generate import TABLES, generate, inserts
from tests.postgres import postgres

CUTOFF = "2021-10-19 11:00:00"  # 45% of the way through the generated dates
DUE = f"status = 'Resolved' AND resolved_at < '{CUTOFF}'"
PARENTS_A_BATCH = 1000

Execute = Callable[[str], Awaitable[object]]


class SqliteSource:
    name = "SQLite"

    def __init__(self, folder: Path, cases: int, scatter_days: int) -> None:
        self._template, self._work = folder / "template.db", folder / "work"
        self.source, self.into = str(self._work / "app.db"), str(self._work / "archive")
        generate(self._template, cases, scatter_days)

    async def reset(self) -> None:
        shutil.rmtree(self._work, ignore_errors=True)
        self._work.mkdir()
        shutil.copy(self._template, self.source)
        os.sync()

    async def script(self) -> int:
        """One transaction over two files, which a crash inside COMMIT can tear."""
        with closing(sqlite3.connect(self.source, isolation_level=None, timeout=60)) as database:
            database.execute("ATTACH ? AS old", [str(self._work / "old.db")])
            database.executescript("""
                PRAGMA main.synchronous = FULL; PRAGMA old.synchronous = FULL;
                CREATE TABLE old.work AS SELECT * FROM main.work WHERE 0;
                CREATE TABLE old.history AS SELECT * FROM main.history WHERE 0;
                CREATE INDEX old.work_key ON work (id);
                CREATE INDEX old.history_key ON history (work_id);
                CREATE TEMP TABLE batch (id INTEGER PRIMARY KEY)""")
            rows = last = 0
            while last is not None:
                database.execute("BEGIN IMMEDIATE")
                database.execute("DELETE FROM batch")
                database.execute(
                    f"INSERT INTO batch SELECT id FROM main.work WHERE id > ? AND {DUE} "
                    f"ORDER BY id LIMIT {PARENTS_A_BATCH}",
                    [last],
                )
                for table, key in ("history", "work_id"), ("work", "id"):
                    chosen = f"FROM main.{table} WHERE {key} IN batch"
                    database.execute(f"INSERT INTO old.{table} SELECT * {chosen}")
                    rows += database.execute(f"DELETE {chosen}").rowcount
                (last,) = database.execute("SELECT max(id) FROM batch").fetchone()
                database.execute("COMMIT")
            return rows

    @asynccontextmanager
    async def application(self) -> AsyncIterator[Execute]:
        with closing(sqlite3.connect(self.source, isolation_level=None, timeout=600)) as database:

            async def execute(sql: str) -> None:
                database.execute(sql)

            yield execute


class PostgresSource:
    name = "PostgreSQL"
    into = "archive"

    def __init__(self, url: Callable[[str], str], cases: int, scatter_days: int) -> None:
        self._admin, self._template, self.source = url("postgres"), url("cases"), url("app")
        asyncio.run(self._generate(cases, scatter_days))

    async def _generate(self, cases: int, scatter_days: int) -> None:
        await _run(self._admin, "CREATE DATABASE cases")
        await _run(
            self._template,
            TABLES.format(integer="bigint", date="timestamptz"),
            inserts(cases, scatter_days, "to_timestamp({})"),
            "ALTER TABLE history ADD FOREIGN KEY (work_id) REFERENCES work",
            "VACUUM (FREEZE, ANALYZE)",
        )

    async def reset(self) -> None:
        await _run(
            self._admin,
            "DROP DATABASE IF EXISTS app WITH (FORCE)",
            "CREATE DATABASE app TEMPLATE cases STRATEGY FILE_COPY",
        )

    async def script(self) -> int:
        database = await asyncpg.connect(self.source, server_settings={"TimeZone": "UTC"})
        await database.execute("""
            CREATE SCHEMA old;
            CREATE TABLE old.work (LIKE work); CREATE INDEX ON old.work (id);
            CREATE TABLE old.history (LIKE history); CREATE INDEX ON old.history (work_id)""")
        rows, ids = 0, [0]
        while ids:
            async with database.transaction():
                ids = await database.fetchval(
                    f"SELECT ARRAY(SELECT id FROM work WHERE id > $1 AND {DUE} "
                    f"ORDER BY id LIMIT {PARENTS_A_BATCH} FOR UPDATE)",
                    ids[-1],
                )
                for table, key in ("history", "work_id"), ("work", "id"):
                    status = await database.execute(
                        f"WITH gone AS (DELETE FROM {table} WHERE {key} = ANY($1) RETURNING *) "
                        f"INSERT INTO old.{table} SELECT * FROM gone",
                        ids,
                    )
                    rows += int(status.split()[-1])
        await database.close()
        return rows

    @asynccontextmanager
    async def application(self) -> AsyncIterator[Execute]:
        database = await asyncpg.connect(self.source)
        yield database.execute
        await database.close()


Source = SqliteSource | PostgresSource


@contextmanager
def open_source(kind: str, folder: Path, cases: int, scatter_days: int) -> Iterator[Source]:
    if kind == "sqlite":
        yield SqliteSource(folder, cases, scatter_days)
    else:
        with postgres(durable=True) as server:
            yield PostgresSource(server.url, cases, scatter_days)


async def _run(url: str, *statements: str) -> None:
    database = await asyncpg.connect(url)
    for statement in statements:
        await database.execute(statement)
    await database.close()
