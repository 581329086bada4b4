"""No row is lost, doubled or altered, whatever happens to the archiver."""

import asyncio
import itertools
import os
import random
import signal
import sqlite3
from collections import Counter
from contextlib import suppress

import asyncpg
import pytest

from tests.archival.archiver import archiver
from tests.archival.databases import COLUMNS, Postgres
from tests.postgres import postgres
from tidewheel.actors.archival.tables import archive, verify

FAMILIES = 1500
KILLS = 8


class Application:
    """Writes to old families as they leave, and remembers each row's latest version."""

    def __init__(self, db, rows, seed):
        self.db = db
        self.rows = {row[:2]: row for row in rows}
        self.writes = 0
        self.stopping = False
        self._chance = random.Random(seed)
        self._ids = itertools.count(-1, -1)

    async def run(self):
        while not self.stopping:
            # Among the families that are next to go, where a write is most likely to collide.
            live = await self.db.query(
                f"SELECT id FROM work WHERE id <= {FAMILIES} AND status = 'Resolved' "
                "ORDER BY id LIMIT 40"
            )
            if live:
                await self._write(self._chance.choice(live)[0], next(self._ids))
            await asyncio.sleep(0.004)

    async def _write(self, work, new):
        table, sql = self._chance.choice(
            [
                ("work", f"UPDATE work SET body = 'v{new}' WHERE id = {work}"),
                ("work", f"UPDATE work SET status = 'Open' WHERE id = {work}"),
                ("history", f"UPDATE history SET note = 'v{new}' WHERE work_id = {work}"),
                ("history", f"INSERT INTO history VALUES ({new}, {work}, 'late')"),
                ("notes", f"INSERT INTO notes VALUES ({new}, {work * 10})"),
                ("notes", f"DELETE FROM notes WHERE history_id = {work * 10 + 1}"),
            ]
        )
        try:
            written = await self.db.query(f"{sql} RETURNING {COLUMNS[table]}")
        except (sqlite3.IntegrityError, asyncpg.ForeignKeyViolationError):
            return  # the family has just left
        for row in written:
            self.writes += 1
            self.rows[table, row[0]] = (table, *row)
            if sql.startswith("DELETE"):
                del self.rows[table, row[0]]


@pytest.mark.parametrize("seed", [1])
async def test_kills_beside_a_live_writer_leave_each_rows_latest_version_once(rig, db, seed):
    await db.fill(FAMILIES, link="REFERENCES {} ON DELETE CASCADE")
    if db.kind == "sqlite":
        await db.run("PRAGMA foreign_keys = ON")
    application, chance = Application(db, await db.everything(), seed), random.Random(seed)

    async with asyncio.TaskGroup() as group:
        group.create_task(application.run())
        for _ in range(KILLS):
            async with archiver(rig, db, workers=3, batch_rows=40) as running:
                await running.moved_some()
                await asyncio.sleep(chance.uniform(0, 0.04))  # where in a batch the kill lands
        application.stopping = True
    async with archiver(rig, db) as running:
        report = await running.report()

    assert report.id == 1  # the one run, which each new daemon took up unasked
    assert (report.status, 0 < report.processed < FAMILIES * 5) == ("green", True)
    assert application.writes > KILLS
    assert await db.everything() == Counter(application.rows.values())
    assert await db.query("SELECT id FROM work WHERE status = 'Resolved'") == [(FAMILIES + 1,)]
    audit = await verify(db.job(), db.context)
    assert (audit.problems, audit.unsettled) == ([], 0)
    for table, link, parent in ("history", "work_id", "work"), ("notes", "history_id", "history"):
        assert set(await db.archived(table, link)) <= set(await db.archived(parent))


@pytest.mark.usefixtures("postgres_server")  # for its skip: this test needs a server of its own
async def test_a_server_crash_undoes_both_halves_of_an_unsynced_batch(tmp_path, after_a_batch):
    async def crash():
        os.kill(db.connection.get_server_pid(), signal.SIGKILL)  # the server then loses its memory
        db.connection.terminate()
        while True:
            with suppress(OSError, asyncpg.PostgresError, asyncpg.InterfaceError):
                await db.connect()
                if not await db.query(f"SELECT 1 {others}"):
                    return
                await db.connection.close()
            await asyncio.sleep(0.01)

    others = "FROM pg_stat_activity WHERE application_name = 'tidewheel-archival'"
    with postgres() as server:
        db = Postgres(tmp_path, server.url())
        await db.connect()
        await db.fill(30)
        before = await db.everything()
        after_a_batch(crash)

        report = await archive(db.job(batch_rows=25), db.context)

        assert (report.status, report.processed) == ("green", 150)
        assert report.steps[1]["outcome"] == "failed"
        assert (await db.everything(), await db.ids()) == (before, [31])
        assert (await verify(db.job(), db.context)).ok
        await db.connection.close()


@pytest.mark.parametrize("full", ["archive", "source"])
async def test_a_full_disk_stops_the_run_and_loses_nothing(rig, lite, full):
    await lite.fill(600)
    if full == "archive":  # which gets these values, though the source stores none
        await lite.run("ALTER TABLE history ADD padding AS (zeroblob(9000))")
    await lite.run("PRAGMA wal_checkpoint(TRUNCATE)")
    if full == "source":  # whose WAL can only grow while this reader is open
        await lite.run("BEGIN; SELECT * FROM work")
    before = await lite.everything()

    async with archiver(rig, lite, largest_file=800_000, batch_rows=50) as running:
        report = await running.report()

    assert (report.status, 0 < report.processed < 3000) == ("red", True), report
    assert "disk" in report.summary
    lite.connection.rollback()
    assert (await archive(lite.job(), lite.context)).processed == 3000 - report.processed
    assert await lite.everything() == before
    assert (await verify(lite.job(), lite.context)).ok
