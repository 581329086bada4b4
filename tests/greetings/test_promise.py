"""One mail each, within the person's own day, and nobody skipped in silence."""

import asyncio
from datetime import UTC, datetime, time, timedelta
from email.utils import parsedate_to_datetime

import pytest

from tests.clock import ManualClock
from tests.greetings.desk import HONOLULU, SYDNEY, add, add_many, config, greeted, totals
from tests.smtp import HANG_UP, SmtpServer
from tidewheel import Conflict
from tidewheel.actors.store import greeting_records
from tidewheel.calendar.zones import load_zone, zone_names
from tidewheel.times import DAY, HOUR, parse_instant

# In 2017 Honolulu's equinox began at 10:00 UTC on the 22nd, and Sydney's at 14:00.
BEFORE = "2017-09-20T00:00:00Z"


def sent_at(mail):
    return parsedate_to_datetime(mail.message["Date"])


async def test_an_equinox_greets_every_zone_once_at_its_own_midnight(rig, server):
    # The bare abbreviations among them, such as EST, are refused as ambiguous.
    zones = sorted(name for name in zone_names().values() if "/" in name)
    equinox = datetime(2017, 9, 22, 20, 2, tzinfo=UTC)
    async with rig.on_clock(ManualClock(BEFORE), config(server)):
        await asyncio.gather(*(add(rig, f"z{n}", zone) for n, zone in enumerate(zones)))
        await rig.advance("6d")
        job = await rig.client.show_job("hello")
    assert sorted(greeted(server)) == sorted(f"z{n}" for n in range(len(zones)))
    for local, mail in zip(greeted(server), server.received, strict=True):
        zone = load_zone(zones[int(local[1:])])
        assert sent_at(mail) == datetime.combine(equinox.astimezone(zone).date(), time(), zone)
    assert (job.status, job.runs, job.processed, job.next_run.year) == (
        "green",
        1,
        len(zones),
        2018,
    )


@pytest.mark.parametrize("security", ["starttls", "tls"])
async def test_nine_in_the_morning_around_the_world_over_tls_with_a_login(rig, tmp_path, security):
    async with (
        SmtpServer(tmp_path, security=security, login=("desk", "secret")) as server,
        rig.on_clock(
            ManualClock("2026-06-01T00:00:00Z"),
            config(server, ["06-24"], job='local_time = "09:00"'),
        ),
    ):
        for zone in ("Pacific/Auckland", "Asia/Kathmandu", HONOLULU):
            await add(rig, zone.partition("/")[2], zone)
        await rig.advance("30d")
    times = [f"{sent_at(mail):%m-%d %H:%M}" for mail in server.received]
    assert times == ["06-23 21:00", "06-24 03:15", "06-24 19:00"]
    assert all(mail.encrypted and mail.authenticated for mail in server.received)


async def test_a_daemon_that_was_down_sends_while_the_day_lasts_and_records_the_rest(rig, server):
    clock = ManualClock(BEFORE)
    async with rig.on_clock(clock, config(server)):
        await add(rig, "honolulu", HONOLULU)
        await add(rig, "sydney", SYDNEY)
        await rig.settle()
    clock.advance(parse_instant("2017-09-23T12:00:00Z") - clock.now())
    async with rig.on_clock(clock):
        await rig.settle()
        assert greeted(server) == ["sydney"]
        assert await totals(rig) == {"sent": 1, "missed": 1}
        assert (await rig.client.show_job("hello")).status == "yellow"


async def test_someone_added_that_day_is_greeted_and_someone_who_moves_is_greeted_once(rig, server):
    async with rig.on_clock(ManualClock("2017-12-29T00:00:00Z"), config(server, ["12-31"])):
        await add(rig, "west", SYDNEY)
        await add(rig, "east", HONOLULU)
        await add(rig, "late", HONOLULU)
        await add(rig, "stays", HONOLULU)
        await rig.advance_to("2017-12-30T15:00:00Z")
        await add(rig, "WEST", HONOLULU)
        await add(rig, "east", SYDNEY)
        await add(rig, "new", "Asia/Tokyo")
        await rig.settle()
        assert sorted(greeted(server)) == ["east", "new", "west"]
        await rig.advance_to("2017-12-31T09:00:00Z")
        await rig.client.remove_recipient("customers", "late@example.com")
        await rig.advance_to("2017-12-31T14:00:00Z")
        await add(rig, "late", SYDNEY)  # Sydney's day is over.
        await rig.advance("3d")
        assert sorted(greeted(server)) == ["east", "new", "stays", "west"]
        assert await totals(rig) == {"sent": 4, "missed": 1}


