"""The SQLite protocol, with the application acting at its most awkward moments."""

import asyncio
import itertools
import sqlite3
import threading
from contextlib import closing

import pytest
from msgspec.structs import replace

from tests.archival.databases import HISTORY, NOTES
from tidewheel.actors.archival.sqlite import files
from tidewheel.actors.archival.sqlite.source import gap_after
from tidewheel.actors.archival.sqlite.transfer import Transfer
from tidewheel.actors.archival.tables import archive, plan, restore, verify
from tidewheel.actors.settings import Secret
from tidewheel.errors import Conflict
from tidewheel.times import MILLISECOND

ENDLESS = "(WITH RECURSIVE n (i) AS (SELECT {} UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n)"


@pytest.fixture
def after_copy(lite, monkeypatch):
    """Run the application's SQL between a batch's copy and its decision, once or every time."""

    def arrange(sql, times=1):
        turns, original = iter(range(times)), Transfer.copy

        def copy(self, *arguments):
            original(self, *arguments)
            if next(turns, None) is not None:
                with closing(sqlite3.connect(lite.source, timeout=30)) as application:
                    application.executescript(sql)

        monkeypatch.setattr(Transfer, "copy", copy)

    return arrange


async def test_a_parent_reopened_after_its_copy_stays_whole(lite, after_copy):
    await lite.fill(6)
    after_copy("UPDATE work SET status = 'Open' WHERE id = 2")
    report = await archive(lite.job(), lite.context)
    assert (report.status, report.processed) == ("green", 25)
    assert await lite.ids("notes") == [20, 21, 70, 71]
    assert await lite.archived("work") == [(1,), (3,), (4,), (5,), (6,)]
    assert set((await lite.everything()).values()) == {1}


@pytest.mark.parametrize(
    "change",
    [
        "INSERT INTO history VALUES (25, 2, 'late', 1, 'a')",
        "INSERT INTO notes VALUES (25, 20)",
        "DELETE FROM notes WHERE id = 20",
        "DELETE FROM notes WHERE id = 20; INSERT INTO notes VALUES (25, 20)",
        "UPDATE history SET work_id = 7 WHERE id = 20",
        "UPDATE history SET loose = 1.0 WHERE id = 20",
        "UPDATE history SET folded = 'A' WHERE id = 20",
        "ALTER TABLE history ADD extra DEFAULT 'kept'",
    ],
)
async def test_a_stale_copy_is_never_published(lite, after_copy, change):
    await lite.fill(6)
    await lite.run("""
        ALTER TABLE history ADD loose DEFAULT 1;
        ALTER TABLE history ADD folded TEXT COLLATE NOCASE DEFAULT 'a'""")
    with closing(sqlite3.connect(":memory:")) as expected:
        lite.connection.backup(expected)
        expected.executescript(change)
        after_copy(change)

        assert (await archive(lite.job(), lite.context)).status == "green"

        assert await lite.ids() == [7]
        for table in "history", "notes":
            rows = expected.execute(f"SELECT * FROM {table}")
            columns = ", ".join(column[0] for column in rows.description)
            found = await lite.live(table, columns) + await lite.archived(table, columns)
            assert sorted(map(repr, found)) == sorted(map(repr, rows))


async def test_a_family_that_never_stops_changing_stays_and_holds_up_no_other(lite, after_copy):
    await lite.fill(20)
    after_copy("UPDATE history SET note = note || '!' WHERE id = 50", times=1000)
    report = await archive(lite.job(), lite.context)
    assert (report.status, await lite.ids()) == ("yellow", [5, 21])
    assert "1 family left for the next run: rows kept changing" in report.summary
    assert set((await lite.everything()).values()) == {1}


@pytest.mark.parametrize("shape", ["", "WITHOUT ROWID"])
async def test_keys_that_differ_only_in_case_are_two_rows_under_nocase(lite, after_copy, shape):
    await lite.run(f"""
        CREATE TABLE other (n);
        CREATE TABLE work (id TEXT COLLATE NOCASE, resolved_at, PRIMARY KEY (id COLLATE BINARY))
            {shape};
        CREATE TABLE history (work_id TEXT COLLATE NOCASE);
        CREATE INDEX link ON history (work_id);
        INSERT INTO work VALUES ('abc', '2021-01-01'), ('ABC', '2021-02-01'), ('Abc', '2026-01-01');
        INSERT INTO history SELECT id FROM work""")
    after_copy("INSERT INTO other VALUES (1)", times=9)
    report = await archive(lite.job(children=(HISTORY,), where=None, batch_rows=1), lite.context)
    assert (report.status, await lite.live("history", "work_id")) == ("green", [("Abc",)])
    assert dict(lite.in_files("history", "work_id")) == {
        "2021-01": [("abc",)],
        "2021-02": [("ABC",)],
    }


