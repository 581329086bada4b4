"""An operator's slips that would lose work are refused, or do no harm."""

import asyncio
import os
import pty
import signal
from contextlib import suppress

import msgspec
import pytest

from tests.clock import ManualClock
from tidewheel import Conflict, ConnectionLost, Invalid, NotFound, StorageError

ACT = '[targets.transfers]\npython = "handlers:act"\n'
GREETING = """
[mail]
maildir = "outbox"
[jobs.hello]
type = "greeting"
list = "customers"
occasions = ["2200-01-01"]
from = "desk@example.com"
subject = "Hello"
text = "Hello"
"""
KEEP = '[jobs.keep]\ntype = "archive-messages"\nrules = [[{field = "target", equals = "%s"}]]'


async def test_a_database_that_is_moved_away_takes_nothing_until_it_is_back(rig):
    daemon = await rig.serve(ACT)
    await rig.client.send("transfers", delay="1h")
    aside = rig.database.rename(rig.folder / "aside.db")
    with pytest.raises(StorageError, match="moved or deleted"):
        await rig.client.send("transfers")
    assert not (await rig.client.status()).healthy
    aside.rename(rig.database)
    await daemon.event("storage.recovered")
    assert (await rig.result("transfers")).id == 2


@pytest.mark.parametrize(
    ("daemon", "toml", "words"),
    [
        ("", ACT + KEEP % "transfres", "did you mean 'transfers'"),
        ("", ACT + "retention = 30", 'like "30d"'),
        ("", '[jobs.tidy]\ncommand = "./tidy.sh --all"', "'./tidy.sh' is not found"),
        ("", '[mail]\nmaildir = "$HOME/outbox"', "variable is not replaced"),
        ('socket_group = "no-such-group"', "", "no such group"),
    ],
)
async def test_check_refuses_what_would_not_do_as_meant(rig, daemon, toml, words):
    rig.write(toml, daemon)
    checked = await rig.cli("check", "--config", rig.config)
    assert (checked.status, words in checked.err) == (2, True), checked.err


async def test_an_archive_rule_may_name_a_target_that_has_left(rig):
    rig.write(ACT + KEEP % "invoices")
    assert (await rig.cli("check", "--config", rig.config)).status == 0


async def test_cancelling_everything_spares_greetings_and_refuses_a_misspelt_target(rig):
    daemon = await rig.serve(ACT + GREETING)
    assert "unknown list 'customers'" in (await rig.client.status()).warnings[0]
    await rig.client.add_recipient("customers", "a@example.com", timezone="UTC")
    await rig.client.run_job("hello", wait=True)
    assert (await rig.client.show_job("hello")).status == "grey"
    await rig.client.send("transfers", delay="1h")
    with pytest.raises(NotFound, match="did you mean 'transfers'"):
        await rig.client.call("message.cancel_many", target="tranfers")
    assert await rig.client.call("message.cancel_many", all=True) == {"changed": 1}
    assert (await daemon.event("message.cancelled", target="transfers"))["by"]
    assert await rig.client.call("message.cancel_many", job="hello") == {"changed": 1}


async def test_what_a_handler_prints_reaches_a_terminal_as_text(rig):
    (rig.folder / "loud.py").write_text("def say(message):\n    print(message.payload)\n")
    rig.write('[targets.say]\npython = "loud:say"')
    screen, terminal = pty.openpty()
    daemon = await rig.serve(wrapper=["sh", "-c", f'exec "$@" 2>{os.ttyname(terminal)}', "sh"])
    await rig.result("say", "\x1b[31mred")
    assert b"\\x1b[31mred" in await asyncio.to_thread(os.read, screen, 1000)
    await daemon.stop()
    os.close(screen)
    os.close(terminal)


async def test_a_bulk_cancel_says_for_how_many_it_was_too_late(rig):
    daemon = await rig.serve(ACT)
    await rig.client.send("transfers", {"retry": "1h"})
    await rig.client.send("transfers", delay="1h")
    await daemon.event("message.retrying")
    done = await rig.cli("message", "cancel", "--all")
    assert (done.status, "Cancelled 1 message\nToo late for 1 " in done.out) == (1, True)
    assert await rig.json("message", "cancel", "--all", "--interrupt") == {"changed": 1}
    with pytest.raises(NotFound, match="unknown job"):
        await rig.client.call("message.cancel_many", job="absent")


@pytest.mark.parametrize("stored", [False, True])
async def test_a_file_with_a_conflicting_key_far_down_sends_nothing(rig, stored):
    await rig.serve(ACT)
    keys = [*range(2400), "taken" if stored else 0]
    await rig.client.send("transfers", key="taken", delay="1h")
    lines = "".join(f'{{"key": "{key}", "payload": {n}}}\n' for n, key in enumerate(keys))
    done = await rig.cli("send", "transfers", "--from=-", "--in=1h", stdin=lines.encode())
    assert (done.status, "line 2401" in done.err) == (1, True)
    assert (await rig.client.status()).messages["scheduled"] == 1


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"delay": float("inf")}, "infinity"),
        ({"payload": {"amount": [float("nan")]}}, "NaN"),
        ({"priority": 10}, "10: .* <= 9"),
    ],
)
async def test_a_number_that_cannot_be_meant_is_refused(rig, given, words):
    await rig.serve(ACT)
    with pytest.raises(Invalid, match=words):
        await rig.client.send("transfers", **given)


