"""Archiving messages, and finding them again."""

import asyncio
import stat
import threading

import msgspec
import pytest

from tests.clock import ManualClock
from tests.housekeeping.traffic import (
    ARCHIVE,
    TARGETS,
    archive_files,
    archived_rows,
    assert_counts_in_step,
    fill,
    leap,
    listed,
    query,
    run,
    without_standard_jobs,
)
from tidewheel import Conflict, NotFound, TooLate
from tidewheel.actors.store import archive_files as files
from tidewheel.actors.store import archiving
from tidewheel.times import DAY

CONFIG = TARGETS + ARCHIVE


@pytest.fixture
def after(monkeypatch):
    """Act at an exact point: when a step on the archive's thread has ended for the first time."""

    def arrange(step, action):
        loop, original, first = asyncio.get_running_loop(), getattr(files, step), threading.Lock()

        def interrupted(*arguments):
            result = original(*arguments)
            if first.acquire(blocking=False):
                asyncio.run_coroutine_threadsafe(action(), loop).result()
            return result

        monkeypatch.setattr(files, step, interrupted)

    return arrange


async def test_a_message_is_archived_whole_once_it_has_succeeded_and_is_old_enough(rig):
    async with rig.on_clock(ManualClock(), CONFIG):
        client = rig.client
        await without_standard_jobs(rig)
        failed = await rig.result("act", {"raise": "no"}, key="k", headers={"region": "eu"})
        await client.edit(failed.id, payload={"result": [2**63 - 1, "ünï"]})
        await client.restart(failed.id)
        done = await rig.ended(failed)
        stays = [
            (await rig.result("act", {"fail": "no"})).id,
            (await rig.result("slow")).id,
            (await client.cancel((await client.send("act", delay="1h")).id)).id,
            (await client.send("act", delay="9d")).id,
        ]
        await leap(rig, "23h")
        assert (await run(rig, "keep")).processed == 0
        await leap(rig, "1h")
        columns = ", ".join(c[1] for c in query(rig.database, "PRAGMA table_info(messages)"))
        row = query(rig.database, f"SELECT {columns} FROM messages WHERE id = {done.id}")

        assert (await run(rig, "keep", dry_run=True)).summary == "would archive 1 message"
        assert not archive_files(rig)
        assert (await run(rig, "keep")).processed == 1

        assert (await listed(rig), await listed(rig, archived=True)) == (stays, [done.id])
        assert archived_rows(rig, columns) == row
        expected = msgspec.structs.replace(done, archived=True)
        assert len(expected.audit) == 5
        assert await client.show(done.id) == await client.show(target="act", key="k") == expected
        waited = await client.wait([stays[0], done.id])
        assert [message.archived for message in waited.messages] == [False, True]
        assert "archived  yes" in (await rig.cli("message", "show", done.id)).out
        with pytest.raises(TooLate, match="is done and archived"):
            await client.cancel(done.id)
        assert (await client.send("act", key="k")).created
        await assert_counts_in_step(rig)
        for unknown in client.show(999), client.wait([stays[3], 999]), client.wait([999]):
            with pytest.raises(NotFound, match="no message 999"):
                await unknown

    (path,) = archive_files(rig)
    assert (path.name, query(path, "PRAGMA user_version")) == ("2030-01.db", [(1,)])
    assert [stat.S_IMODE(p.stat().st_mode) for p in (path, path.parent)] == [0o600, 0o700]


async def test_the_archive_is_searched_and_paged_across_months(rig, monkeypatch):
    monkeypatch.setattr("tidewheel.actors.store.archive_views._ROWS_A_READ", 100)
    async with rig.on_clock(ManualClock(), CONFIG):
        await fill(rig, 4000, ended=f"i % 3 * 62 * {DAY}", key="'k-' || i")
        await run(rig, "keep")

        assert [path.stem for path in archive_files(rig)] == ["1970-01", "1970-03", "1970-05"]
        for newest_first in False, True:
            ids, page = [], None
            while page is None or page.next:
                page = await rig.client.messages(
                    archived=True, limit=700, after=page and page.next, newest_first=newest_first
                )
                ids += [message.id for message in page.messages]
            assert ids == sorted(range(1, 4001), reverse=newest_first)
        found = await rig.json("message", "list", "--archived", "--where", "key~k-399")
        assert [message["id"] for message in found["messages"]] == [399, *range(3990, 4000)]
        assert await listed(rig, archived=True, key="k-77", target="act") == [77]
        assert await listed(rig, archived=True, state="failed") == []


@pytest.mark.parametrize("step", ["copy", "verify"])
async def test_a_message_that_changes_between_the_phases_is_archived_as_changed(rig, after, step):
    async def take_over_the_key():
        assert await listed(rig, archived=True) == []  # a copy is not shown while it is live
        await rig.client.send("act", key="k-2", replace=True, delay="1h")

    async with rig.on_clock(ManualClock(), CONFIG):
        await fill(rig, 3, key="'k-' || i")
        after(step, take_over_the_key)

        assert (await run(rig, "keep")).processed == 3

        assert archived_rows(rig, "id, key") == [(1, "k-1"), (2, None), (3, "k-3")]
        assert "key taken over" in [entry.event for entry in (await rig.client.show(2)).audit]
        await assert_counts_in_step(rig)


