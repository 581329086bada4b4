"""Each message ends up in exactly one place, whatever happens to the daemon."""

import resource
import signal
import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tests.clock import ManualClock
from tests.housekeeping.traffic import (
    ARCHIVE,
    TARGETS,
    add_done,
    archive_files,
    archived_rows,
    fill,
    listed,
    query,
    run,
)
from tidewheel import ConnectionLost
from tidewheel.times import DAY

CONFIG = TARGETS + ARCHIVE
MESSAGES = 6000
FIELDS = "id, key, payload, ended"
USERS = f"SELECT {FIELDS} FROM messages WHERE target = 'act'"


async def old_messages(rig, count=MESSAGES, months=2, **options):
    async with rig.on_clock(ManualClock("2020-01-01T00:00:00Z"), CONFIG):
        for name in "standard-delete", "standard-recover":
            await rig.client.disable_job(name)
        await fill(rig, count, ended=f"i % {months} * 40 * {DAY}", **options)
    return query(rig.database, USERS)


async def run_until_killed(rig, function, nth):
    dying = [sys.executable, Path(__file__).with_name("dying.py")]
    served = await rig.serve(wrapper=[*dying, f"tidewheel.actors.store.{function}", str(nth)])
    with suppress(ConnectionLost):
        await rig.client.run_job("keep", wait=True)
    assert await served.ended() == -signal.SIGKILL


@pytest.mark.parametrize(
    ("function", "nth"),
    [
        pytest.param("archive_files:_make_room", 1, id="while making a file"),
        pytest.param("archive_files:all_of", 10, id="inside a copy"),
        pytest.param("archive_files:copy", 1, id="before verifying"),
        pytest.param("archive_files:verify", 1, id="between the phases"),
        pytest.param("archiving:release", 5, id="inside a delete"),
        pytest.param("archiving:close", 2, id="before settling"),
        pytest.param("archiving:forget", 1, id="after settling"),
    ],
)
async def test_a_run_that_is_killed_resumes_and_archives_each_message_once(rig, function, nth):
    before = await old_messages(rig, key="'k-' || i")
    await run_until_killed(rig, function, nth)
    assert set(query(rig.database, USERS)) | set(archived_rows(rig, FIELDS)) == set(before)

    await rig.serve()

    assert (await rig.client.wait_run(1)).status == "green"
    assert (query(rig.database, USERS), archived_rows(rig, FIELDS)) == ([], before)
    assert query(rig.database, "SELECT * FROM archiving") == []
    assert (await rig.client.status()).messages["done"] == 1  # the run's own


async def test_copies_that_a_crash_left_are_never_shown_and_the_next_run_drops_them(rig):
    everything = [row[0] for row in await old_messages(rig)]
    await run_until_killed(rig, "archiving:release", 2)
    copies = len(archived_rows(rig))

    await rig.serve(TARGETS)  # without the job, its run cannot resume
    live, archived = await listed(rig), await listed(rig, archived=True)
    assert 0 < len(archived) < copies
    assert sorted(live + archived) == everything

    await rig.client.add_job("edited", type="archive-messages", edited=True)
    await run(rig, "edited")
    assert (archived_rows(rig), await listed(rig)) == ([(ident,) for ident in archived], live)


async def test_a_file_that_a_crash_left_half_written_can_still_be_read(rig):
    await old_messages(rig, 24, months=1, size=1_000_000)  # A copy of these outgrows the cache.
    await run_until_killed(rig, "archive_files:all_of", 20)
    (journal,) = rig.database.parent.glob("archive/*-journal")
    assert journal.read_bytes()[:4] == bytes.fromhex("d9d505f9")  # SQLite must roll it back

    await rig.serve(TARGETS)

    for ident in range(1, 11):
        assert (await rig.client.show(ident)).payload == str(ident).zfill(1_000_000)
    assert await listed(rig, archived=True, state="failed") == []
    assert not journal.exists()


async def test_a_full_disk_stops_the_run_and_loses_nothing(rig):
    before = await old_messages(rig, 3000, size=2000)
    served = await rig.serve()
    await run(rig, "keep")
    # The archive's files are now near the limit, and the database has room below it.
    await served.stop()
    with closing(sqlite3.connect(rig.database, isolation_level=None)) as db:
        add_done(db, 200, size=2000)
        db.execute("VACUUM")
    before += query(rig.database, USERS)
    served = await rig.serve()
    limit = archive_files(rig)[0].stat().st_size + 50_000
    resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))

    ran = await rig.client.run_job("keep", wait=True)

    assert (ran.status, "1970-01.db" in ran.error, "disk" in ran.error) == ("red", True, True)
    assert (len(await listed(rig)), (await rig.client.status()).healthy) == (200, True)
    resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert (await run(rig, "keep")).processed == 200
    assert archived_rows(rig, FIELDS) == before
