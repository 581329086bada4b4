"""What a run moves, where it puts it, and what it leaves."""

import json
import os
import time

import msgspec
import pytest

from tests.archival.databases import HISTORY
from tidewheel.actors.archival.settings import Child
from tidewheel.actors.archival.tables import archive, plan, restore, verify
from tidewheel.actors.settings import Rate
from tidewheel.calendar.zones import load_zone
from tidewheel.times import DAY, HOUR, MILLISECOND


async def dated(db, column, values):
    """A table whose rows 1, 2, … have these SQL values as dates. Returns a job's settings."""
    rows = ", ".join(f"({at + 1}, {value})" for at, value in enumerate(values))
    await db.run(f"""
        CREATE TABLE work (id bigint PRIMARY KEY, resolved_at {column});
        INSERT INTO work VALUES {rows}""")
    return {"children": (), "where": None}


@pytest.mark.parametrize("link", ["", "REFERENCES {} ON DELETE CASCADE", "REFERENCES {}"])
async def test_each_family_moves_whole_into_its_parents_period(db, link):
    await db.fill(300, link=link)
    await db.run("UPDATE work SET status = 'Open' WHERE id = 3")
    before, progress = await db.everything(), []

    report = await archive(db.job(workers=3, batch_rows=200), db.context, progress.append)

    assert (report.status, report.processed) == ("green", 299 * 5)
    assert await db.everything() == before
    assert await db.ids() == [3, 301]
    assert await db.ids("notes") == [30, 31, 3010, 3011]
    assert await db.periods() == {"2021-01": 99, "2021-02": 100, "2021-03": 100}
    assert await db.periods("notes") == {"2021-01": 198, "2021-02": 200, "2021-03": 200}
    assert len(progress) > 3
    assert (progress[-1].done, progress[-1].total) == (299 * 5, 299 * 5)
    assert [step["step"] for step in json.loads(json.dumps(report.steps))] == [
        "wave",
        *["child"] * 3,
    ]
    audit = await verify(db.job(), db.context)
    assert (audit.ok, audit.rows, audit.unsettled) == (True, 299 * 5, 0)
    again = await archive(db.job(), db.context)
    assert (again.status, again.processed) == ("green", 0)


@pytest.mark.parametrize(
    ("partition", "periods"),
    [("year", {"2021": 3}), ("day", {"2021-01-15": 1, "2021-02-15": 1, "2021-03-15": 1})],
)
async def test_periods_may_be_days_or_years(db, partition, periods):
    await db.fill(3)
    await archive(db.job(partition=partition, before=None, older_than=500 * DAY), db.context)
    assert await db.periods() == periods


async def test_plan_counts_each_table_and_period_and_writes_nothing(db):
    await db.fill(6)
    before, files = await db.everything(), sorted(db.folder.iterdir())

    planned = await plan(db.job(workers=8, partition="year", rate=Rate.parse("1/s")), db.context)

    assert (planned.families, planned.rows, planned.cutoff) == (6, 30, "2024-06-01T00:00:00Z")
    assert list(map(msgspec.structs.astuple, planned.periods)) == [
        ("2021", "work", 6),
        ("2021", "history", 12),
        ("2021", "notes", 12),
    ]
    assert (await verify(db.job(), db.context)).ok
    assert not await db.has_archive()
    assert (await db.everything(), sorted(db.folder.iterdir())) == (before, files)


async def test_binary_keys_that_share_a_prefix_are_two_rows(db):
    binary = "x'{}'" if db.kind == "sqlite" else "'\\x{}'"
    keys = [binary.format("4100"), binary.format("41")]
    await db.run(f"""
        CREATE TABLE work (id {{binary}} PRIMARY KEY, resolved_at {{date}});
        CREATE TABLE history (work_id {{binary}});
        CREATE INDEX link ON history (work_id);
        INSERT INTO work VALUES ({keys[0]}, '2021-01-01'), ({keys[1]}, '2021-02-01');
        INSERT INTO history SELECT id FROM work""")
    job = db.job(children=(HISTORY,), where=None, batch_rows=1)

    assert (await archive(job, db.context)).processed == 4
    assert await db.archived("history", "work_id") == [(b"A",), (b"A\0",)]
    assert (await restore(job, db.context, "x'41'")).period == "2021-02"
    assert await db.live("history", "work_id") == [(b"A",)]


async def test_composite_keys_and_awkward_names_move(db):
    await db.run("""
        CREATE TABLE "Or""der; --" ("a b" text NOT NULL, "select" int NOT NULL, "$1" {date},
            code int UNIQUE, PRIMARY KEY ("a b", "select"));
        CREATE TABLE "p" ("t" int, "it's" text, PRIMARY KEY ("it's", "t"));
        CREATE TABLE "t" (code int REFERENCES "Or""der; --" (code));
        CREATE INDEX link ON "t" (code);
        INSERT INTO "Or""der; --" VALUES
            ('o''x', 1, '2021-01-01', 7), ('o''x', 2, '2026-01-01', 8), ('z', 1, '2021-01-01', 9);
        INSERT INTO "p" SELECT "select", "a b" FROM "Or""der; --";
        INSERT INTO "t" VALUES (7), (7), (8)""")
    children = (Child(table="p", column=("it's", "t")), Child(table="t", column="code"))
    job = db.job(table='Or"der; --', date_column="$1", children=children, where=None, batch_rows=1)

    report = await archive(job, db.context)

    assert (report.status, report.processed) == ("green", 6)
    assert (await db.live("p", "*"), await db.live("t", "*")) == ([(2, "o'x")], [(8,)])
    assert (await restore(job, db.context, "o'x,1")).rows == {'Or"der; --': 1, "p": 1, "t": 2}
    assert (await archive(job, db.context)).processed == 0
    assert (await verify(job, db.context)).ok


