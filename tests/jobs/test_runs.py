"""What a run does with its targets, and managing jobs."""

import getpass
import signal

import pytest

from tests.clock import ManualClock
from tests.rig import gone
from tidewheel import Conflict, Invalid, NotFound

TARGETS = """
[targets.count]
command = "echo '{\\"processed\\": 7}'"
[targets.relay]
command = "cat $TIDEWHEEL_PREVIOUS_FILE"
[targets.echo]
python = "handlers:echo"
[targets.bad]
command = "echo 'no \\u001b[31mspace' >&2; exit 3"
attempts = 2
backoff = "0s"
[targets.held]
python = "handlers:held"
concurrency = 1
[targets.note]
python = "handlers:note"
"""


async def run(rig, **settings):
    await rig.client.add_job("job", **settings)
    return await rig.client.run_job("job", wait=True)


async def test_each_call_of_a_sequence_reads_the_result_before_it(rig):
    async with rig.on_clock(ManualClock(), TARGETS):
        done = await run(rig, targets=["count", "relay", "echo"], payload="own")
        last = await rig.client.show(done.calls[-1].id)
        assert last.result == {"payload": "own", "previous": {"processed": 7}}
        await rig.client.edit_job("job", pipe=True)
        done = await rig.client.run_job("job", wait=True)
        assert (await rig.client.show(done.calls[-1].id)).payload == {"processed": 7}
        job = await rig.client.show_job("job")
        assert (job.runs, job.processed, job.processed_total) == (2, 15, 30)


@pytest.mark.parametrize(
    ("settings", "status", "called", "told"),
    [
        ({"targets": ["echo", "bad", "echo"]}, "red", 2, 1),
        ({"targets": ["echo", "bad", "echo"], "stop_on_error": False}, "yellow", 3, 1),
        ({"targets": ["bad", "echo"], "mode": "parallel"}, "yellow", 2, 1),
        ({"targets": ["bad", "bad"], "mode": "parallel"}, "red", 2, 1),
        ({"targets": ["bad", "echo"], "mode": "enqueue"}, "green", 2, 0),
    ],
)
async def test_modes_and_lights(rig, settings, status, called, told):
    async with rig.on_clock(ManualClock(), TARGETS):
        done = await run(rig, on_failure="note", **settings)
        await rig.settle()
        calls = (await rig.client.messages(run=done.id)).messages
        assert (done.status, len(calls), len(rig.ledger())) == (status, called, told)
        assert {call.attempts for call in calls if call.target == "bad"} == {2}


async def test_a_run_keeps_its_definition_and_carries_on_after_a_kill(rig):
    job = TARGETS + '[jobs.job]\nevery = "1h"\ntargets = {}'
    daemon = await rig.serve(job.replace("= {}", '= ["note", "held", "count"]'))
    started = await rig.client.run_job("job")
    first = await rig.calls.get()
    await daemon.kill()
    await rig.serve(job.replace("= {}", '= ["bad"]'))
    second = await rig.calls.get()
    second.order()
    done = await rig.client.wait_run(started.id)
    assert (first.id, len(rig.ledger())) == (second.id, 1)
    assert [call.target for call in done.calls] == ["note", "held", "count"]


async def test_an_inline_call_is_not_run_twice_and_its_ghost_blocks_nothing(rig):
    daemon = await rig.serve('[jobs.job]\nevery = "300ms"\npython = "handlers:held"')
    first = await rig.calls.get()
    await daemon.kill()
    await rig.serve()
    assert (await rig.calls.get()).id != first.id
    cut = await rig.client.wait_run(1)
    assert (cut.status, cut.error) == ("red", "interrupted: the daemon stopped during the call")


async def test_cancelling_a_run_stops_its_call_and_the_runs_behind_it(rig):
    await rig.serve(TARGETS)
    await rig.client.add_job("job", targets=["held", "note"], enabled=False)
    first, second = await rig.client.run_job("job"), await rig.client.run_job("job")
    assert (first.status, second.status) == ("running", "queued")
    call = await rig.calls.get()
    await rig.client.cancel_job("job")
    await gone(call.pid)
    assert [(await rig.client.wait_run(r.id)).status for r in (first, second)] == ["cancelled"] * 2
    assert (rig.ledger(), rig.calls.empty()) == ([], True)


