"""What the delete job takes, what it must leave, and the standard jobs."""

import pytest

from tests.clock import ManualClock
from tests.greetings import desk
from tests.housekeeping.traffic import (
    ARCHIVE,
    TARGETS,
    assert_counts_in_step,
    fill,
    leap,
    listed,
    run,
    without_standard_jobs,
)
from tests.smtp import SmtpServer
from tidewheel import Conflict, Invalid
from tidewheel.actors.store import retention


async def test_only_done_and_cancelled_messages_past_their_retention_are_deleted(rig):
    async with rig.on_clock(ManualClock(), TARGETS):
        client = rig.client
        await without_standard_jobs(rig)
        await rig.result("act")
        await client.cancel((await client.send("act", delay="1h")).id)
        await client.dismiss((await rig.result("act", {"fail": "no"})).id)
        edited = await client.edit((await client.send("act", delay="1m")).id, payload={})
        stays = [
            edited.id,
            (await rig.result("act", {"fail": "no"})).id,
            (await rig.result("slow")).id,
            (await client.send("act", delay="9d")).id,
        ]
        await leap(rig, "23h")
        assert (await run(rig, "standard-delete")).processed == 0
        await leap(rig, "2d")

        dry = await rig.cli("job", "run", "standard-delete", "--dry-run")
        assert ("would delete 3 messages" in dry.out, len(await listed(rig))) == (True, 7)
        assert (await run(rig, "standard-delete")).processed == 3

        assert await listed(rig) == stays
        assert (await client.show_job("standard-delete")).processed_total == 3
        await assert_counts_in_step(rig)


async def test_what_even_a_disabled_archive_job_would_take_is_kept(rig):
    rules = 'enabled = false\nrules = [[{ field = "key", contains = "gold" }]]'
    async with rig.on_clock(ManualClock(), TARGETS + ARCHIVE + rules):
        gold = await rig.result("act", key="gold-1")
        await rig.result("act", key="tin-1")
        await rig.result("act")  # no key: SQL's null must not protect it
        await rig.client.cancel((await rig.client.send("act", key="gold-2", delay="1h")).id)
        await leap(rig, "2d")
        assert await listed(rig) == [gold.id]


async def test_an_archive_job_added_during_a_run_protects_what_is_left(rig, monkeypatch):
    async with rig.on_clock(ManualClock(), TARGETS) as daemon:
        await fill(rig, 5000)
        write, windows = daemon.store.write, []

        async def add_after(removal):
            windows.append(await removal)
            await rig.client.add_job("keep", type="archive-messages")
            return windows[-1]

        def writing(operation, *arguments):
            future = write(operation, *arguments)
            return add_after(future) if operation is retention.remove else future

        monkeypatch.setattr(daemon.store, "write", writing)
        ran = await run(rig, "standard-delete")
        assert 0 < ran.processed == windows[0] < 5000


async def test_a_target_that_has_left_the_config_has_the_default_retention(rig):
    clock = ManualClock()
    async with rig.on_clock(clock, TARGETS):
        ident = (await rig.result("act")).id
    async with rig.on_clock(clock, ""):
        await leap(rig, "6d")
        assert await listed(rig) == [ident]
        await leap(rig, "1d")
        assert await listed(rig) == []


async def test_large_and_keyed_messages_go_in_smaller_transactions(rig):
    async def largest_window(count, **options):
        await fill(rig, count, **options)
        everything = retention.ended_by(0)
        windows, _ = await rig.daemon.store.read(retention.find_windows, everything, 0, 1 << 40)
        assert (await run(rig, "standard-delete")).processed == count
        return max(window.count for window in windows)

    async with rig.on_clock(ManualClock(), TARGETS):
        assert await largest_window(3000) == 1500
        assert await largest_window(3000, key="i") < 500
        assert await largest_window(12, size=1_000_000) <= 2


