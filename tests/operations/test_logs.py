"""`tidewheel logs`, traces, and readers that stall."""

import asyncio
import json
import os
import re

from tests.operations.configs import TARGETS, flood
from tests.rig import ROOT
from tidewheel import AsyncClient
from tidewheel.daemon.logs.outlet import MOST_WAITING


async def printed(rig, *args, **env):
    done = await rig.cli("logs", "--json", *args, env=env)
    assert done.status == 0, done.err
    return [json.loads(line) for line in done.out.splitlines()]


def names(events):
    return [event["event"] for event in events]


async def test_events_are_filtered_alike_over_the_socket_and_after_a_crash(rig):
    daemon = await rig.serve(TARGETS)
    failed = await rig.result("act", {"raise": "a private matter"})
    run = await rig.client.run_job("hourly", wait=True)
    wanted = {
        ("--level=error",): ["message.failed"],
        (f"--message={failed.id}",): ["message.retrying", "message.failed"],
        ("--job=hourly",): ["message.done", "run.ended"],
        (f"--run={run.id}", "--target=act"): ["message.done"],
        ("--target=act", "-n2"): ["message.failed", "message.done"],
    }
    live = await asyncio.gather(*(printed(rig, *args) for args in wanted))
    assert list(map(names, live)) == list(wanted.values())
    await daemon.kill()
    assert await printed(rig, "--job=hourly", f"--config={rig.config}") == live[2]
    file = rig.database.with_name("events.log")
    assert "private matter" not in file.read_text()
    assert file.stat().st_mode & 0o777 == 0o600


async def test_the_default_folder_is_read_without_a_config(rig):
    home = {"XDG_STATE_HOME": str(rig.folder), "XDG_RUNTIME_DIR": "", "TIDEWHEEL_SOCKET": ""}
    rig.config.write_text("")
    daemon = await rig.serve(env=home)
    await rig.cli("logs", "--socket", rig.folder / "tidewheel/control.sock")  # Flushes the file.
    await daemon.kill()
    assert "daemon.ready" in names(await printed(rig, **home))


async def test_followers_go_on_across_a_restart_and_repeat_nothing(rig, spawn):
    daemon = await rig.serve(TARGETS)
    ways = [(), (f"--socket={rig.socket}",), ("--level=debug",)]
    followers = [await spawn("logs", "-f", "--json", *way) for way in ways]
    for follower in followers:
        await follower.event("daemon.ready")
    first = await rig.result("act")
    await daemon.stop()
    await rig.serve()
    second = await rig.result("act")
    for follower in followers:
        await follower.event("message.done", message=second.id)
        numbers = [event["seq"] for event in follower.events if "seq" in event]
        assert numbers == list(range(1, len(numbers) + 1))
        assert follower.logged("message.done", message=first.id)


async def test_a_trace_shows_every_step_of_one_target_and_leaves_the_log_alone(rig, spawn):
    daemon = await rig.serve(TARGETS)
    await rig.result("act")
    trace = await spawn("logs", "-f", "--json", "--level=debug", "--target=act")
    await trace.event("message.done")
    await rig.client.send("held", delay="1h")
    ids = await flood(rig, 300)
    await trace.event("message.done", 301)
    for ident in ids:
        steps = names(event for event in trace.events if event.get("message") == ident)
        assert steps == ["message.sent", "message.started", "message.done"]
    assert {event["target"] for event in trace.events} == {"act"}
    await daemon.stop()
    assert len(daemon.logged("message.done")) < 300
    assert "debug" not in {event["level"] for event in daemon.events}


async def test_ids_link_a_traced_run_to_its_messages(rig):
    await rig.serve(TARGETS)
    await rig.client.call("logs.trace", job="hourly")
    await rig.result("act")
    run = await rig.client.run_job("hourly", wait=True)
    events = (await rig.client.call("logs.next"))["events"]
    assert names(events) == [
        *("run.started", "message.sent", "message.started", "message.done", "run.ended")
    ]
    assert {event["run"] for event in events} == {run.id}
    assert {event["message"] for event in events[1:4]} == {run.calls[0].id}


async def test_a_stalled_trace_is_told_exactly_what_it_missed(rig):
    await rig.serve(TARGETS)
    async with AsyncClient(rig.socket) as stalled:
        await stalled.call("logs.trace", target="act")
        for _ in range(2):
            await flood(rig, 2500)
        *kept, notice = (await stalled.call("logs.next"))["events"]
    assert (len(kept), notice["event"]) == (MOST_WAITING, "log.dropped")
    # A busy second may have ended with a summary or two.
    assert 0 <= len(kept) + notice["count"] - 3 * 5000 < 20


async def test_a_stalled_standard_output_holds_nothing_up_and_is_told(rig, spawn, systemd):
    rig.write(TARGETS, 'log_level = "debug"')
    out, into = os.pipe()
    daemon = await spawn("serve", stdout=into, env=systemd.env)
    os.close(into)
    await systemd.hears("READY=1")
    await flood(rig, 8000)
    with open(out) as stream:

        def until_told():
            events = map(json.loads, stream)
            return next(event for event in events if event["event"] == "log.dropped")

        assert (await asyncio.to_thread(until_told))["count"] > 1000
    await rig.result("act")  # Nor does a reader that has gone away.
    daemon.terminate()
    assert await daemon.wait() == 0


async def test_every_event_is_in_the_manual():
    call = r"""(?:log\.(?:debug|info|warning|error|exception)\(|(?:tx\.log|make_event)\([^,]+,)"""
    logged = set()
    for path in [*ROOT.glob("actors/**/*.py"), *ROOT.glob("daemon/**/*.py")]:
        for words in re.findall(call + r'\s*("[^,)]+)', path.read_text()):
            logged.update(re.findall(r'"(\w+\.[\w.]+)"', words))
    page = (ROOT / "docs/logs.md").read_text()
    rows = re.findall(r"^\| (`.+?`) \| (?:debug|info|warning|error)", page, re.M)
    documented = set(re.findall(r"`(.+?)`", " ".join(rows)))
    assert len(logged) > 30
    assert logged - documented == set()
    # The rest have names that are put together, from a state or an edit.
    assert {name.partition(".")[0] for name in documented - logged} == {"message"}
