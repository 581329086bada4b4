"""Faults that other queues have, against the daemon as a process."""

import asyncio
import os
import random
import resource
import signal
import sqlite3
import sys
from contextlib import closing, suppress

import pytest

from tests.rig import alive, gone
from tidewheel import ConnectionLost, NoDaemon, StorageError, TooLate

CONFIG = """
[targets.note]
python = "handlers:note"
[targets.held]
python = "handlers:held_async"
attempts = 1
concurrency = 1
[targets.once]
python = "handlers:held"
rerun = false
[targets.timed]
python = "handlers:held"
timeout = "200ms"
backoff = "1h"
[targets.retried]
python = "handlers:held_async"
backoff = "0s"
"""

# The shell leaves behind a grandchild that ignores SIGTERM and announces itself.
STUBBORN = """
import signal, sys, handlers, tidewheel
signal.signal(signal.SIGTERM, signal.SIG_IGN)
handlers.held(tidewheel.Message(0, headers={}))
"""


def stubborn_target(rig, extra="", prefix=""):
    (rig.folder / "stubborn.py").write_text(STUBBORN)
    return f'[targets.tree]\ncommand = "{prefix} {sys.executable} stubborn.py & wait"\n{extra}'


async def test_every_acknowledged_message_ends_across_ten_kills(rig):
    rig.write(CONFIG)
    chance, acknowledged = random.Random(2), {}
    for turn in range(10):
        daemon = await rig.serve()

        async def send(number):
            with suppress(ConnectionLost, NoDaemon):
                sent = await rig.client.send("note", number, delay=chance.random() * 0.3)
                acknowledged[sent.id] = number

        await asyncio.gather(*(send(turn * 100 + n) for n in range(50)))
        racing = asyncio.gather(*(send(turn * 100 + n) for n in range(50, 70)))
        if turn % 2:
            await daemon.event("message.done", chance.randint(1, 40))
        await daemon.kill()
        await racing
    await rig.serve()
    ended = (await rig.client.wait(list(acknowledged))).messages
    assert len(ended) >= 500
    assert {message.state for message in ended} == {"done"}
    calls = {(ident, payload) for ident, payload, _, _ in rig.ledger()}
    assert calls >= acknowledged.items()
    assert len(calls) == len({payload for _, payload in calls})
    assert all(at >= due for _, _, due, at in rig.ledger())


async def test_a_cancel_outlasts_a_kill_right_after_its_reply(rig):
    daemon = await rig.serve(CONFIG)
    await rig.client.pause("note")
    cancelled, kept = (await rig.client.send_many([{"target": "note"}] * 2)).ids
    await rig.client.cancel(cancelled)
    await daemon.kill()
    await rig.serve()
    await rig.client.resume("note")
    await rig.ended(kept)
    assert [ident for ident, *_ in rig.ledger()] == [kept]


async def test_a_cancel_that_races_the_claim_has_one_winner(rig):
    await rig.serve(CONFIG)

    async def race(number):
        sent = await rig.client.send("note", delay=number / 20_000)
        with suppress(TooLate):
            return (await rig.client.cancel(sent.id)).id

    await rig.result("note")
    cancelled = set(await asyncio.gather(*map(race, range(400)))) - {None}
    await rig.client.wait(range(1, 402))
    assert {ident for ident, *_ in rig.ledger()} == set(range(1, 402)) - cancelled


@pytest.mark.parametrize(("payload", "state"), [(None, "cancelled"), ("finishes anyway", "done")])
async def test_an_interrupted_message_is_not_retried(rig, payload, state):
    await rig.serve(CONFIG)
    sent = await rig.client.send("retried", payload)
    await rig.calls.get()
    with pytest.raises(TooLate):
        await rig.client.cancel(sent.id)
    await rig.client.cancel(sent.id, interrupt=True)
    ended = await rig.ended(sent)
    assert (ended.state, ended.attempts) == (state, 1)


