"""Taking a backup, and starting a daemon on one."""

import asyncio
import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.clock import ManualClock
from tests.operations.configs import TARGETS
from tidewheel import Conflict, Invalid, NotFound, StorageError
from tidewheel.times import HOUR


async def restore(rig, name="copy.db"):
    return await rig.cli("restore", name, "--config", rig.config)


async def test_a_backup_under_load_is_one_private_consistent_file(rig):
    await rig.serve(TARGETS)
    before = (await rig.client.send_many([{"target": "act", "delay": "1h"}] * 10_000)).ids
    taking = asyncio.create_task(rig.cli("backup", "copy.db"))
    while not taking.done():
        await rig.result("act")
    assert taking.result().status == 0, taking.result().err
    (copy,) = rig.folder.glob("*copy.db*")
    assert copy.stat().st_mode & 0o777 == 0o600
    with closing(sqlite3.connect(copy)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        counted = dict(db.execute("SELECT state, count(*) FROM messages GROUP BY 1"))
        assert counted == dict(db.execute("SELECT state, sum(n) FROM counts WHERE n GROUP BY 1"))
    assert counted["scheduled"] >= len(before)
    assert (await rig.client.status()).healthy
    assert not list(rig.database.parent.glob("copy*"))


async def test_a_backup_overwrites_nothing_unasked_and_never_the_database(rig):
    await rig.serve("")
    kept = rig.folder / "kept"
    kept.write_text("mine")
    assert (await rig.cli("backup", kept)).status == 1
    with pytest.raises(Invalid):
        await rig.client.call("backup", file=str(kept))
    with pytest.raises(NotFound):
        await rig.client.call("backup.read", offset=0)
    assert kept.read_text() == "mine"
    assert "in use" in (await rig.cli("backup", "--force", rig.database)).err
    assert "cannot be written" in (await rig.cli("backup", "absent/copy.db")).err
    await rig.json("backup", "--force", kept)
    assert kept.read_bytes().startswith(b"SQLite")


async def test_a_backup_does_not_fill_the_daemons_disk(rig, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 20))
    async with rig.on_clock(ManualClock(), ""):
        with pytest.raises(StorageError, match="1 MiB is free"):
            await rig.client.call("backup")


async def test_a_restored_daemon_is_held_until_it_is_resumed(rig):
    clock = ManualClock()
    async with rig.on_clock(clock, TARGETS):
        stale, wanted = [(await rig.client.send("act", delay="30m")).id for _ in range(2)]
        await rig.json("backup", "copy.db")
        with pytest.raises(Conflict, match="not held"):
            await rig.client.call("resume")
    clock.advance(2 * HOUR)
    assert (await restore(rig)).status == 0
    for _ in range(2):  # A restart does not lift the hold.
        async with rig.on_clock(clock):
            await rig.advance("1m")
            assert (await rig.client.show(wanted)).state == "scheduled"
            assert (await rig.client.show_job("hourly")).runs == 0
    async with rig.on_clock(clock):
        status = await rig.cli("status")
        assert status.status == 1
        for words in ("backup from 2030-01-01T00:00:00Z", "2 messages for act", "the job hourly"):
            assert words in status.out
        await rig.client.cancel(stale)
        assert (await rig.json("resume"))["healthy"]
        await rig.settle()
        assert (await rig.client.show(wanted)).state == "done"
        assert (await rig.client.show_job("hourly")).runs == 1


async def test_no_id_is_issued_twice_however_often_a_backup_is_restored(rig):
    daemon = await rig.serve(TARGETS)
    await rig.json("backup", "copy.db")  # It has issued none yet.
    messages, runs = [], []
    for turn in range(3):
        messages += (await rig.client.send_many([{"target": "act"}] * 3)).ids
        runs.append((await rig.client.run_job("hourly")).id)
        if turn == 0:
            await daemon.kill()  # This leaves a write-ahead log, which must not be played.
            await restore(rig)
        elif turn == 1:
            await daemon.stop()
            shutil.copy(rig.folder / "copy.db", rig.database)
        else:
            break
        daemon = await rig.serve()
        assert sum((await rig.client.status()).messages.values()) == 0
    assert messages == sorted(set(messages))
    assert runs == sorted(set(runs))
    assert messages[-1] < 2**53
    assert len(list(rig.database.parent.glob("replaced-*/tidewheel.db-wal"))) == 1


async def test_restore_refuses_a_running_daemon_and_a_damaged_file(rig):
    daemon = await rig.serve(TARGETS)
    await rig.json("backup", "copy.db")
    assert "stop it first" in (await restore(rig)).err
    await daemon.stop()
    before, whole = rig.database.read_bytes(), (rig.folder / "copy.db").read_bytes()
    for content in (b"", b"not a database" * 100, whole[: len(whole) // 2]):
        (rig.folder / "bad.db").write_bytes(content)
        refused = await restore(rig, "bad.db")
        assert (refused.status, "nothing was changed" in refused.err) == (2, True)
    assert rig.database.read_bytes() == before


async def test_a_restore_keeps_the_unsubscriptions_made_since_the_backup(rig):
    daemon = await rig.serve("")
    await rig.client.add_recipient("all", "a@example.com", timezone="UTC")
    await rig.json("backup", "copy.db")
    await rig.client.unsubscribe("a@example.com")
    await daemon.kill()
    assert (await restore(rig)).status == 0
    await rig.serve()
    assert not (await rig.client.recipients("all")).recipients[0].subscribed