async def test_a_nocase_key_takes_its_children_in_any_case(lite):
    await lite.run("""
        CREATE TABLE work (id TEXT COLLATE NOCASE PRIMARY KEY, resolved_at);
        CREATE TABLE history (work_id TEXT);
        CREATE INDEX link ON history (work_id COLLATE NOCASE);
        INSERT INTO work VALUES ('abc', '2021-01-01');
        INSERT INTO history VALUES ('abc'), ('ABC')""")
    job = lite.job(children=(HISTORY,), where=None)
    assert (await archive(job, lite.context)).processed == 3
    assert (await restore(job, lite.context, "aBc")).rows == {"work": 1, "history": 2}


@pytest.mark.parametrize("shape", ["", "STRICT"])
async def test_values_are_identical_in_the_archive_and_back(lite, after_copy, shape):
    values = ["CAST(x'ff80' AS TEXT)", "'a' || char(0) || 'b'", "0.12345678901234567", "x''"]
    values += [f"'{'1234567890' * 4}'", "1234567890" * 4, str(2**63 - 1), "1.0", "'007'", "NULL"]
    await lite.run(f"""
        CREATE TABLE other (n);
        CREATE TABLE work (id TEXT PRIMARY KEY, resolved_at TEXT, v ANY, r REAL,
            twice ANY AS (r * 2), kept TEXT AS (typeof(v)) STORED) {shape}""")
    for at, value in enumerate(values):
        key = f"CAST(x'ff000{at}' AS TEXT)" if at else "'first'"
        await lite.run(f"INSERT INTO work VALUES ({key}, '2021-01-01', {value}, 0.1 + {at})")
    columns = "hex(id), typeof(v), hex(v), iif(typeof(v) = 'real', v, 0), r, twice, kept"
    before = await lite.live("work", columns)
    after_copy("INSERT INTO other VALUES (1)", times=99)
    job = lite.job(children=(), where=None, batch_rows=1)

    assert (await archive(job, lite.context)).status == "green"

    assert await lite.archived("work", columns) == before
    await restore(job, lite.context, "first")
    assert await lite.live("work", columns) == before[:1]


async def test_numbers_are_not_dates_without_a_format(lite):
    await lite.run("""
        CREATE TABLE work (id INT PRIMARY KEY, resolved_at DATETIME);
        INSERT INTO work VALUES
            (1, '2024-06-01 23:00:00'), (2, '06/01/2030'), (3, ''), (4, 0), (5, 20300601)""")
    planned = await plan(lite.job(children=(), where=None), lite.context)
    assert (planned.families, planned.staying[0].families) == (0, 4)


async def test_the_family_with_a_tables_top_id_is_held_back(lite):
    await lite.fill(3)
    await lite.run("INSERT INTO notes VALUES (99, 20)")
    report = await archive(lite.job(), lite.context)
    assert (report.status, await lite.ids()) == ("yellow", [2, 4])
    assert "highest id" in report.summary
    await lite.run("INSERT INTO notes VALUES (NULL, 40)")
    assert (await archive(lite.job(), lite.context)).status == "green"


@pytest.mark.parametrize("setup", ["PRAGMA journal_mode = DELETE", "PRAGMA encoding = 'UTF-16le'"])
async def test_a_source_without_wal_or_in_utf16_is_archived_as_it_is(lite, setup):
    lite.connection.close()
    (lite.folder / "app.db").unlink()
    lite.connection = sqlite3.connect(lite.source, isolation_level=None)
    await lite.run(setup)
    await lite.fill(120)
    await lite.run("CREATE UNIQUE INDEX k ON work (body, id); UPDATE work SET body = 'é' || id")
    before = await lite.everything()
    by_id = (replace(HISTORY, references="id"), NOTES)
    report = await archive(
        lite.job(key=("body", "id"), children=by_id, batch_rows=200), lite.context
    )
    assert (report.status, report.processed, await lite.everything()) == ("green", 600, before)
    assert await lite.query("PRAGMA journal_mode") == [("delete",)]


async def test_without_wal_a_commit_does_not_keep_the_lock_while_it_waits_for_a_reader(lite):
    await lite.fill(3)
    await lite.run("PRAGMA journal_mode = DELETE")
    await archive(lite.job(where="id = 1"), lite.context)
    before = await lite.everything()
    await lite.run("BEGIN; SELECT * FROM work")
    report = await archive(lite.job(), lite.context)
    assert (report.processed, "locked" in report.summary) == (0, True)
    lite.connection.rollback()
    assert (await archive(lite.job(), lite.context)).processed == 10
    assert await lite.everything() == before