async def test_jobs_are_managed_over_the_socket_and_last(rig):
    clock, own = ManualClock(), {"every": "5m", "targets": ["note"]}
    async with rig.on_clock(clock, TARGETS + '[jobs.filed]\ntargets = ["note"]'):
        added = await rig.client.add_job("own", **own)
        await rig.advance("1m")
        assert await rig.client.add_job("own", every=300, targets=["note"]) == added
        assert added.changed_by == getpass.getuser()
        await rig.client.run_job("own", wait=True)
        assert (await rig.client.show_job("own")).next_run == added.next_run
        for settings, words in [
            ({"cron": "0 0 31 4 *"}, "never fires"),
            ({"timezone": "Berlin"}, "did you mean 'Europe/Berlin'"),
            ({"targets": ["nite"]}, "did you mean 'note'"),
            ({"command": "id"}, "only come from the config file"),
            ({"evry": "1m"}, "did you mean 'every'"),
            ({"every": "1m", "jitter": "2m"}, "longer than"),
        ]:
            with pytest.raises(Invalid, match=words):
                await rig.client.add_job("other", **{"targets": ["note"]} | settings)
        with pytest.raises(Conflict, match="other settings"):
            await rig.client.add_job("own", **own, payload=1)
        with pytest.raises(Conflict, match="config file"):
            await rig.client.remove_job("filed")
        with pytest.raises(Invalid, match="no dry run"):
            await rig.client.run_job("own", dry_run=True)
        await rig.client.edit_job("own", cron="0 8 * * mon", timezone="Europe/Berlin")
    async with rig.on_clock(clock):
        assert f"{(await rig.client.show_job('own')).next_run:%F %R}" == "2030-01-07 07:00"
        await rig.client.remove_job("own")
        with pytest.raises(NotFound):
            await rig.client.run_job("own")


async def test_the_command_line_shows_the_board_and_exits_with_the_outcome(rig):
    await rig.serve(TARGETS)
    added = await rig.cli("job", "add", "sync", "--every=5m", "--target=count", "--target=bad")
    assert added.out.startswith("Defined sync; next run 20")
    assert (await rig.cli("job", "run", "sync", "--wait")).status == 1
    log = (await rig.cli("job", "log", "sync")).out
    assert "bad, message 2, failed: exit status 3: no \\x1b[31mspace" in log
    (row,) = [line for line in (await rig.cli("job", "list")).out.splitlines() if "sync" in line]
    assert row.split()[1:6] == ["red", "sync", "call", "every", "5m"]
    await rig.cli("job", "edit", "sync", "--target=count", "--unset=every")
    assert (await rig.json("job", "run", "sync", "--wait"))["status"] == "green"
    shown = (await rig.cli("job", "show", "sync")).out
    assert "7 in the last run, 14 in all" in shown
    assert "on demand" in shown
    targets = (await rig.json("target", "list"))["targets"]
    assert {t["name"]: t["jobs"] for t in targets if t["jobs"]} == {"count": ["sync"]}


async def test_a_reload_brings_new_code_while_old_calls_drain_within_the_limit(rig):
    code = rig.folder / "app.py"
    code.write_text("import handlers\ndef work(m):\n    handlers.held(m)\n    return 'old'")
    daemon = await rig.serve('[targets.app]\npython = "app:work"\nconcurrency = 1')
    ids = (await rig.client.send_many([{"target": "app"}] * 2)).ids
    old = await rig.calls.get()
    code.write_text(code.read_text().replace("old", "new"))
    daemon.process.send_signal(signal.SIGHUP)
    await daemon.event("config.reloaded")
    assert (await rig.client.show(ids[1])).state == "scheduled"
    old.order()
    (await rig.calls.get()).order()
    assert [message.result for message in (await rig.client.wait(ids)).messages] == ["old", "new"]
    await gone(old.pid)


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        ("[jobs.x", "not valid TOML"),
        ('[targets.x]\npython = "handlers:nothing"', "has no attribute 'nothing'"),
        ('[jobs.x]\ncron = "0 0 30 2 *"\ncommand = "true"', "never fires"),
        ('[jobs.x]\ntargets = ["nite"]', "jobs.x.targets: unknown target 'nite'"),
        ('[jobs.x]\ncommand = "true"\ntimezone = "Mars"', 'jobs.x.timezone = "Mars"'),
    ],
)
async def test_check_and_reload_refuse_a_broken_file_and_the_old_config_stays(rig, broken, words):
    await rig.serve('[targets.note]\npython = "handlers:note"')
    rig.write(broken)
    for done in (await rig.cli("reload"), await rig.cli("check", "--config", rig.config)):
        assert (done.status, words in done.err, str(rig.config) in done.err) == (2, True, True)
    assert (await rig.result("note")).state == "done"


async def test_reloads_and_kills_neither_miss_nor_double_a_slot(rig):
    settings = 'every = "50ms"\nmissed = "all"\noverlap = "allow"\ntargets = ["note"]'
    daemon = await rig.serve(f'[targets.note]\npython = "handlers:note"\n[jobs.job]\n{settings}')
    for _ in range(3):
        await rig.client.reload()
        await daemon.event("run.ended", 3)
        await daemon.kill()
        daemon = await rig.serve()
    runs = (await rig.client.job_log("job", limit=1000)).runs[::-1]
    covered = 0
    for info in runs:
        assert round((info.slot - runs[0].slot).total_seconds() * 1000) == covered * 50
        covered += info.skipped or 1
    assert covered >= 9


async def test_an_open_run_shows_the_error_of_a_call_that_will_be_retried(rig):
    job = '[jobs.sync]\ncommand = "echo no space >&2; exit 3"\nattempts = 2\nbackoff = "1h"'
    served = await rig.serve(job)
    await rig.client.run_job("sync")
    await served.event("message.retrying")
    assert (
        "message 1, scheduled: exit status 3: no space" in (await rig.cli("job", "log", "sync")).out
    )