async def test_an_interrupt_outlasts_a_kill(rig):
    daemon = await rig.serve(CONFIG)
    sent = await rig.client.send("retried", "stubborn")
    await rig.calls.get()
    await rig.client.cancel(sent.id, interrupt=True)
    await daemon.kill()
    await rig.serve()
    assert (await rig.ended(sent)).state == "cancelled"
    assert rig.calls.empty()


async def test_it_is_too_late_to_cancel_a_message_that_timed_out_once(rig):
    daemon = await rig.serve(CONFIG)
    sent = await rig.client.send("timed")
    await daemon.event("message.retrying", error="timed out after 200ms")
    with pytest.raises(TooLate):
        await rig.client.cancel(sent.id)
    assert (await rig.client.cancel(sent.id, interrupt=True)).state == "cancelled"


async def test_a_key_is_one_message_while_it_runs_after_it_fails_and_after_a_restart(rig):
    daemon = await rig.serve(CONFIG)
    sent = await rig.client.send("held", 1, key="k")
    call = await rig.calls.get()
    assert (await rig.client.send("held", 1, key="k")).id == sent.id
    call.order(fail="no")
    await rig.ended(sent)
    assert (await rig.client.send("held", 1, key="k")).id == sent.id
    await daemon.stop()
    await rig.serve()
    assert (await rig.client.send("held", 1, key="k")).id == sent.id
    await rig.client.restart(target="held", key="k")
    (await rig.calls.get()).order()
    assert (await rig.ended(sent)).state == "done"


async def test_a_timeout_ends_a_grandchild_that_ignores_sigterm(rig):
    await rig.serve(stubborn_target(rig, 'timeout = "3s"\nattempts = 1'))
    sent = await rig.client.send("tree")
    grandchild = await rig.calls.get()
    assert (await rig.ended(sent)).error == "timed out after 3s"
    await gone(grandchild.pid)


@pytest.mark.parametrize("victims", ["daemon", "guardian", "both"])
@pytest.mark.parametrize("prefix", ["", "setsid"])
async def test_a_rerun_never_starts_beside_a_survivor(rig, victims, prefix):
    daemon = await rig.serve(stubborn_target(rig, "attempts = 1", prefix))
    sent = await rig.client.send("tree")
    first = await rig.calls.get()
    pid = daemon.process.pid
    with open(f"/proc/{pid}/task/{pid}/children") as children:
        guardian = int(children.read())
    if victims == "both":
        daemon.process.send_signal(signal.SIGSTOP)
    if victims != "daemon":
        os.kill(guardian, signal.SIGKILL)
    if victims != "guardian":
        await daemon.kill()
        await rig.serve()
    second = await rig.calls.get()
    assert not alive(first.pid)
    second.order()
    assert (await rig.ended(sent)).state == "done"


async def test_no_worker_outlives_a_killed_daemon_and_rerun_false_fails_its_message(rig):
    daemon = await rig.serve(CONFIG)
    sent = await rig.client.send("once")
    call = await rig.calls.get()
    await daemon.kill()
    await gone(call.pid)
    await rig.serve()
    assert (await rig.ended(sent)).failure == "interrupted"


async def test_sigterm_lets_a_call_finish_and_starts_nothing_new(rig):
    daemon = await rig.serve(CONFIG)
    first, second = (await rig.client.send_many([{"target": "held"}] * 2)).ids
    call = await rig.calls.get()
    daemon.process.terminate()
    await daemon.event("daemon.stopping")
    assert (await rig.client.status()).stopping
    call.order()
    assert await daemon.ended() == 0
    assert [event["message"] for event in daemon.logged("message.done")] == [first]
    assert rig.calls.empty()
    await rig.serve()
    assert (await rig.calls.get()).id == second