async def crash_before_settling(lite, monkeypatch, action):
    def settle(*_):
        raise Conflict("the power is off")

    with monkeypatch.context() as patch:
        patch.setattr(files, "settle", settle)
        await asyncio.gather(action, return_exceptions=True)
    assert (await verify(lite.job(), lite.context)).unsettled == 1


async def test_a_crash_after_the_decision_is_settled_by_the_next_run(lite, monkeypatch):
    await lite.fill(6)
    before = await lite.everything()
    await crash_before_settling(lite, monkeypatch, archive(lite.job(), lite.context))
    await archive(lite.job(), lite.context)
    await crash_before_settling(lite, monkeypatch, restore(lite.job(), lite.context, "2"))
    await archive(lite.job(), lite.context)
    audit = await verify(lite.job(), lite.context)
    assert (audit.ok, audit.rows, audit.unsettled) == (True, 25, 0)
    assert (await lite.ids(), await lite.everything()) == ([2, 7], before)


@pytest.mark.parametrize("loss", ["DROP TABLE", "DELETE FROM"])
async def test_a_pending_copy_is_kept_if_the_receipts_are_gone(lite, monkeypatch, loss):
    await lite.fill(6)
    before = await lite.everything()
    await crash_before_settling(lite, monkeypatch, archive(lite.job(), lite.context))
    await lite.run(f"{loss} tidewheel_receipts")
    await archive(lite.job(into="elsewhere"), lite.context)  # which starts a new table of receipts
    with pytest.raises(Conflict, match="may be the only one"):
        await archive(lite.job(), lite.context)
    assert await lite.everything() == before


async def test_verify_reports_a_deleted_file(lite):
    await lite.fill(6)
    await archive(lite.job(), lite.context)
    (lite.folder / "archive/2021-02.db").unlink()
    (problem,) = (await verify(lite.job(), lite.context)).problems
    assert "2021-02.db is missing" in problem


async def test_a_delete_that_outlasts_max_lock_is_undone(lite):
    await lite.fill(3)
    await lite.run(f"""
        CREATE TRIGGER slow AFTER DELETE ON work WHEN old.id = 2
        BEGIN SELECT {ENDLESS.format(1)}; END""")
    before = await lite.everything()
    job = lite.job(max_lock=100 * MILLISECOND, allow_triggers=("slow",))
    report = await archive(job, lite.context)
    assert (report.status, await lite.ids(), await lite.everything()) == ("yellow", [2, 4], before)
    assert "max_lock" in report.summary


async def test_cancelling_stops_a_statement_under_lock_and_removes_the_copy(lite, monkeypatch):
    await lite.fill(3)
    await lite.run(
        f"CREATE TRIGGER slow AFTER DELETE ON work BEGIN SELECT {ENDLESS.format(1)}; END"
    )
    before, deciding, decide = await lite.everything(), threading.Event(), Transfer.decide
    monkeypatch.setattr(Transfer, "decide", lambda *a, **k: (deciding.set(), decide(*a, **k)))
    job = lite.job(allow_triggers=("slow",), max_lock=10**9)
    run = asyncio.create_task(archive(job, lite.context))
    await asyncio.to_thread(deciding.wait)

    run.cancel()

    with pytest.raises(asyncio.CancelledError):
        await run
    await lite.run("PRAGMA busy_timeout = 0; DROP TRIGGER slow")
    assert (await archive(lite.job(), lite.context)).processed == 15
    assert await lite.everything() == before


def test_a_writer_with_sqlites_busy_handler_always_meets_a_gap_within_250_ms():
    polls = list(itertools.accumulate([0, 1, 2, 5, 10, 15, 20, 25, 25, 25, 50, 50, 100]))
    for held in range(1, 229):  # the default max_lock, and half as much again for the commit
        gap = gap_after(held / 1000) * 1000
        for arrival in range(held):
            assert any(held <= arrival + poll <= held + gap for poll in polls if poll <= 250)


async def test_an_archive_that_another_database_filled_is_refused(lite):
    await lite.fill(3)
    lite.connection.execute("VACUUM INTO ?", [str(lite.folder / "twin.db")])
    await archive(lite.job(), lite.context)
    twin = lite.job(source=Secret("twin.db"))
    with pytest.raises(Conflict, match="no receipt"):
        await archive(twin, lite.context)
    with pytest.raises(Conflict, match="no receipt"):
        await restore(twin, lite.context, "1")
    assert "no receipt" in (await verify(twin, lite.context)).problems[0]


async def test_a_missing_file_is_noticed_after_the_folder_is_renamed(lite):
    await lite.fill(3)
    await archive(lite.job(), lite.context)
    cold = (lite.folder / "archive").rename(lite.folder / "cold")
    assert (await verify(lite.job(into="cold"), lite.context)).ok
    (cold / "2021-02.db").unlink()
    assert "missing" in (await verify(lite.job(into="cold"), lite.context)).problems[0]
