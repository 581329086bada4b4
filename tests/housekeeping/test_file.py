"""The database file gives space back, and stops growing."""

import sqlite3
from contextlib import closing

from tests.clock import ManualClock
from tests.housekeeping.traffic import (
    ARCHIVE,
    TARGETS,
    archived_rows,
    assert_counts_in_step,
    fill,
    query,
)
from tidewheel.actors.store.database import WAL_LIMIT
from tidewheel.actors.store.upkeep import wal_bytes


async def tidied(rig, reached):
    """Returns once the store's own upkeep has brought something about."""
    while not reached():
        await rig.daemon.store.mailbox.ping()


async def test_the_wal_shrinks_without_a_restart_once_an_outside_reader_lets_go(rig):
    async with rig.on_clock(ManualClock(), TARGETS):
        with closing(sqlite3.connect(rig.database, isolation_level=None)) as outsider:
            outsider.executescript("BEGIN; SELECT * FROM messages")
            for _ in range(20):
                await rig.client.send_many([{"target": "act", "payload": {"x": "y" * 99}}] * 5000)
            await rig.settle()
            status = await rig.client.status()
            assert (status.healthy, status.messages["done"]) == (True, 100_000)
            assert "holds a read transaction" in status.warnings[0]

        await tidied(rig, lambda: wal_bytes(rig.database) <= WAL_LIMIT)
        assert (await rig.client.status()).warnings == []


async def test_deleting_shrinks_the_file_and_lets_due_messages_pass(rig):
    async with rig.on_clock(ManualClock(), TARGETS) as daemon:
        await fill(rig, 200_000)
        await rig.result("slow")  # so that its worker has started
        full = rig.database.stat().st_size

        deleting = await rig.client.run_job("standard-delete")
        passed = set()
        while not (ran := await rig.client.wait_run(deleting.id, timeout=0)).ended:
            assert (await rig.result("slow")).state == "done"
            passed.add(daemon.progress.get(deleting.id))

        # Counted in windows, not in milliseconds, which a busy test machine would stretch.
        assert (ran.processed, len(passed) >= 5) == (200_000, True)
        await tidied(rig, lambda: rig.database.stat().st_size < full / 20)
        assert query(rig.database, "PRAGMA integrity_check") == [("ok",)]
        await assert_counts_in_step(rig)


async def test_a_month_of_traffic_ends_with_a_database_that_has_stopped_growing(rig):
    jobs = f"""
        {ARCHIVE}
        cron = "0 2 * * *"
        rules = [[{{ field = "headers.keep", equals = "yes" }}]]
        [jobs.tick]
        every = "4h"
        targets = ["act"]
    """
    in_use = "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
    rows, pages = [], []
    async with rig.on_clock(ManualClock(), TARGETS + jobs):
        client = rig.client
        await client.enable_job("standard-archive-edited")
        for day in range(35):  # Runs are kept for thirty, so the last days show the whole cycle.
            await client.send_many(
                {"target": "act", "key": f"{day}-{n}", "headers": {"keep": keep}, "delay": "5h"}
                for n, keep in enumerate(["yes", "no"] * 1000)
            )
            await client.edit(target="act", key=f"{day}-1", payload={})
            await client.cancel(target="act", key=f"{day}-3")
            await client.dismiss((await rig.result("act", {"fail": "no"})).id)
            await rig.advance("1d")
            rows += query(
                rig.database,
                "SELECT count(*), (SELECT count(*) FROM runs WHERE job = 'tick') FROM messages",
            )
            pages += query(rig.database, in_use)[0]

        assert len({messages for messages, _ in rows[10:]}) == 1
        assert len(set(rows[32:])) == 1
        # The daily jobs' logs are still filling their hundred rows, which comes to a few pages.
        a_day = pages[1] - pages[0]
        assert max(pages[10:]) - pages[10] < a_day / 2
        assert len(archived_rows(rig)) == 33 * 1000 + 34
        assert {job.status for job in (await client.jobs()).jobs} == {"green"}
        await assert_counts_in_step(rig)