async def test_any_payload_that_is_accepted_can_be_read_back(rig):
    await rig.serve(ACT)
    for depth in 500, *range(600, 1000, 5):
        with suppress(Invalid, ConnectionLost):
            payload = msgspec.Raw(b"[" * depth + b"]" * depth)
            await rig.client.send("transfers", payload, delay="1h")
    stored = (await rig.client.status()).messages["scheduled"]
    assert len((await rig.client.messages(limit=100)).messages) == stored > 0


async def test_a_reload_that_trips_over_the_file_system_keeps_the_old_config(rig):
    daemon = await rig.serve(ACT)
    rig.write(f'[targets.tidy]\ncommand = "true"\ncwd = "{"x" * 300}"')
    daemon.process.send_signal(signal.SIGHUP)
    assert "targets.tidy" in (await daemon.event("config.refused"))["error"]
    assert (await rig.result("transfers")).state == "done"


@pytest.mark.parametrize("key", ["payload", "every"])
async def test_a_job_that_is_nested_too_deeply_is_refused(rig, key):
    await rig.serve(ACT)
    deep = msgspec.Raw("[" * 900 + "]" * 900)
    with pytest.raises(Invalid, match="nested too deeply"):
        await rig.client.add_job("deep", targets=["transfers"], **{key: deep})


@pytest.mark.parametrize(
    "calls",
    ['python = "handlers:held"', 'python = "handlers:held_async"', 'command = "kill -9 $$"'],
)
async def test_a_call_whose_process_dies_is_not_repeated_without_rerun(rig, calls):
    await rig.serve(f'[targets.pay]\n{calls}\nrerun = false\nbackoff = "0s"')
    sent = await rig.client.send("pay")
    if calls.startswith("python"):
        os.kill((await rig.calls.get()).pid, signal.SIGKILL)
    ended = await rig.ended(sent)
    assert (ended.failure, ended.attempts) == ("interrupted", 1)


async def test_a_secret_that_the_config_no_longer_names_stays_hidden(rig):
    shown = '[targets.env]\npython = "handlers:environment"\n'
    hook = '[targets.hook]\nurl_env = "HOOK"'
    await rig.serve(shown + hook, env={"HOOK": "http://127.0.0.1/token", "PLAIN": "1"})
    rig.write(shown)
    await rig.client.reload()
    assert (await rig.result("env")).result.keys() & {"HOOK", "PLAIN"} == {"PLAIN"}


async def test_a_long_pause_does_not_make_a_target_look_stuck(rig):
    async with rig.on_clock(ManualClock(), ACT) as daemon:
        await rig.client.pause("transfers")
        await rig.client.send("transfers")
        await rig.advance("1h")
        problems = []
        daemon.store.on_commit.append(lambda _: problems.extend(daemon.queue.problems()))
        await rig.client.resume("transfers")
        await rig.settle()
        assert ((await rig.client.show(1)).state, problems) == ("done", [])


async def test_status_warns_of_a_greeting_that_cannot_go_out(rig):
    (rig.folder / "outbox").touch()
    async with rig.on_clock(ManualClock("2199-12-31T23:00:00Z"), GREETING):
        await rig.client.add_recipient("customers", "a@example.com", timezone="UTC")
        await rig.advance("61m")
        (warning,) = (await rig.client.status()).warnings
        assert "'hello' is waiting: the mail server failed: cannot write" in warning


async def test_a_rehearsal_passes_over_those_who_have_no_birthday(rig):
    await rig.serve(GREETING.replace("2200-01-01", "field:birthday"))
    for email, fields in ("a@example.com", {"birthday": "1990-05-01"}), ("b@example.com", {}):
        await rig.client.add_recipient("customers", email, timezone="UTC", fields=fields)
    both = [rig.client.call("greeting.rehearse", name="hello") for _ in range(2)]
    assert [(r["written"], r["failed"]) for r in await asyncio.gather(*both)] == [(1, 0)] * 2
    assert len(list(rig.folder.glob("state/rehearsal/hello/new/*"))) == 1


async def test_a_call_cut_off_by_a_crash_is_not_repeated_if_its_target_has_left(rig):
    daemon = await rig.serve('[targets.pay]\npython = "handlers:held"\nrerun = false')
    sent = await rig.client.send("pay")
    await rig.calls.get()
    await daemon.kill()
    await rig.client.close()
    await rig.serve("")
    assert (await rig.ended(sent)).failure == "interrupted"


async def test_bringing_a_retry_forward_does_not_expire_it(rig):
    async with rig.on_clock(ManualClock(), ACT + 'backoff = "1h"'):
        sent = await rig.client.send("transfers", {"raise": "no"}, expires="30m")
        await rig.settle()
        await rig.client.reschedule(sent.id, at="now")
        await rig.settle()
        assert (await rig.client.show(sent.id)).attempts == 2


async def test_the_daemons_own_work_is_not_restarted_outside_a_run(rig):
    settings = 'source = "no.db"\ninto = "old"\ntable = "t"\ndate_column = "d"\nolder_than = "1d"'
    await rig.serve(f'[jobs.old]\ntype = "archive-tables"\n{settings}')
    (call,) = (await rig.client.run_job("old", wait=True)).calls
    with pytest.raises(Conflict, match="job run old"):
        await rig.client.restart(call.id)
