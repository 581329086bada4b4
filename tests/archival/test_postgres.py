"""The PostgreSQL protocol, with the application acting at its most awkward moments."""

import asyncio
from contextlib import asynccontextmanager

import asyncpg
import pytest

from tidewheel.actors.archival.postgres.transfer import Transfer
from tidewheel.actors.archival.tables import archive, restore, verify
from tidewheel.errors import Invalid
from tidewheel.times import MILLISECOND, SECOND

CASCADE = "REFERENCES {} ON DELETE CASCADE"
OURS = (
    "FROM pg_stat_activity "
    "WHERE application_name = 'tidewheel-archival' AND datname = current_database()"
)


@asynccontextmanager
async def open_transaction(pg, sql):
    application = await asyncpg.connect(pg.source)
    await application.execute(f"BEGIN; {sql}")
    yield application
    await application.close()


async def until(pg, condition):
    while await pg.query(f"SELECT {condition}") != [(True,)]:
        await asyncio.sleep(0.005)


async def on_delete(pg, table, statement):
    await pg.run(f"""
        CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN {statement}; RETURN old; END';
        CREATE TRIGGER hook BEFORE DELETE ON {table} FOR EACH ROW EXECUTE FUNCTION f()""")
    return {"allow_triggers": ("hook",)}


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE work SET status = 'Open' WHERE id = 2",
        "INSERT INTO history VALUES (25, 2, 'late')",
        "INSERT INTO notes VALUES (25, 20)",
        "UPDATE history SET note = 'edited' WHERE id = 20",
    ],
)
async def test_a_family_that_the_application_is_changing_stays_whole(pg, change):
    await pg.fill(3, link=CASCADE)
    async with open_transaction(pg, change) as application:
        report = await archive(pg.job(), pg.context)
        await application.execute("COMMIT")
    assert report.status == "yellow"
    assert (await pg.ids(), {20, 21} <= set(await pg.ids("notes"))) == ([2, 4], True)
    latest = await pg.everything()
    assert (await archive(pg.job(), pg.context)).status == "green"
    assert await pg.everything() == latest
    assert await pg.ids() == ([2, 4] if "Open" in change else [4])


async def test_a_locked_table_is_waited_for_only_briefly(pg):
    await pg.fill(3)
    async with open_transaction(pg, "LOCK TABLE notes IN SHARE MODE"):
        report = await archive(pg.job(), pg.context)
    assert (report.status, report.processed) == ("yellow", 0)
    assert "kept a table or the database locked" in report.summary


async def test_a_grandchild_added_after_the_parents_are_locked_moves_too(pg, monkeypatch):
    await pg.fill(3, link=CASCADE)
    original = Transfer.move

    async def move(self, child):
        await pg.run("INSERT INTO notes VALUES (25, 20)")
        await original(self, child)

    monkeypatch.setattr(Transfer, "move", move)
    assert (await archive(pg.job(), pg.context)).processed == 16
    assert (25,) in await pg.archived("notes")


async def test_a_cascade_added_between_two_batches_stops_the_run(pg, after_a_batch):
    await pg.fill(3)
    bills = f"CREATE TABLE bills (id bigint {CASCADE.format('work')}); INSERT INTO bills VALUES (2)"
    after_a_batch(lambda: pg.run(bills))
    report = await archive(pg.job(batch_rows=1), pg.context)
    assert (report.status, report.processed, await pg.ids("bills")) == ("red", 5, [2])
    assert "bills_id_fkey" in report.summary


async def test_a_trigger_that_cancels_a_childs_delete_keeps_the_family(pg):
    await pg.fill(3, link=CASCADE)
    allowed = await on_delete(pg, "notes", "IF old.id = 20 THEN RETURN NULL; END IF")
    before = await pg.everything()
    report = await archive(pg.job(**allowed), pg.context)
    assert (report.status, await pg.ids(), await pg.everything()) == ("yellow", [2, 4], before)


async def test_values_are_identical_in_the_archive_and_back(pg):
    await pg.run(f"""
        CREATE DOMAIN code AS varchar(5) NOT NULL DEFAULT 'none';
        CREATE TABLE work (
            id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, resolved_at date, raw bytea,
            f float8, n numeric, big bigint, c code, j json, a int[], t text COLLATE "POSIX",
            twice numeric GENERATED ALWAYS AS (n * 2) STORED);
        INSERT INTO work VALUES (DEFAULT, '2021-01-01', '\\xff8000', 0.12345678901234567,
            {"1234567890" * 4}.50, {2**63 - 1}, 'ab', '[1,  2]', ARRAY[1, NULL], 'é')""")
    columns = "(id, resolved_at, raw, f, n, big, c, j, a, t, twice)::text"
    before, job = await pg.live("work", columns), pg.job(children=(), where=None)
    await archive(job, pg.context)
    assert await pg.archived("work", columns) == before
    await restore(job, pg.context, "1")
    assert await pg.live("work", columns) == before


