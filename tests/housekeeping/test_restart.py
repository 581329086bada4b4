"""The restart and recover jobs, and the rules that choose messages."""

import pytest

from tests.clock import ManualClock
from tests.housekeeping.traffic import TARGETS, assert_counts_in_step, leap, listed, run
from tidewheel import Invalid

HELD = '[targets.held]\npython = "handlers:held_async"\n'


def condition(field, **test):
    return {"field": field, **test}


async def test_only_exhausted_messages_are_restarted_and_only_up_to_the_cap(rig):
    jobs = '[jobs.again]\ntype = "restart-messages"\nmax_restarts = 2\n'
    jobs += '[jobs.over]\ntargets = ["act"]\npayload = { raise = "no" }\n'
    async with rig.on_clock(ManualClock(), TARGETS + jobs):
        client = rig.client
        hopeless = await client.send_many([{"target": "act", "payload": {"raise": "no"}}] * 120)
        await rig.result("act", {"fail": "refused"})
        await client.run_job("over", wait=True)
        await client.pause("slow")
        await client.send("slow", expires="1m")
        await leap(rig, "2m")
        assert len(await listed(rig, state="failed")) == 123

        assert (await run(rig, "again", dry_run=True)).summary == "would restart 120 messages"
        processed = []
        for _ in range(3):
            processed.append((ran := await run(rig, "again")).processed)
            await rig.settle()

        assert (processed, "left 120 at max_restarts = 2" in ran.summary) == ([120, 120, 0], True)
        message = await client.show(hopeless.ids[-1])
        restarts = [entry.by for entry in message.audit if entry.event == "restarted"]
        assert (message.state, message.attempts, restarts) == ("failed", 3, ["job again"] * 2)
        await assert_counts_in_step(rig)


async def test_a_call_of_a_run_that_is_still_open_is_restarted_and_awaited(rig):
    jobs = '[jobs.both]\ntargets = ["act", "slow"]\nmode = "parallel"\npayload = { raise = "no" }\n'
    async with rig.on_clock(ManualClock(), TARGETS + jobs):
        client = rig.client
        await client.add_job("again", type="restart-messages")
        await client.pause("slow")
        both = await client.run_job("both")
        await rig.settle()
        for ident in await listed(rig, run=both.id):
            await client.edit(ident, payload={})

        assert (await run(rig, "again")).processed == 1

        await client.resume("slow")
        assert (await client.wait_run(both.id)).status == "green"


async def test_any_rule_may_match_if_all_its_conditions_hold_as_plain_text(rig):
    async with rig.on_clock(ManualClock(), TARGETS):
        client = rig.client
        for target, error, key, headers in [
            ("act", "timed out", None, None),
            ("slow", "timed out", None, None),
            ("act", "100% wrong", "a_c", {"region": "eu"}),
            ("act", "it's 100 wrong", "abc", {"region": "eu-west", "a.b": "x"}),
        ]:
            await rig.result(target, {"raise": error}, key=key, headers=headers)
        timed_out = [condition("target", equals="act"), condition("error", contains="timed out")]
        await client.add_job("again", type="restart-messages")

        for rules, expected in [
            ([timed_out], [1]),
            ([timed_out, [condition("headers.region", equals="eu")]], [1, 3]),
            ([[condition("headers.region", contains="eu")]], [3, 4]),
            ([[condition("headers.a.b", equals="x")]], [4]),
            ([[condition("error", contains="100%")]], [3]),
            ([[condition("error", contains="it's")]], [4]),
            ([[condition("key", contains="a_c")]], [3]),
            ([[condition("key", equals="ABC")], [condition("job", equals="none")]], []),
        ]:
            await client.edit_job("again", rules=rules)
            assert (await run(rig, "again", dry_run=True)).processed == len(expected), rules
            assert [i for rule in rules for i in await listed(rig, where=rule)] == expected

        rule = "target=act && error~timed out"
        await rig.json("job", "add", "some", "--type", "restart-messages", "--rule", rule)
        await client.pause("act")
        await run(rig, "some")
        assert await listed(rig, state="scheduled") == [1]
        assert await rig.json("message", "dismiss", "--where", "error~100%") == {"changed": 1}
        assert await listed(rig, state="cancelled") == [3]


async def test_settings_that_make_no_sense_are_refused(rig):
    async with rig.on_clock(ManualClock(), TARGETS):
        fine = condition("key", equals="k")
        for kind, settings, problem in [
            ("archive", {"rules": [[]]}, r"rules\[0\] is empty"),
            ("restart", {"rules": [[fine], []]}, r"rules\[1\] is empty"),
            ("restart", {"rules": [[condition("eror", equals="x")]]}, "did you mean 'error'"),
            ("restart", {"rules": [[condition("key")]]}, "either equals or contains"),
            ("restart", {"rules": [[fine] * 101]}, "<= 100"),
            ("restart", {"max_restarts": 0}, ">= 1"),
            ("delete", {"rules": [[fine]]}, "unknown key 'rules'"),
            ("recover", {"rules": [[fine]]}, "unknown key 'rules'"),
        ]:
            with pytest.raises(Invalid, match=problem):
                await rig.client.add_job("bad", type=f"{kind}-messages", **settings)
        await rig.client.add_job("most", type="archive-messages", rules=[[fine] * 100] * 100)
        await run(rig, "standard-delete")


async def test_recovering_each_second_beside_a_healthy_long_call_runs_it_once(rig):
    job = '[jobs.watch]\ntype = "recover-messages"\nevery = "1s"\n'
    async with rig.on_clock(ManualClock(), HELD + job):
        sent = await rig.client.send("held")
        call = await rig.calls.get()
        for _ in range(60):
            await rig.advance("1s", calls=False)
            await rig.client.wait_run((await rig.client.job_log("watch", limit=1)).runs[0].id)
        call.order()

        assert ((await rig.ended(sent)).attempts, rig.calls.empty()) == (1, True)
        watch = await rig.client.show_job("watch")
        assert (watch.runs, watch.processed_total) == (60, 0)


async def test_messages_that_the_queue_has_lost_track_of_are_recovered(rig):
    def lose(tx):
        tx.db.execute(
            "UPDATE messages SET state = 'running', claims = 1, attempts = 1 WHERE id = 1"
        )
        tx.count("act", "scheduled", "running")
        tx.db.execute("UPDATE messages SET due = 0")

    async with rig.on_clock(ManualClock(), TARGETS) as daemon:
        ids = [(await rig.client.send(target, delay="9d")).id for target in ("act", "slow")]
        await daemon.store.write(lose)

        assert (await run(rig, "standard-recover", dry_run=True)).processed == 2
        await rig.settle()
        assert await listed(rig, state="done") == []
        assert (await run(rig, "standard-recover")).summary == "recovered 2 lost messages"

        assert [message.state for message in (await rig.client.wait(ids)).messages] == ["done"] * 2
        await assert_counts_in_step(rig)


async def test_a_restart_keeps_to_an_expiry_and_leaves_what_was_replaced(rig):
    async with rig.on_clock(ManualClock(), TARGETS + '[jobs.again]\ntype = "restart-messages"'):
        expired = await rig.result("act", {"raise": "no"}, expires="1m")
        fresh = await rig.result("act", {"raise": "no"}, expires="1h")
        replaced = await rig.result("act", {"raise": "no"}, key="k")
        await rig.result("act", key="k", replace=True)
        await leap(rig, "2m")
        await run(rig, "again")
        await rig.settle()
        after = [await rig.client.show(each.id) for each in (expired, fresh, replaced)]
        assert ([each.attempts for each in after], after[1].expires) == ([1, 2, 1], fresh.expires)
