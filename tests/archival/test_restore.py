"""Putting a family back."""

import asyncio

import pytest
from msgspec.structs import replace

from tests.archival.databases import HISTORY, NOTES
from tidewheel.actors.archival.tables import archive, plan, release, restore, verify
from tidewheel.errors import Conflict, Invalid, NotFound


@pytest.fixture
async def archived(db):
    await db.fill(6)
    await archive(db.job(), db.context)
    return db


async def test_a_restored_family_stays_until_it_is_released(archived):
    db, job = archived, archived.job()
    before = await db.everything()

    restored = await restore(job, db.context, "4")

    assert (restored.period, restored.rows) == ("2021-02", {"work": 1, "history": 2, "notes": 2})
    assert (await db.ids(), await db.everything()) == ([4, 7], before)
    assert (await verify(job, db.context)).ok
    report = await archive(job, db.context)
    assert (report.status, report.processed) == ("green", 0)
    assert "1 family stayed: restored" in report.summary

    await release(job, db.context, "4")

    assert (await archive(job, db.context)).processed == 5
    assert (await db.ids(), await db.everything()) == ([7], before)
    assert (await verify(job, db.context)).ok
    with pytest.raises(NotFound):
        await release(job, db.context, "4")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("INSERT INTO work VALUES (4, 'Open', NULL, 'newcomer')", "'4' is in use"),
        ("INSERT INTO notes VALUES (41, 70)", "does not accept"),
        ("ALTER TABLE history DROP note", "values in 'note'"),
    ],
)
async def test_a_family_that_cannot_go_back_whole_stays_archived(archived, change, expected):
    db = archived
    await db.run(change)
    live = await db.ids(), await db.ids("history")
    with pytest.raises(Conflict, match=expected):
        await restore(db.job(), db.context, "4")
    assert (await db.ids(), await db.ids("history")) == live
    audit = await verify(db.job(), db.context)
    assert (audit.rows, audit.unsettled, audit.problems) == (30, 0, [])


async def test_a_family_is_not_restored_without_a_table_that_left_the_job(archived):
    with pytest.raises(Conflict, match="'notes'"):
        await restore(archived.job(children=(HISTORY,)), archived.context, "4")
    assert await archived.ids() == [7]


async def test_keys_that_name_no_archived_family_are_refused(db):
    await db.fill(3)
    with pytest.raises(NotFound):
        await restore(db.job(), db.context, "99")
    await archive(db.job(), db.context)
    with pytest.raises(NotFound):
        await restore(db.job(), db.context, "99")
    with pytest.raises((NotFound, Invalid)):
        await restore(db.job(), db.context, "1 OR 1 = 1")
    with pytest.raises(Invalid, match="one value for each"):
        await restore(db.job(), db.context, ["1", "2"])


async def test_a_column_added_since_takes_its_default(archived):
    db = archived
    await db.run("ALTER TABLE work ADD tier int NOT NULL DEFAULT 3")
    await db.run("INSERT INTO work VALUES (0, 'Resolved', '2021-02-01', 'widens', 1)")
    await archive(db.job(), db.context)
    await restore(db.job(), db.context, "4")
    assert await db.query("SELECT tier FROM work WHERE id = 4") == [(3,)]


async def test_of_two_families_that_had_one_key_the_later_goes_back(archived):
    db = archived
    await db.run("""
        INSERT INTO work VALUES (4, 'Resolved', '2021-02-20', 'second');
        INSERT INTO history VALUES (45, 4, 'only')""")
    await archive(db.job(), db.context)
    assert (await restore(db.job(), db.context, "4")).rows == {"work": 1, "history": 1, "notes": 0}
    assert await db.query("SELECT body FROM work WHERE id = 4") == [("second",)]
    assert (await verify(db.job(), db.context)).rows == 30


async def test_two_runs_and_restores_at_once_leave_each_row_once(db):
    await db.fill(200)
    before = await db.everything()
    await archive(db.job(where="id <= 4"), db.context)
    job = db.job(batch_rows=60)

    results = await asyncio.gather(
        archive(job, db.context),
        archive(job, db.context),
        *(restore(job, db.context, key) for key in "1123"),
        return_exceptions=True,
    )

    assert "red" not in (results[0].status, results[1].status)
    errors = [each for each in results if isinstance(each, Exception)]
    assert all(isinstance(error, Conflict | NotFound) for error in errors)
    await archive(job, db.context)
    back = sorted(int(each.key[0]) for each in results[2:] if each not in errors)
    assert (await db.ids(), await db.everything()) == ([*back, 201], before)
    assert (await verify(job, db.context)).ok


async def test_another_key_is_refused_while_a_family_is_held_by_the_old_one(archived):
    db = archived
    await restore(db.job(), db.context, "4")
    await db.run("""
        ALTER TABLE work ADD code bigint NOT NULL DEFAULT 0; UPDATE work SET code = id + 100;
        CREATE UNIQUE INDEX work_code ON work (code)""")
    by_code = db.job(key="code", children=(replace(HISTORY, references="id"), NOTES))
    with pytest.raises(Invalid, match="release"):
        await archive(by_code, db.context)
    assert await db.ids() == [4, 7]
    await release(db.job(), db.context, "4")
    assert (await plan(by_code, db.context)).families == 1
