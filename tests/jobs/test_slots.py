"""A slot fires once, whatever the clock and the daemon do."""

from collections import Counter
from datetime import UTC, datetime

import pytest

from tests.clock import ManualClock
from tidewheel.calendar.zones import load_zone
from tidewheel.times import DAY, HOUR, SECOND

TARGETS = """
[targets.note]
python = "handlers:note"
[targets.held]
python = "handlers:held_async"
"""


def job(settings, target="note"):
    return f'{TARGETS}\n[jobs.tick]\ntargets = ["{target}"]\n{settings}'


async def log(rig, name="tick"):
    return (await rig.client.job_log(name, limit=1000)).runs[::-1]


async def fired(rig, form="%H:%M:%S"):
    return [f"{run.slot:{form}}" for run in await log(rig) if run.status != "skipped"]


async def jump(rig, micros):
    rig.clock.step(micros)
    await rig.settle()


async def test_an_interval_keeps_to_its_start_without_drift_and_stops_at_its_end(rig):
    settings = 'every = "250ms"\nstart = "2030-01-01T00:00:01.1Z"\nend = 2030-01-01T00:00:02Z'
    async with rig.on_clock(ManualClock(), job(settings)):
        await rig.advance("1m")
        assert await fired(rig, "%S.%f") == ["01.100000", "01.350000", "01.600000", "01.850000"]
        assert (await rig.client.show_job("tick")).next_run is None


