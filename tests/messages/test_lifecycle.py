"""Sending, ordering, retrying and changing messages, on the test clock."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from tests.clock import ManualClock
from tidewheel import Conflict, Invalid, NotFound, TooLarge, TooLate
from tidewheel.times import HOUR

CONFIG = """
[targets.note]
python = "handlers:note"
concurrency = 1
[targets.act]
python = "handlers:act"
attempts = 3
backoff = "10s"
on_failure = "alert"
[targets.alert]
python = "handlers:note"
[targets.held]
python = "handlers:held_async"
concurrency = 2
[targets.slow]
python = "handlers:note"
rate = "2/s"
"""


def noted(rig):
    return [payload for _, payload, *_ in rig.ledger()]


def events(message):
    return [entry.event for entry in message.audit]


async def test_a_message_starts_at_its_time_and_not_a_microsecond_before(rig):
    async with rig.on_clock(ManualClock(), CONFIG):
        sent = await rig.client.send("note", 1, delay=timedelta(minutes=15))
        assert sent.due == datetime(2030, 1, 1, 0, 15, tzinfo=UTC)
        await rig.advance(899.999_999)
        assert noted(rig) == []
        await rig.advance("1us")
        assert (await rig.client.show(sent.id)).started == sent.due


async def test_due_messages_start_by_priority_and_then_by_due_time(rig):
    async with rig.on_clock(ManualClock(), CONFIG):
        await rig.client.pause("note")
        for name, priority, delay in [
            ("d", 0, 1),
            ("c", 5, 3),
            ("b", 5, 2),
            ("a", 9, 4),
            ("z", 9, 99),
        ]:
            await rig.client.send("note", name, priority=priority, delay=delay)
        await rig.advance("10s")
        assert noted(rig) == []
        await rig.client.resume("note")
        await rig.settle()
        assert noted(rig) == ["a", "b", "c", "d"]


async def test_retries_back_off_until_the_attempts_are_used_and_a_restart_renews_them(rig):
    async with rig.on_clock(ManualClock(), CONFIG):
        sent = await rig.client.send("act", {"raise": "no"})
        await rig.advance("1h")
        failed = await rig.client.show(sent.id)
        assert (failed.state, failed.failure, failed.error) == (
            "failed",
            "exhausted",
            "ValueError: no",
        )
        assert "handlers.py" in failed.output
        first, second, third = (entry.started for entry in failed.audit[1:])
        assert 10 <= (second - first).total_seconds() <= 12.5
        assert 20 <= (third - second).total_seconds() <= 25
        assert noted(rig) == [
            {"id": sent.id, "target": "act", "job": None, "error": "ValueError: no"}
        ]

        await rig.client.restart(sent.id)
        await rig.advance("1h")
        again = await rig.client.show(sent.id)
        assert again.attempts == 6
        assert events(again) == [
            "sent",
            *["attempt failed"] * 3,
            "restarted",
            *["attempt failed"] * 3,
        ]
        assert (await rig.client.dismiss(sent.id)).state == "cancelled"
        kept, counted = await rig.counted()
        assert kept == counted


async def test_a_handler_chooses_its_delay_or_refuses_for_good(rig):
    async with rig.on_clock(ManualClock(), CONFIG):
        later = await rig.client.send("act", {"retry": "1h"})
        refused = await rig.result("act", {"fail": "no such account"})
        await rig.settle()
        assert (await rig.client.show(later.id)).due == later.due + timedelta(hours=1)
        assert (refused.failure, refused.attempts) == ("refused", 1)


async def test_a_failing_notice_causes_no_notice(rig):
    config = '[targets.bad]\ncommand = "false"\nattempts = 1\non_failure = "bad"'
    async with rig.on_clock(ManualClock(), config):
        await rig.client.send("bad")
        await rig.advance("1m")
        assert (await rig.client.status()).messages["failed"] == 2


async def test_a_message_expires_on_time_even_while_its_target_is_paused(rig):
    async with rig.on_clock(ManualClock(), CONFIG):
        await rig.client.pause("act")
        sent = await rig.client.send("act", delay="2h", expires="1h")
        await rig.advance("2h59m")
        assert (await rig.client.show(sent.id)).state == "scheduled"
        await rig.advance("1m")
        assert (await rig.client.show(sent.id)).failure == "expired"
        assert len(noted(rig)) == 1


async def test_messages_that_expired_while_the_daemon_was_down_never_start(rig):
    clock = ManualClock()
    async with rig.on_clock(clock, CONFIG):
        await rig.client.send_many([{"target": "note", "delay": 1, "expires": 60}] * 500)
    clock.advance(HOUR)
    async with rig.on_clock(clock):
        await rig.settle()
        assert (await rig.client.status()).messages["failed"] == 500
        assert noted(rig) == []


async def test_a_rate_limit_spaces_starts_and_holds_up_no_other_target(rig):
    async with rig.on_clock(ManualClock(), CONFIG):
        ids = (await rig.client.send_many([{"target": "slow"}] * 5)).ids
        assert (await rig.result("act")).state == "done"
        await rig.advance("10s")
        starts = [
            message.started.timestamp() % 60 for message in (await rig.client.wait(ids)).messages
        ]
        assert starts == pytest.approx([0, 0.5, 1, 1.5, 2], abs=0.001)


async def test_no_more_run_at_once_than_the_concurrency(rig):
    async with rig.on_clock(ManualClock(), CONFIG):
        ids = (await rig.client.send_many([{"target": "held"}] * 3)).ids
        first, _ = await rig.calls.get(), await rig.calls.get()
        assert (await rig.result("act")).state == "done"
        assert (await rig.client.show(ids[2])).state == "scheduled"
        first.order()
        assert (await rig.calls.get()).id == ids[2]


async def test_a_repeated_key_returns_its_message_or_conflicts(rig):
    async with rig.on_clock(ManualClock(), CONFIG):
        send = rig.client.send
        first = await send("note", {"a": 1, "b": 2}, key="k", delay=60)
        again = await send("note", {"b": 2, "a": 1}, key="k", delay=5)
        assert (again.id, again.due, again.created) == (first.id, first.due, False)
        with pytest.raises(Conflict, match="another payload"):
            await send("note", {"a": True, "b": 2}, key="k")
        assert (await send("act", key="k")).created
        await rig.client.cancel(target="note", key="k")
        with pytest.raises(Conflict, match="was cancelled"):
            await send("note", {"a": 1, "b": 2}, key="k")


async def test_replace_changes_a_waiting_message_and_takes_the_key_of_a_started_one(rig):
    async with rig.on_clock(ManualClock(), CONFIG):
        first = await rig.client.send("note", "old", key="k", delay="1h")
        second = await rig.client.send("note", "new", key="k", delay="1m", replace=True)
        await rig.advance("2h")
        third = await rig.client.send("note", "newer", key="k", replace=True)
        await rig.settle()
        assert first.id == second.id != third.id
        assert noted(rig) == ["new", "newer"]
        assert (await rig.client.show(target="note", key="k")).id == third.id


async def test_send_many_is_all_or_nothing_and_fails_alone_in_its_commit(rig):
    async with rig.on_clock(ManualClock(), CONFIG):
        keyed = {"target": "note", "key": "k", "delay": 9}
        outcomes = await asyncio.gather(
            rig.client.send("note", delay=9),
            rig.client.send_many([{"target": "act"}, keyed, {**keyed, "payload": 2}]),
            rig.client.send_many([keyed, {"target": "note", "delay": 9}, keyed]),
            return_exceptions=True,
        )
        assert isinstance(outcomes[1], Conflict)
        assert str(outcomes[1]).startswith("messages[2]")
        assert outcomes[2].ids == [2, 3, 2]
        assert (await rig.counted()) == ({("note", "scheduled"): 3},) * 2


async def test_reschedule_and_edit_are_audited_and_refused_once_it_is_done(rig):
    async with rig.on_clock(ManualClock(), CONFIG):
        sent = await rig.client.send("note", "typo", delay="1d", headers={"a": "1"})
        await rig.client.edit(sent.id, payload="fixed", headers={"b": "2"})
        await rig.client.reschedule(sent.id, at="now")
        done = await rig.ended(sent)
        assert noted(rig) == ["fixed"]
        assert events(done) == ["sent", "edited", "rescheduled", "done"]
        assert done.audit[1].before == {"payload": "typo", "headers": {"a": "1"}}
        assert done.audit[1].by == done.audit[0].by != ""
        with pytest.raises(TooLate):
            await rig.client.edit(sent.id, payload=1)
        with pytest.raises(TooLate):
            await rig.client.cancel(sent.id, interrupt=True)
        with pytest.raises(Conflict):
            await rig.client.restart(sent.id)


async def test_listing_filters_and_pages(rig):
    async with rig.on_clock(ManualClock(), CONFIG):
        regions = ["eu", "100%", "e_", "eu", "eu"]
        await rig.client.send_many(
            {"target": "note", "delay": 9, "headers": {"re.gion": region}} for region in regions
        )

        async def ids(**filters):
            page = await rig.client.messages(**filters)
            return [message.id for message in page.messages], page.next

        eu = [{"field": "headers.re.gion", "equals": "eu"}]
        assert await ids(where=eu, limit=2) == ([1, 4], 4)
        assert await ids(where=eu, limit=2, after=4) == ([5], None)
        assert await ids(where=[{"field": "headers.re.gion", "contains": "%"}]) == ([2], None)
        assert await ids(where=[{"field": "headers.re.gion", "contains": "_"}]) == ([3], None)
        assert await ids(newest_first=True, limit=1, target="note", state="scheduled") == ([5], 5)
        assert await rig.client.call("message.cancel_many", where=eu) == {"changed": 3}
        assert await ids(state="cancelled") == ([1, 4, 5], None)
        with pytest.raises(Invalid, match="did you mean 'error'"):
            await ids(where=[{"field": "eror", "equals": "x"}])
        with pytest.raises(Invalid, match="give a filter"):
            await rig.client.call("message.cancel_many")


async def test_wait_gives_each_result_or_the_state_when_time_is_up(rig):
    async with rig.on_clock(ManualClock(), CONFIG):
        payloads = [{"result": [1, "é"]}, {"fail": "no"}]
        ids = (await rig.client.send_many({"target": "act", "payload": p} for p in payloads)).ids
        bad, good = (await rig.client.wait(ids[::-1])).messages
        assert (good.result, bad.error) == ([1, "é"], "Fail: no")
        later = await rig.client.send("act", delay="1h")
        assert (await rig.client.wait(later.id, timeout=0)).messages[0].state == "scheduled"
        with pytest.raises(NotFound):
            await rig.client.wait([later.id, 999])


async def test_pauses_last_and_a_target_that_left_the_config_keeps_its_messages(rig):
    clock = ManualClock()
    async with rig.on_clock(clock, CONFIG):
        await rig.client.pause("note")
        paused = await rig.client.send("note")
        orphan = await rig.client.send("act", delay=1)
    async with rig.on_clock(clock, '[targets.note]\npython = "handlers:note"'):
        await rig.advance("1m")
        status = await rig.client.status()
        assert (status.unconfigured, status.messages["scheduled"]) == ({"act": 1}, 2)
    async with rig.on_clock(clock, CONFIG):
        assert (await rig.ended(orphan)).state == "done"
        assert (await rig.client.show(paused.id)).state == "scheduled"


async def test_bad_sends_are_refused_with_the_cause_and_store_nothing(rig):
    async with rig.on_clock(ManualClock(), CONFIG):
        for message, error, words in [
            ({"target": "nite"}, NotFound, "did you mean 'note'"),
            ({"dealy": 1}, Invalid, "did you mean 'delay'"),
            ({"delay": -1}, Invalid, "between 0 and"),
            ({"delay": "15"}, Invalid, "not a duration"),
            ({"delay": "1mm"}, Invalid, "not a duration"),
            ({"delay": 1e300}, Invalid, "between 0 and"),
            ({"at": "2030-02-30T00:00:00Z"}, Invalid, "day is out of range|must be in range"),
            ({"at": datetime(2031, 1, 1)}, Invalid, "no offset"),
            ({"at": "9999-12-31T23:59:59-10:00"}, Invalid, "between the years"),
            ({"at": "now", "delay": 1}, Invalid, "not both"),
            ({"priority": 10}, Invalid, "<= 9"),
            ({"replace": True}, Invalid, "needs a key"),
            ({"expires": "2020-01-01T00:00:00Z"}, Invalid, "leaves no time"),
            ({"headers": {"a": 1}}, Invalid, "expected `str`"),
            ({"payload": object()}, Invalid, "cannot be written as JSON"),
            ({"payload": "x" * 2**20}, TooLarge, "1 MiB"),
            ({"payload": "x" * 2**24}, TooLarge, "16 MiB"),
        ]:
            with pytest.raises(error, match=words):
                await rig.client.call("message.send", **{"target": "note"} | message)
        with pytest.raises(TooLarge, match="10,000"):
            await rig.client.send_many([{"target": "note"}] * 10_001)
        assert not any((await rig.client.status()).messages.values())
        assert (await rig.result("act", {"pad": "x" * (2**20 - 10)})).state == "done"
