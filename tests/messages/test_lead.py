"""Claims and runs are stored just ahead of their time, and nothing starts early for it."""

import pytest

from tests.clock import ManualClock
from tidewheel import TooLate
from tidewheel.times import DAY, SECOND

NOTE = '[targets.note]\npython = "handlers:note"\n'
TICK = NOTE + '[jobs.tick]\nevery = "10s"\ntargets = ["note"]'


async def about_to_start(rig):
    await rig.result("note", "the worker is up")
    sent = await rig.client.send("note", delay="1s")
    await rig.advance("999ms")
    return await rig.client.show(sent.id)


async def test_a_message_that_is_claimed_ahead_starts_at_its_time(rig):
    async with rig.on_clock(ManualClock(), NOTE):
        message = await about_to_start(rig)
        with pytest.raises(TooLate):
            await rig.client.cancel(message.id)
        await rig.advance("999us")
        assert len(rig.ledger()) == 1
        await rig.advance("1us")
        done = await rig.client.show(message.id)
        assert (done.state, done.started) == ("done", message.due)


async def test_an_interrupt_stops_it_before_it_starts(rig):
    async with rig.on_clock(ManualClock(), NOTE):
        message = await about_to_start(rig)
        await rig.client.cancel(message.id, interrupt=True)
        await rig.advance("1s")
        assert ((await rig.client.show(message.id)).state, len(rig.ledger())) == ("cancelled", 1)


async def test_a_step_back_returns_it_uncharged(rig):
    async with rig.on_clock(ManualClock(), NOTE):
        message = await about_to_start(rig)
        rig.clock.step(-8 * SECOND)
        await rig.advance("7s")
        assert ((await rig.client.show(message.id)).state, len(rig.ledger())) == ("scheduled", 1)
        await rig.advance("2s")
        assert ((await rig.ended(message)).attempts, len(rig.ledger())) == (1, 2)


@pytest.mark.parametrize("limit", ["rerun = false", 'rate = "1000/s"', "concurrency = 1"])
async def test_nothing_is_claimed_ahead_where_that_could_cost_something(rig, limit):
    async with rig.on_clock(ManualClock(), NOTE + limit):
        message = await about_to_start(rig)
        assert message.state == "scheduled"
        await rig.advance("1ms")
        assert (await rig.client.show(message.id)).state == "done"


async def test_a_run_that_a_step_back_strands_in_the_future_does_not_block_its_job(rig):
    async with rig.on_clock(ManualClock(), TICK):
        await rig.advance("9995ms")
        (stranded,) = (await rig.client.job_log("tick")).runs
        assert (stranded.started, rig.ledger()) == (stranded.slot, [])
        rig.clock.step(-365 * DAY)
        await rig.advance("25s")
        runs = (await rig.client.job_log("tick")).runs
        assert [run.status for run in runs] == ["green", "green", "green", "running"]