async def test_old_runs_are_pruned_but_not_the_latest_the_open_or_the_totals(rig):
    jobs = '[jobs.tick]\ntargets = ["act"]\n[jobs.stuck]\ntargets = ["slow"]\n'
    async with rig.on_clock(ManualClock(), TARGETS + jobs):
        client = rig.client
        await without_standard_jobs(rig)
        await client.pause("slow")
        await client.add_job("gone", targets=["act"])
        await run(rig, "gone")
        await client.remove_job("gone")
        stuck = await client.run_job("stuck")
        ticks = [(await run(rig, "tick")).id for _ in range(105)]

        await leap(rig, "29d")
        assert " 0 old runs" in (await run(rig, "standard-delete")).summary
        await leap(rig, "2d")
        assert " 6 old runs" in (await run(rig, "standard-delete", dry_run=True)).summary
        assert " 6 old runs" in (await run(rig, "standard-delete")).summary

        assert [ran.id for ran in (await client.job_log("tick", limit=200)).runs] == ticks[:4:-1]
        tick = await client.show_job("tick")
        assert (tick.runs, tick.processed_total) == (105, 105)
        await client.resume("slow")
        assert (await client.wait_run(stuck.id)).status == "green"


async def test_greeting_records_go_once_they_prevent_no_repeat(rig, tmp_path, monkeypatch):
    monkeypatch.setattr("tidewheel.actors.housekeeping.delete._RECORDS_A_TRANSACTION", 2)
    clock = ManualClock("2029-12-30T00:00:00Z")
    async with SmtpServer(tmp_path) as server, rig.on_clock(clock, desk.config(server, ["12-31"])):
        await without_standard_jobs(rig)
        for name in "abcde":
            await desk.add(rig, name, desk.SYDNEY)
        await rig.advance("735d")

        assert "6 greeting records" in (await run(rig, "standard-delete")).summary

        kept = [await desk.totals(rig, year=year) for year in (2029, 2030, 2031)]
        assert kept == [{}, {"sent": 5}, {"sent": 5}]
        await rig.advance("2d")
        assert len(server.received) == 15


async def test_the_standard_jobs_run_daily_and_can_only_be_switched(rig):
    clock = ManualClock()
    async with rig.on_clock(clock, TARGETS):
        client = rig.client
        await rig.advance("2d")
        jobs = (await client.jobs()).jobs
        assert [(job.name, job.source, job.enabled, job.runs, job.status) for job in jobs] == [
            ("standard-archive-edited", "standard", False, 0, "grey"),
            ("standard-delete", "standard", True, 2, "green"),
            ("standard-recover", "standard", True, 2, "green"),
        ]
        with pytest.raises(Conflict, match="only be disabled"):
            await client.remove_job("standard-delete")
        with pytest.raises(Conflict, match="only be disabled"):
            await client.edit_job("standard-archive-edited", rules=[])
        rig.write(TARGETS + '[jobs.standard-delete]\ntype = "delete-messages"')
        with pytest.raises(Invalid, match="standard job"):
            await client.reload()
        await client.disable_job("standard-delete")
    async with rig.on_clock(clock, TARGETS):
        assert not (await rig.client.show_job("standard-delete")).enabled


async def test_edited_messages_are_archived_once_they_are_done_or_cancelled(rig):
    async with rig.on_clock(ManualClock(), TARGETS):
        client = rig.client
        ids = [(await client.send("slow", 1, delay=delay)).id for delay in ("1m", "1m", "9d", "1m")]
        for ident in ids[:3]:
            await client.edit(ident, payload={"result": 2})
        await client.cancel(ids[1])
        await client.cancel(ids[3])
        await client.enable_job("standard-archive-edited")

        await rig.advance("1d")

        assert (await listed(rig, archived=True), await listed(rig)) == (ids[:2], ids[2:])
        (edit,) = [entry for entry in (await client.show(ids[0])).audit if entry.event == "edited"]
        assert (edit.before, bool(edit.by)) == ({"payload": 1}, True)
        await assert_counts_in_step(rig)
