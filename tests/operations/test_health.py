"""Each cause of ill health, and what becomes of an actor that crashes."""

import asyncio
import os
import signal
import socket
import sqlite3
from contextlib import closing

import pytest

from tests.clock import ManualClock
from tests.operations.configs import TARGETS
from tidewheel import StorageError
from tidewheel.times import MINUTE


async def kill_the_guardian(rig, daemon, crashes):
    """A command's parent is the guardian process, whose death crashes the guardian actor."""
    os.kill((await rig.result("parent")).result, signal.SIGKILL)
    await daemon.event("actor.crashed", actor="guardian", crashes=crashes)


async def test_an_actor_that_keeps_crashing_is_named_and_then_ends_the_process(rig):
    daemon = await rig.serve('[targets.parent]\ncommand = "echo $PPID"')
    await kill_the_guardian(rig, daemon, 1)
    assert (await rig.cli("status")).status == 0
    await kill_the_guardian(rig, daemon, 2)
    status = await rig.cli("status")
    assert status.status == 1
    assert "the guardian actor keeps restarting" in status.out
    for crashes in range(3, 7):
        await kill_the_guardian(rig, daemon, crashes)
    assert await daemon.ended() == 1
    assert "crashed 6 times" in (await rig.json("logs", "-n1", "--config", rig.config))["error"]


@pytest.mark.parametrize("name", ["store", "wheel", "queue", "scheduler", "control"])
async def test_work_goes_on_after_any_actor_crashes(rig, name):
    async with rig.on_clock(ManualClock(), TARGETS) as daemon:
        sent = await rig.client.send("act", delay="30m")
        await rig.client.close()
        await rig.settle()
        mailbox = next(a for a in daemon.supervisor.actors if a.name == name).mailbox
        crashed = asyncio.Event()

        async def crash():
            del mailbox.take
            crashed.set()
            raise RuntimeError("a bug")

        mailbox.take = crash
        mailbox.wake()
        await crashed.wait()
        await daemon.supervisor.ping()
        await rig.advance("1h")
        assert (await rig.client.show(sent.id)).state == "done"
        assert (await rig.client.show_job("hourly")).runs == 1


async def test_failing_storage_is_named_until_it_mends(rig, systemd):
    daemon = await rig.serve(TARGETS, env=systemd.env | {"WATCHDOG_USEC": "400000"})
    with closing(sqlite3.connect(rig.database, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StorageError):
            await rig.client.send("act")
        status = await rig.cli("status")
        assert status.status == 1
        assert "another process holds its lock" in status.out
        assert "tidewheel_healthy 0.0" in (await rig.client.call("metrics"))["text"]
        await systemd.hears("STATUS=unhealthy: the database cannot be used")
    await daemon.event("storage.recovered")
    assert (await rig.client.status()).healthy


async def test_due_work_that_does_not_start_is_named_but_a_paused_target_is_not(rig):
    clock = ManualClock()
    async with rig.on_clock(clock, TARGETS + '[targets.off]\ncommand = "true"') as daemon:
        await rig.client.pause("off")
        await rig.client.send("off")
        daemon.queue.lanes["act"].runner.room = lambda free: 0
        await rig.client.send("act")
        await rig.settle(calls=False)
        assert (await rig.client.status()).healthy
        clock.advance(MINUTE)
        await rig.settle(calls=False)
        problems = (await rig.client.status()).problems
        assert problems == ["target act: due messages have not started for 1m"]


async def test_a_handler_that_cannot_load_is_named(rig):
    rig.write('[targets.lost]\npython = "nowhere:call"')
    await (await rig.launch()).event("target.broken")
    status = await rig.cli("status")
    assert status.status == 1
    assert "target lost: " in status.out


async def test_a_database_that_was_deleted_is_named(rig):
    await rig.serve("")
    await rig.client.status()
    rig.database.unlink()
    assert "moved or deleted" in (await rig.client.status()).problems[-1]


async def test_status_gives_up_on_a_socket_that_never_answers(rig):
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(rig.socket))
        silent.listen()
        status = await rig.cli("status", "--timeout", "50ms")
    assert status.status == 3
    assert "no answer within 0.05s" in status.err