async def test_a_column_added_between_two_batches_widens_the_archive(db, after_a_batch):
    await db.fill(6)
    after_a_batch(lambda: db.run("ALTER TABLE history ADD extra text DEFAULT 'kept'"))

    report = await archive(db.job(batch_rows=1), db.context)

    assert (report.status, report.processed) == ("green", 30)
    assert await db.archived("history", "id, extra") == [
        (work * 10 + at, None if work == 1 else "kept") for work in range(1, 7) for at in (0, 1)
    ]


async def test_dates_that_are_late_or_unreadable_stay(db):
    staying = ["'2024-06-01 23:00:00'", "'06/01/2030'", "''", "'0'", "'20300601'"]
    odd = ["'2021-02-30'", "'now'", "'12:00'", "'2021-01-01 junk'", "'2024-06-01T00:00Z'", "NULL"]
    settings = await dated(db, "text", [*staying, *odd])

    report = await archive(db.job(**settings), db.context)

    assert (report.status, report.processed, len(await db.ids())) == ("yellow", 0, 11)
    assert "8 families stayed: the date cannot be read" in report.summary


async def test_text_dates_are_compared_as_instants(db):
    dates = {
        "2024-06-01T01:00:00+02:00": "2024-05",
        "2021-03-01 00:30:00+0100": "2021-02",
        "2021-04-30 23:30:00-01": "2021-05",
        "2021-07-31T23:59:59.9999Z": "2021-07",
        "2020-02-29": "2020-02",
    }
    settings = await dated(db, "text", [*map(repr, dates), "'2024-05-31 23:30:00-01:00'"])
    await archive(db.job(**settings), db.context)
    assert await db.periods() == dict.fromkeys(dates.values(), 1)
    assert await db.ids() == [6]


@pytest.mark.parametrize("column", ["text", "timestamp"])
async def test_dates_without_an_offset_are_in_the_date_timezone(db, column):
    dates = ["'2021-02-01 00:59:00'", "'2021-04-01 01:59:00'", "'2021-12-01 01:00:00'"]
    settings = await dated(db, column, [*dates, "'2024-06-01 01:59:59'", "'2024-06-01 02:00:00'"])
    await archive(db.job(**settings, date_timezone=load_zone("Europe/Berlin")), db.context)
    assert await db.periods() == {"2021-01": 1, "2021-03": 1, "2021-12": 1, "2024-05": 1}


@pytest.mark.parametrize(
    ("date_format", "march"),
    [("unix", 1614556800), ("unix-ms", 1614556800000), ("julian", 2459274.5)],
)
async def test_numbers_are_dates_of_the_stated_kind_but_zero_never_is(db, date_format, march):
    settings = await dated(db, "numeric", [march, march - 1, 0, 10**17])
    report = await archive(db.job(**settings, date_format=date_format), db.context)
    assert await db.periods() == {"2021-02": 1, "2021-03": 1}
    assert (report.status, await db.ids()) == ("yellow", [3, 4])


async def test_partition_bounds_do_not_depend_on_the_hosts_time_zone(db):
    settings = await dated(db, "{date}", ["'2021-03-31 23:30:00Z'"])
    await archive(db.job(**settings), db.context)
    await db.run("INSERT INTO work VALUES (2, '2021-03-31 23:45:00Z'), (3, '2021-04-01 00:00:00Z')")
    if db.kind == "postgres":
        ((name,),) = await db.query("SELECT current_database()")
        await db.run(f"ALTER DATABASE {name} SET timezone = 'Europe/Berlin'")
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(os.environ, "TZ", "Europe/Berlin")
            time.tzset()
            await archive(db.job(**settings, timezone=load_zone("Europe/Berlin")), db.context)
    finally:
        time.tzset()
    assert await db.periods() == {"2021-03": 2, "2021-04": 1}


async def test_a_rate_and_a_time_limit_cut_a_run_short_and_the_next_resumes(db):
    await db.fill(30)
    before = await db.everything()

    slow = db.job(rate=Rate(1, HOUR), max_run_time=1500 * MILLISECOND)
    report = await archive(slow, db.context)

    assert (report.status, report.processed) == ("yellow", 5)
    assert "29 families left for the next run: max_run_time is up" in report.summary
    assert (await archive(db.job(), db.context)).processed == 29 * 5
    assert await db.everything() == before


async def test_verify_finds_missing_rows_and_late_children(db):
    await db.fill(6)
    await archive(db.job(), db.context)
    await db.tamper("2021-02", "DELETE FROM {archive}.history WHERE id = 10")
    await db.run("INSERT INTO history VALUES (25, 2, 'late'); INSERT INTO notes VALUES (35, 30)")

    audit = await verify(db.job(), db.context)

    assert (audit.ok, audit.strays, len(audit.problems)) == (False, 2, 2)
    assert "'history' in 2021-02" in audit.problems[0]
    assert "recorded with 4 rows, but the archive has 3" in audit.problems[0]


async def test_a_child_added_after_its_parent_left_turns_the_run_yellow(db, after_a_batch):
    await db.fill(3)
    after_a_batch(lambda: db.run("INSERT INTO history VALUES (15, 1, 'late')"))
    report = await archive(db.job(), db.context)
    assert report.status == "yellow"
    assert "1 live row has a parent that is archived" in report.summary


async def test_a_wave_that_fails_its_check_stops_the_run(db, after_a_batch):
    await db.fill(3)
    after_a_batch(lambda: db.tamper("2021-02", "DELETE FROM {archive}.notes WHERE id = 10"))
    report = await archive(db.job(), db.context)
    assert report.status == "red"
    assert "recorded with 2 rows, but the archive has 1" in report.summary