async def test_a_copy_that_does_not_read_back_the_same_is_made_again(rig, after):
    async def damage():
        query(archive_files(rig)[0], "UPDATE messages SET payload = x'30' WHERE id = 2")

    async with rig.on_clock(ManualClock(), CONFIG):
        await fill(rig, 3, size=1)
        after("copy", damage)
        await run(rig, "keep")
        assert archived_rows(rig, "payload") == [(b'"1"',), (b'"2"',), (b'"3"',)]


async def test_a_run_is_red_if_the_archive_loses_what_it_was_given(rig, after):
    async def lose():
        query(archive_files(rig)[0], "DELETE FROM messages WHERE id = 2")

    async with rig.on_clock(ManualClock(), CONFIG):
        await fill(rig, 3)
        after("verify", lose)
        ran = await rig.client.run_job("keep", wait=True)
        assert (ran.status, "holds only 2" in ran.error) == ("red", True)


async def test_a_cancelled_run_leaves_no_spare_copies(rig, after):
    async with rig.on_clock(ManualClock(), CONFIG):
        await fill(rig, 50)

        async def cancel():
            await rig.client.cancel_job("keep")
            await rig.settle(calls=False)

        after("verify", cancel)
        assert (await rig.client.run_job("keep", wait=True)).status == "cancelled"
        assert (archived_rows(rig), len(await listed(rig))) == ([], 50)
        assert (await run(rig, "keep")).processed == 50


async def test_a_delete_that_arrives_after_its_batch_was_closed_removes_nothing(rig):
    async with rig.on_clock(ManualClock(), CONFIG) as daemon:
        write = daemon.store.write
        await fill(rig, 2)
        await write(archiving.begin, [archiving.Batch(7, "1970-01", 0, 2)])
        assert await write(archiving.release, archiving.Receipt(7, "[1]", "{}")) == 1
        await write(archiving.close, 7)  # From here on, its copies may be dropped.
        assert await write(archiving.release, archiving.Receipt(7, "[2]", "{}")) == 0
        assert await listed(rig) == [2]


async def test_two_archive_jobs_and_a_delete_job_at_once_move_each_message_once(rig):
    async with rig.on_clock(ManualClock(), CONFIG + ARCHIVE.replace("keep", "too")):
        await fill(rig, 20_000)
        runs = await asyncio.gather(*(run(rig, job) for job in ("keep", "too", "standard-delete")))
        assert sorted(ran.processed for ran in runs) == [0, 0, 20_000]
        assert archived_rows(rig) == [(ident,) for ident in range(1, 20_001)]
        await assert_counts_in_step(rig)


@pytest.mark.parametrize(
    ("spoil", "mend"),
    [
        (lambda path: query(path, "PRAGMA user_version = 2"), "upgrade Tidewheel"),
        (lambda path: query(path, "PRAGMA application_id = 7"), "move it elsewhere"),
        (lambda path: path.write_text("not a database" * 99), "move it elsewhere"),
    ],
)
async def test_a_file_that_cannot_be_understood_is_left_alone_and_nothing_is_deleted(
    rig, spoil, mend
):
    async with rig.on_clock(ManualClock(), CONFIG):
        await fill(rig, 1)
        await run(rig, "keep")
        (path,) = archive_files(rig)
        spoil(path)
        before = path.read_bytes()
        await fill(rig, 5)

        ran = await rig.client.run_job("keep", wait=True)

        assert (ran.status, path.name in ran.error, mend in ran.error) == ("red", True, True)
        assert (len(await listed(rig)), path.read_bytes()) == (5, before)
        with pytest.raises(Conflict, match=mend):
            await rig.client.show(1)
        path.rename(rig.folder / "aside.db")
        assert (await run(rig, "keep")).processed == 5


async def test_an_id_used_again_after_a_restored_backup_overwrites_nothing(rig):
    async with rig.on_clock(ManualClock(), CONFIG) as daemon:
        await without_standard_jobs(rig)
        await fill(rig, 1)
        await run(rig, "keep")
        older = "DELETE FROM messages", "UPDATE identity SET spent = 0"
        await daemon.store.write(lambda tx: [tx.db.execute(sql) for sql in older])
        await fill(rig, 1)
        await daemon.store.write(lambda tx: tx.db.execute("UPDATE messages SET sent = 9").rowcount)
        await run(rig, "keep")
        assert archived_rows(rig, "id, sent") == [(1, 1), (1, 9)]


async def test_a_column_that_a_later_release_adds_widens_the_file(rig):
    async with rig.on_clock(ManualClock(), CONFIG) as daemon:
        await fill(rig, 1)
        await run(rig, "keep")
        wider = "ALTER TABLE messages ADD tier INTEGER DEFAULT 3"
        await daemon.store.write(lambda tx: tx.db.execute(wider).rowcount)
        await fill(rig, 1)
        await run(rig, "keep")
        assert archived_rows(rig, "id, tier") == [(1, None), (3, 3)]