async def test_a_job_enabled_after_a_zones_moment_waits_to_be_asked_and_never_sends_early(
    rig, server
):
    async with rig.on_clock(ManualClock("2017-09-22T11:00:00Z"), config(server)):
        await add(rig, "honolulu", HONOLULU)
        await add(rig, "sydney", SYDNEY)
        await rig.advance("1h")
        assert greeted(server) == []
        zones = (await rig.client.call("greeting.status", name="hello", year=2017))["zones"]
        assert [(z["state"], z["waiting"]) for z in zones] == [("held", 1), ("scheduled", 1)]
        run = await rig.client.run_job("hello", wait=True)
        assert (run.status, run.processed, greeted(server)) == ("green", 1, ["honolulu"])
        assert "2017-09-22T14:00:00Z" in (await rig.client.run_job("hello", wait=True)).summary
        await rig.client.reschedule(zones[1]["message"], at="now")
        await rig.advance_to("2017-09-22T13:59:59Z")
        assert greeted(server) == ["honolulu"]
        await rig.advance("1s")
        assert greeted(server) == ["honolulu", "sydney"]


async def test_a_cancelled_zone_stays_cancelled(rig, server):
    async with rig.on_clock(ManualClock(BEFORE), config(server)):
        await add(rig, "honolulu", HONOLULU)
        await add(rig, "sydney", SYDNEY)
        await rig.settle()
        where = [{"field": "headers.zone", "equals": SYDNEY}]
        (message,) = (await rig.client.messages(job="hello", where=where)).messages
        await rig.client.cancel(message.id)
        await rig.client.disable_job("hello")
        await rig.client.enable_job("hello")
        await rig.advance_to("2017-09-22T15:00:00Z")
        await add(rig, "newcomer", SYDNEY)
        await rig.client.run_job("hello", wait=True)
        await rig.advance("3d")
    assert greeted(server) == ["honolulu"]


async def test_disabling_stops_a_zone_between_two_mails(rig, server):
    server.script("BODY", gate := asyncio.Event(), to="desk0002@example.com")
    async with rig.on_clock(ManualClock(BEFORE), config(server, mail="connections = 1")):
        await add_many(rig, 6, SYDNEY)
        await rig.advance_to("2017-09-22T14:00:00Z", calls=False)
        await server.until(lambda: server.reached["BODY"] == 3)
        await rig.client.disable_job("hello")
        gate.set()
        await rig.advance("1h")
        await rig.client.enable_job("hello")
        await rig.advance("1h")
        assert await totals(rig) == {"sent": 3}
        await rig.client.run_job("hello", wait=True)
    assert greeted(server) == [f"desk{n:04}" for n in range(6)]


async def test_each_persons_fate_is_recorded_and_stops_nobody_else(rig, server):
    server.script("RCPT", "550 5.1.1 no such user", to="gone@example.com", times=None)
    server.script("RCPT", "450 4.2.0 greylisted", to="grey@example.com", times=2)
    server.script("RCPT", "452 4.2.2 mailbox full", to="full@example.com", times=None)
    server.script("STORED", HANG_UP, to="doubt@example.com")
    async with rig.on_clock(ManualClock(BEFORE), config(server)):
        for local in ("gone", "grey", "full", "doubt", "fine"):
            await add(rig, local, SYDNEY)
        await add(rig, "blank", SYDNEY, name="")
        await rig.advance_to("2017-09-22T14:00:00Z")
        assert await totals(rig) == {"sent": 1, "failed": 2, "retrying": 2, "unknown": 1}
        await rig.advance("2h")
        assert sorted(greeted(server)) == ["doubt", "fine", "grey"]
        await rig.client.call("greeting.resend", name="hello")
        await rig.advance("2d")
        assert await totals(rig) == {"sent": 3, "failed": 2, "missed": 1}
        with pytest.raises(Conflict, match="nothing was sent"):
            await rig.client.call("greeting.resend", name="hello", failed=True)
        job = await rig.client.show_job("hello")
        assert (job.status, job.processed_total) == ("yellow", 3)
    first, second = (m.message for m in server.received if m.recipient == "doubt@example.com")
    assert first["Message-ID"] == second["Message-ID"]


async def test_a_server_that_is_down_fails_nobody(rig, tmp_path):
    async with SmtpServer(tmp_path) as server:
        toml = config(server)
    async with rig.on_clock(ManualClock(BEFORE), toml):
        await add_many(rig, 20, SYDNEY)
        await rig.advance_to("2017-09-22T15:00:00Z")
        assert await totals(rig) == {}
        async with server:
            await rig.advance("15m")
        assert await totals(rig) == {"sent": 20}


async def test_a_huge_zone_uses_every_connection_yet_lets_a_small_one_through(rig, server):
    server.script("BODY", gate := asyncio.Event(), times=3)
    async with rig.on_clock(ManualClock(BEFORE), config(server, mail="connections = 3")):
        await add_many(rig, 600, HONOLULU)
        await add(rig, "small", SYDNEY)
        await rig.advance_to("2017-09-22T14:00:00Z", calls=False)
        await server.until(lambda: server.reached["BODY"] == 3)
        gate.set()
        await rig.settle()
    assert len(set(greeted(server))) == len(greeted(server)) == 601
    assert greeted(server).index("small") < 300
    assert server.most_open == server.opened == 3