async def test_a_partitioned_source_in_another_schema_is_archived(pg):
    await pg.run("""
        CREATE SCHEMA app;
        CREATE TABLE app.work (id int PRIMARY KEY, resolved_at date) PARTITION BY HASH (id);
        CREATE TABLE app.even PARTITION OF app.work FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE app.odd PARTITION OF app.work FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        CREATE TABLE history (id int, work_id int REFERENCES app.work);
        CREATE INDEX ON history (work_id);
        INSERT INTO app.work SELECT generate_series(1, 9), '2021-01-01';
        INSERT INTO history SELECT id, id FROM app.work""")
    job = pg.job(table="app.work", children=pg.job().children[:1], where=None)
    report = await archive(job, pg.context)
    assert (report.status, report.processed) == ("green", 18)


async def test_a_wave_is_checked_through_the_links_though_the_archive_has_no_statistics(pg):
    await pg.fill(3000)
    reads = "SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE schemaname = 'archive'"
    assert (await archive(pg.job(partition="year"), pg.context)).processed == 15_000
    await until(pg, f"NOT EXISTS (SELECT {OURS}) AND ({reads}) >= 15000")
    assert (await pg.query(reads))[0][0] < 10 * 15_000


async def test_a_changed_type_is_refused_with_a_statement_that_mends_it(pg):
    await pg.fill(3)
    await archive(pg.job(where="id = 1"), pg.context)
    await pg.run("ALTER TABLE work ALTER body TYPE varchar(9)")
    with pytest.raises(Invalid, match="could alter its values") as error:
        await archive(pg.job(), pg.context)
    await pg.run(str(error.value).partition("run: ")[2])
    assert (await archive(pg.job(), pg.context)).processed == 10


async def test_dropped_connections_lose_nothing_and_the_run_carries_on(pg, monkeypatch):
    await pg.fill(30)
    before, original, drops = await pg.everything(), Transfer.move, [True, False, True, False]

    async def move(self, child):
        await original(self, child)
        if drops and drops.pop():
            await pg.query(f"SELECT pg_terminate_backend(pid, 5000) {OURS}")

    monkeypatch.setattr(Transfer, "move", move)
    report = await archive(pg.job(batch_rows=25), pg.context)
    assert (report.status, report.processed) == ("green", 150)
    assert [step["outcome"] for step in report.steps if "child" in step] == [
        "failed",
        "failed",
        "done",
    ]
    assert await pg.everything() == before
    assert (await verify(pg.job(), pg.context)).ok


async def test_an_archive_that_cannot_be_written_loses_nothing(pg):
    await pg.fill(6)
    before = await pg.everything()
    await archive(pg.job(where="id = 1"), pg.context)
    await pg.run("""
        CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
        CREATE TRIGGER no_room BEFORE INSERT ON archive.work
            FOR EACH ROW EXECUTE FUNCTION no_room()""")
    report = await archive(pg.job(), pg.context)
    assert (report.status, report.processed, await pg.everything()) == ("red", 0, before)
    assert "disk_full" in report.summary


async def test_cancelling_stops_the_query_on_the_server(pg):
    await pg.fill(3)
    allowed = await on_delete(pg, "work", "PERFORM pg_sleep(600)")
    before = await pg.everything()
    run = asyncio.create_task(archive(pg.job(**allowed, max_lock=600 * SECOND), pg.context))
    await until(pg, f"EXISTS (SELECT {OURS} AND wait_event = 'PgSleep')")

    run.cancel()

    with pytest.raises(asyncio.CancelledError):
        await run
    await until(pg, f"NOT EXISTS (SELECT {OURS})")
    assert await pg.everything() == before


@pytest.mark.parametrize(
    ("limit", "outcome"), [("max_lock", "incomplete"), ("wave_timeout", "timed out")]
)
async def test_a_query_that_outlasts_a_limit_is_stopped(pg, limit, outcome):
    await pg.fill(1)
    allowed = await on_delete(pg, "work", "PERFORM pg_sleep(600)")
    report = await archive(pg.job(**allowed, **{limit: 100 * MILLISECOND}), pg.context)
    assert (report.processed, report.steps[1]["outcome"]) == (0, outcome)
    assert report.status != "green"
    await until(pg, f"NOT EXISTS (SELECT {OURS})")
    assert await pg.ids("notes") == [10, 11, 20, 21]


async def test_the_statement_for_a_changed_type_converts_an_enum_and_cuts_no_text(pg):
    await pg.fill(3)
    await archive(pg.job(where="id = 1"), pg.context)

    async def mend(change):
        await pg.run(change)
        with pytest.raises(Invalid, match="could alter its values") as error:
            await archive(pg.job(), pg.context)
        await pg.run(str(error.value).partition("run: ")[2])

    await pg.run("CREATE TYPE st AS ENUM ('Resolved')")
    await mend("ALTER TABLE work ALTER status TYPE st USING status::st")
    with pytest.raises(asyncpg.StringDataRightTruncationError):
        await mend("ALTER TABLE work ALTER body TYPE varchar(2) USING left(body, 2)")
