"""Cron lines and schedules."""

import json
from datetime import UTC
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tidewheel.calendar.cron import Cron
from tidewheel.calendar.schedules import Interval, Timetable
from tidewheel.calendar.zones import load_zone, wall_time
from tidewheel.errors import Invalid
from tidewheel.times import DAY, MINUTE, format_instant, parse_instant

CASES = Path(__file__).parents[1].joinpath("data", "cron.jsonl").read_text().splitlines()


def slots(line, zone, after, until):
    cron, found = Cron(line), [after]
    while (slot := cron.next_after(found[-1], zone)) <= until:
        found.append(slot)
    return found[1:]


@pytest.mark.parametrize(
    "case", list(map(json.loads, CASES)), ids=lambda c: f"{c['cron']} {c['tz']}"
)
def test_reference_cases(case):
    until = parse_instant(case["next"][-1])
    found = slots(case["cron"], load_zone(case["tz"]), parse_instant(case["after"]), until)
    assert list(map(format_instant, found)) == case["next"]


def test_a_day_with_a_repeated_hour_has_a_hundred_quarters():
    zone = load_zone("Europe/London")
    first, last = (parse_instant(f"2026-10-25T{at}", zone) for at in ("00:00", "23:59"))
    found = slots("*/15 * * * *", zone, first - 1, last)
    assert (len(found), {b - a for a, b in pairwise(found)}) == (100, {15 * MINUTE})


def test_a_day_without_a_midnight_keeps_its_other_runs():
    zone = load_zone("Africa/Cairo")
    first, last = (parse_instant(f"2026-04-{at}", zone) for at in ("23T23:00", "24T23:00"))
    hours = [wall_time(slot, zone).hour for slot in slots("0 */2 * * *", zone, first, last)]
    assert hours == list(range(2, 23, 2))


@pytest.mark.parametrize(
    ("line", "same"),
    [
        ("@daily", "0 0 * * *"),
        ("@WEEKLY", "0 0 * * 7"),
        ("0 8 * * MON-SUN", "0 8 * * *"),
        ("0 8 * * fri-0", "0 8 * * 0,5,6"),
        ("0 8 * * sun-sun", "0 8 * * 0"),
        (" 0\t8  * JAN mon ", "0 8 * 1 1"),
    ],
)
def test_spellings_that_people_use(line, same):
    assert slots(line, UTC, 0, 400 * DAY) == slots(same, UTC, 0, 400 * DAY)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("* * * *", "has 4 fields"),
        ("0 0 8 * * *", "has 6 fields"),
        ("61 * * * *", "bad minute"),
        ("0 0 30 feb *", "never fires"),
        ("0 0 32 * *", "bad day-of-month"),
        ("@dayly", "did you mean '@daily'"),
    ],
)
def test_a_bad_line_is_refused_with_its_cause(line, words):
    with pytest.raises(Invalid, match=words):
        Cron(line)


@given(
    st.lists(st.text("0123456789*/,-#lwsunjan²", min_size=1, max_size=5), min_size=5, max_size=5)
)
def test_any_line_is_refused_or_moves_forward(fields):
    try:
        cron = Cron(" ".join(fields))
    except Invalid:
        return
    assert cron.next_after(DAY, UTC) > DAY


@given(
    st.sampled_from(["*/20 * * * *", "30 2 * * *", "0,1,2 1-3 * * sun", None]),
    st.sampled_from(["Europe/Berlin", "Australia/Lord_Howe", "Pacific/Chatham"]),
    st.sampled_from(["2026-03-27", "2026-04-03", "2026-09-25", "2026-10-02", "2026-10-23"]),
    st.integers(0, 4 * DAY),
)
def test_the_latest_slot_and_the_count_agree_with_walking(line, zone, day, span):
    schedule = Interval(None, None, 37 * MINUTE, 5)
    if line:
        schedule = Timetable(None, None, Cron(line), load_zone(zone))
    walked = [schedule.next_after(parse_instant(day, UTC))]
    while (slot := schedule.next_after(walked[-1])) <= walked[0] + span:
        walked.append(slot)
    assert schedule.latest(walked[0], walked[0] + span) == walked[-1]
    assert schedule.count(walked[0], walked[-1]) == (len(walked), True)


async def test_when_cron_needs_no_daemon(rig):
    options = ("--timezone=europe/berlin", "--after=2026-03-22T12:00", "--count=2")
    assert await rig.json("when", "cron", "0 8 * * mon", *options) == {
        "next": ["2026-03-23T07:00:00Z", "2026-03-30T06:00:00Z"]
    }