async def test_birthdays_come_each_year_and_an_outage_is_recorded(rig, server):
    clock = ManualClock("2023-02-20T00:00:00Z")
    async with rig.on_clock(clock, config(server, ["field:birthday"])):
        await add(rig, "leap", SYDNEY, fields={"birthday": "2000-02-29"})
        await add(rig, "march", HONOLULU, fields={"birthday": "--03-10"})
        await add(rig, "none", SYDNEY)
        await rig.advance("10d")
    clock.advance(20 * DAY)
    async with rig.on_clock(clock):
        await rig.settle()
        assert await totals(rig, year=2023) == {"sent": 1, "missed": 1}
        await rig.advance("360d")
    days = [sent_at(mail) + timedelta(hours=11) for mail in server.received]
    assert [f"{day:%Y-%m-%d}" for day in days] == ["2023-02-28", "2024-02-29", "2024-03-10"]


async def test_a_wrong_clock_costs_nobody_their_greeting_and_doubles_none(rig, server):
    async with rig.on_clock(ManualClock(BEFORE), config(server)):
        await add(rig, "sydney", SYDNEY)
        await rig.settle()
        for step in (30 * DAY, -30 * DAY):
            rig.clock.step(step)
            await rig.settle()
        await rig.advance_to("2017-09-22T15:00:00Z")
        rig.clock.step(-5 * HOUR)
        await rig.advance("2d")
    assert greeted(server) == ["sydney"]


async def test_old_records_are_pruned_and_the_latest_two_years_stay(rig, server):
    async with rig.on_clock(ManualClock(BEFORE), config(server)) as daemon:
        await add(rig, "sydney", SYDNEY)
        await rig.advance("900d")
        assert await daemon.store.write(greeting_records.prune, 100) <= 2
        kept = [await totals(rig, year=year) for year in (2017, 2018, 2019)]
        assert kept == [{}, {"sent": 1}, {"sent": 1}]
        await rig.advance("1d")
    assert len(server.received) == 3


async def test_a_kill_in_the_middle_of_a_zone_skips_and_doubles_nobody(rig, server):
    # A zone where it is now about noon, so that the day outlasts the test.
    now = datetime.now(UTC)
    zone = f"UTC{12 - now.hour:+}"
    daemon = await rig.serve(config(server, [f"{now:%m-%d}"]))
    await add_many(rig, 300, zone)
    await rig.client.run_job("hello")
    for reached in (40, 120, 200):
        await server.until(lambda n=reached: len(server.received) >= n)
        await daemon.kill()
        daemon = await rig.serve()
    await rig.ended((await rig.client.messages(job="hello", newest_first=True, run=2)).messages[0])
    counts = await totals(rig)
    assert len(set(greeted(server))) == len(greeted(server)) >= counts["sent"]
    assert counts["sent"] + counts.get("unknown", 0) == 300
    assert counts.get("unknown", 0) <= 3 * 4


async def test_someone_who_joins_while_the_zone_is_being_sent_is_greeted_at_once(rig, server):
    server.script("BODY", gate := asyncio.Event())
    async with rig.on_clock(ManualClock(BEFORE), config(server)):
        await add(rig, "early", HONOLULU)
        await rig.advance_to("2017-09-22T10:00:00Z", calls=False)
        await server.until(lambda: server.reached["BODY"])
        await add(rig, "late", HONOLULU)
        gate.set()
        await rig.settle()
        assert greeted(server) == ["early", "late"]


async def test_a_long_backoff_holds_up_neither_a_newcomer_nor_a_run_by_hand(rig, server):
    server.script("RCPT", "450 4.2.0 try later", to="slow@example.com", times=7)
    async with rig.on_clock(ManualClock(BEFORE), config(server)):
        await add(rig, "slow", HONOLULU)
        await rig.advance_to("2017-09-22T10:32:00Z")
        assert server.reached["RCPT"] == 6
        await add(rig, "late", HONOLULU)
        await rig.settle()
        assert greeted(server) == ["late"]
        await rig.advance("1s")
        assert "greeted already" in (await rig.client.run_job("hello", wait=True)).summary
        await rig.settle()
        assert greeted(server) == ["late", "slow"]


async def test_a_zone_that_was_held_all_day_shows_whom_it_missed(rig, server):
    async with rig.on_clock(ManualClock("2017-09-22T11:00:00Z"), config(server)):
        await add(rig, "honolulu", HONOLULU)
        await rig.advance("1d")
        zone = (await rig.client.call("greeting.status", name="hello", year=2017))["zones"][0]
        assert (zone["state"], zone["waiting"], zone["missed"]) == ("passed", 0, 1)


async def test_latecomers_after_a_change_of_occasions_are_shown_as_held(rig, server):
    async with rig.on_clock(ManualClock("2017-09-22T09:00:00Z"), config(server)):
        await add(rig, "early", HONOLULU)
        await rig.advance("2h")
        rig.write(config(server, ("september-equinox", "12-31")))
        await rig.client.reload()
        await add(rig, "late", HONOLULU)
        await rig.advance("1m")
        zone = (await rig.client.call("greeting.status", name="hello", year=2017))["zones"][0]
        assert (zone["state"], zone["waiting"], greeted(server)) == ("held", 1, ["early"])
        await rig.client.run_job("hello", wait=True)
        assert greeted(server) == ["early", "late"]