async def test_a_year_in_several_zones_fires_each_day_once_at_its_local_time(rig):
    zones = ["Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "Asia/Kathmandu"]
    async with rig.on_clock(ManualClock(), TARGETS):
        await rig.client.disable_job("standard-delete")
        await rig.client.disable_job("standard-recover")
        for n, zone in enumerate(zones):
            await rig.client.add_job(f"z{n}", cron="15 2 * * *", timezone=zone, targets=["note"])
        await rig.advance("365d")
        for n, zone in enumerate(zones):
            local = [run.started.astimezone(load_zone(zone)) for run in await log(rig, f"z{n}")]
            assert len({moment.date() for moment in local}) == len(local) == 365
            assert Counter(f"{m:%H:%M}" for m in local)["02:15"] == (365 if n == 3 else 364)


@pytest.mark.parametrize("asleep", [10 * SECOND, 9 * HOUR])
async def test_a_stall_across_a_slot_gives_one_run_labelled_with_it(rig, asleep):
    async with rig.on_clock(ManualClock("2030-01-01T02:59:55Z"), job('cron = "0 3 * * *"')):
        await jump(rig, asleep)
        assert await fired(rig) == ["03:00:00"]


@pytest.mark.parametrize(
    ("settings", "missed", "runs"),
    [
        ("", 359, 1),
        ('missed = "skip"', 360, 0),
        ('missed = "all"', 260, 100),
        ('max_lateness = "10s"', 360, 0),
        ('missed = "all"\nmax_lateness = "5m"', 355, 5),
    ],
)
@pytest.mark.parametrize("trigger", ['cron = "* * * * *"', 'every = "1m"'])
async def test_six_hours_down_are_one_row_that_counts_the_slots(
    rig, trigger, settings, missed, runs
):
    clock = ManualClock()
    async with rig.on_clock(clock, job(f"{trigger}\n{settings}")):
        pass
    clock.advance(6 * HOUR + 30 * SECOND)
    async with rig.on_clock(clock):
        await rig.settle()
        skipped, *rest = await log(rig)
        assert (skipped.status, skipped.skipped) == ("skipped", missed)
        assert f"missed {missed} slots" in skipped.summary
        assert [run.status for run in rest] == ["green"] * runs
        assert (await fired(rig))[-1:] == ["06:00:00"][:runs]


async def test_restarts_never_move_a_jittered_run(rig):
    clock, announced = ManualClock(), set()
    rig.write(job('cron = "@hourly"\njitter = "20m"'))
    for _ in range(30):
        async with rig.on_clock(clock):
            announced.add((await rig.client.show_job("tick")).next_run)
            await rig.advance("5m")
            runs = await log(rig)
    assert [f"{run.slot:%H:%M}" for run in runs] == ["01:00", "02:00"]
    assert [run.started for run in runs] == sorted(announced)[:2]
    assert len(announced) == 3
    assert all(0 < (run.started - run.slot).total_seconds() < 1200 for run in runs)


@pytest.mark.parametrize("trigger", ['every = "1s"', 'cron = "* * * * *"'])
async def test_ten_years_ahead_is_one_run(rig, trigger):
    async with rig.on_clock(ManualClock(), job(trigger)):
        await jump(rig, 3652 * DAY)
        assert [run.status for run in await log(rig)] == ["skipped", "green"]


async def test_after_a_year_ahead_and_back_it_resumes_within_a_period(rig, capsys):
    async with rig.on_clock(ManualClock(), job('every = "10s"')):
        await rig.advance("15s")
        await jump(rig, 365 * DAY)
        await jump(rig, -365 * DAY)
        await rig.advance("5s")
        assert await fired(rig, "%Y %S") == ["2030 10", "2031 10", "2030 20"]
    assert capsys.readouterr().out.count("clock.stepped") == 2


async def test_steps_back_around_a_slot_give_one_run_that_is_not_early(rig):
    async with rig.on_clock(ManualClock("2030-01-01T02:59:58Z"), job('cron = "0 3 * * *"')):
        await jump(rig, -8 * SECOND)
        await rig.advance("9s")
        assert await fired(rig) == []
        await rig.advance("2s")
        await jump(rig, -8 * SECOND)
        assert (await rig.client.show_job("tick")).next_run == datetime(2030, 1, 2, 3, tzinfo=UTC)
        await rig.advance("1m")
        assert await fired(rig) == ["03:00:00"]


async def test_editing_or_enabling_a_job_is_not_a_missed_run(rig):
    clock = ManualClock("2030-01-01T08:00:00Z")
    async with rig.on_clock(clock, job('cron = "0 18 * * *"')):
        await rig.advance("4h")
        rig.write(job('cron = "0 9 * * *"'))
        await rig.client.reload()
        await rig.advance("22h")
        assert await fired(rig, "%d %H") == ["02 09"]
        await rig.client.disable_job("tick")
    clock.advance(3 * DAY)
    async with rig.on_clock(clock):
        assert not (await rig.client.show_job("tick")).enabled
        await rig.client.enable_job("tick")
        await rig.advance("1h")
        assert len(await log(rig)) == 1


async def test_the_third_dropped_slot_turns_the_job_red_and_tells_once(rig):
    async with rig.on_clock(ManualClock(), job('every = "1m"\non_failure = "note"', "held")):
        await rig.advance("3m", calls=False)
        assert (await rig.client.show_job("tick")).status == "grey"
        await rig.advance("5m", calls=False)
        assert (await rig.client.show_job("tick")).status == "red"
        (notice,) = (await rig.client.messages(target="note")).messages
        assert "3 slots in a row" in notice.payload["error"]
        assert [run.summary for run in (await log(rig))[1:]] == ["run 1 had not ended"] * 7
        (await rig.calls.get()).order()
        await rig.settle()
        assert (await rig.client.show_job("tick")).status == "green"


@pytest.mark.parametrize(
    ("overlap", "meanwhile", "finally_"),
    [
        ("queue", ["running", "queued"], ["green", "green"]),
        ("allow", ["running", "running"], ["green", "green"]),
        ("replace", None, ["cancelled", "green"]),
    ],
)
async def test_overlap_policies(rig, overlap, meanwhile, finally_):
    async with rig.on_clock(ManualClock(), job(f'every = "1m"\noverlap = "{overlap}"', "held")):
        await rig.advance("1m", calls=False)
        first = await rig.calls.get()
        await rig.advance("1m", calls=False)
        if meanwhile:
            assert [run.status for run in await log(rig)] == meanwhile
            first.order()
        (await rig.calls.get()).order()
        await rig.settle()
        assert [run.status for run in await log(rig)] == finally_


async def test_catching_up_queues_only_the_slots_that_were_missed(rig):
    async with rig.on_clock(ManualClock(), job('every = "10s"\nmissed = "all"')):
        await rig.client.pause("note")
        rig.clock.advance(35 * SECOND)
        await rig.advance("30s")
        statuses = [run.status for run in await log(rig)]
        assert statuses == ["running", "queued", "queued", "skipped", "skipped", "skipped"]
        assert (await rig.client.show_job("tick")).status == "red"


async def test_max_lateness_bounds_a_calls_first_start_but_not_its_retries(rig):
    settings = 'every = "1m"\nmax_lateness = "2s"\npayload = { retry = "5s" }'
    act = '[targets.act]\npython = "handlers:act"\nattempts = 2\n'
    async with rig.on_clock(ManualClock(), act + job(settings, "act")):
        await rig.client.pause("act")
        await rig.advance("70s")
        await rig.client.resume("act")
        await rig.advance("60s")
        calls = (await rig.client.messages(job="tick")).messages
        assert [(m.failure, m.attempts) for m in calls] == [("expired", 0), ("exhausted", 2)]


@pytest.mark.parametrize("paused", [False, True])
async def test_a_run_whose_next_target_has_left_the_config_ends_and_frees_its_job(rig, paused):
    leaving = '[targets.leaving]\npython = "handlers:note"\n'
    await rig.serve(leaving + job("", 'held", "leaving'))
    run = await rig.client.run_job("tick")
    call = await rig.calls.get()
    rig.write(job(""))
    if paused:
        await rig.client.pause("leaving")
        call.order()
        await rig.ended(call.id)
    await rig.client.reload()
    if not paused:
        call.order()
    run = await rig.client.wait_run(run.id)
    assert (run.status, "left the config" in run.error) == ("red", True)
    assert 'outcome="failed",target="leaving"} 1' in (await rig.client.call("metrics"))["text"]
    assert (await rig.client.run_job("tick", wait=True)).status == "green"


async def test_missed_slots_are_caught_up_while_later_runs_overlap(rig):
    clock = ManualClock()
    async with rig.on_clock(clock, job('every = "1m"\nmissed = "all"\noverlap = "allow"', "held")):
        clock.step(150 * SECOND)
        first = await rig.calls.get()
        await rig.advance("40s", calls=False)
        await rig.calls.get()
        assert [run.status for run in await log(rig)] == ["running", "queued", "running"]
        first.order()
        await rig.ended(first.id)
        assert [run.status for run in await log(rig)] == ["green", "running", "running"]