async def test_past_the_grace_a_call_is_handed_back_without_costing_its_only_attempt(rig):
    daemon = await rig.serve(CONFIG, 'shutdown_grace = "200ms"')
    sent = await rig.client.send("held", "stubborn")
    call = await rig.calls.get()
    assert await daemon.stop() == 0
    assert not alive(call.pid)
    await rig.serve()
    (await rig.calls.get()).order()
    ended = await rig.ended(sent)
    assert (ended.state, ended.attempts) == ("done", 1)


async def test_a_command_that_exits_0_when_told_to_stop_has_not_succeeded(rig):
    config = stubborn_target(rig, prefix="trap 'exit 0' TERM;")
    daemon = await rig.serve(config, 'shutdown_grace = "0s"')
    sent = await rig.client.send("tree")
    await rig.calls.get()
    await daemon.stop()
    await rig.serve()
    (await rig.calls.get()).order()
    assert "attempt cut off" in [entry.event for entry in (await rig.ended(sent)).audit]


async def test_a_second_daemon_leaves_the_first_undisturbed(rig):
    await rig.serve(CONFIG)
    same_state = await rig.cli("serve", "--config", rig.config)
    assert (same_state.status, "another daemon is already running" in same_state.err) == (1, True)
    other = rig.folder / "other.toml"
    other.write_text(rig.config.read_text().replace('"state"', '"elsewhere"'))
    assert "already answers" in (await rig.cli("serve", "--config", other)).err
    await rig.client.close()
    assert (await rig.result("note")).state == "done"


async def test_a_full_disk_refuses_sends_holds_outcomes_and_mends_unaided(rig):
    daemon = await rig.serve(CONFIG)
    first, second = (await rig.client.send_many([{"target": "held"}] * 2)).ids
    call = await rig.calls.get()
    # With no room for any file to grow, every write fails as it does on a full disk.
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    call.order(result="paid")
    await daemon.event("storage.failed")
    with pytest.raises(StorageError, match="disk"):
        await rig.client.send("note")
    status = await rig.cli("status")
    assert (status.status, "disk" in status.out) == (1, True)
    assert (await rig.client.show(second)).state == "scheduled"

    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert (await rig.calls.get()).id == second
    assert (await rig.ended(first)).result == "paid"
    assert (await rig.client.status()).healthy


async def test_a_daemon_stays_up_or_comes_up_while_another_process_holds_the_lock(rig):
    daemon = await rig.serve(CONFIG)
    await rig.client.pause("note")
    sent = await rig.client.send("note")
    with closing(sqlite3.connect(rig.database, isolation_level=None)) as intruder:
        intruder.execute("BEGIN IMMEDIATE")
        with pytest.raises(StorageError, match="holds its lock"):
            await rig.client.send("note")
        assert not (await rig.client.status()).healthy
        await daemon.kill()
        daemon = await rig.serve()
        assert not (await rig.client.status()).healthy
    await daemon.event("storage.recovered")
    await rig.client.resume("note")
    assert (await rig.ended(sent)).state == "done"
    assert (await rig.client.status()).messages["done"] == 1


async def test_status_answers_while_a_backlog_drains_and_successes_fold(rig):
    daemon = await rig.serve('[targets.act]\npython = "handlers:act"\nconcurrency = 100')
    await rig.client.pause("act")
    for _ in range(3):
        await rig.client.send_many([{"target": "act", "payload": {"pin": "s3cret"}}] * 10_000)
    await rig.client.send("act", {"fail": "s3cret"})
    await rig.client.resume("act")
    seen = set()
    while (messages := (await rig.client.status()).messages)["done"] < 30_000:
        assert sum(messages.values()) == 30_001
        seen.add(messages["done"])
    assert len(seen) > 3
    await daemon.stop()
    lines, folded = daemon.logged("message.done"), daemon.logged("messages.done")
    assert len(lines) == 100
    assert sum(event["count"] for event in folded) == 29_900
    assert daemon.logged("message.failed", error="Fail")
    assert "s3cret" not in str(daemon.events)
