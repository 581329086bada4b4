import json
from contextlib import suppress
from datetime import UTC, date, time, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.greetings.examples import ROOT, quick
from tidewheel.calendar.occasions import (
    anniversaries_on,
    parse_local_time,
    parse_occasion,
    window,
    window_on,
)
from tidewheel.calendar.zones import load_zone, wall_time, zone_names
from tidewheel.errors import Invalid
from tidewheel.times import HOUR, SECOND, format_instant, parse_instant


def cases(name):
    return [json.loads(line) for line in (ROOT / "tests/data" / name).read_text().splitlines()]


@pytest.mark.parametrize("case", cases("greetings.jsonl"), ids="{0[occasion]}-{0[tz]}".format)
def test_a_greeting_is_due_at_the_reference_instant(case):
    occasion, at = parse_occasion(case["occasion"]), parse_local_time(case["at"])
    found = window(occasion, case["year"], load_zone(case["tz"]), at)
    assert found.local_date.isoformat() == case["local_date"]
    assert format_instant(found.send_at) == case["send_utc"]


def test_seasons_are_within_90_seconds_of_the_reference():
    for case in cases("seasons.jsonl"):
        instant = parse_occasion(case["event"]).instant(case["year"])
        assert abs(instant - parse_instant(case["utc"])) <= 90 * SECOND, case


@pytest.mark.parametrize("year", [1900, 2400, 8999])
def test_seasons_are_found_in_distant_years(year):
    day = parse_occasion("December Solstice").local_date(year, UTC)
    assert (day.year, day.month) == (year, 12)


def test_every_zone_has_a_window_that_fills_the_day_of_the_equinox():
    equinox = parse_occasion("march-equinox")
    for zone in map(load_zone, zone_names()):
        found = window(equinox, 2027, zone, time())
        assert found.send_at <= equinox.instant(2027) < found.ends_at
        assert wall_time(found.send_at - 1, zone).date() < found.local_date
        assert wall_time(found.ends_at, zone).date() > found.local_date


@pytest.mark.parametrize(("day", "hours"), [(date(2025, 3, 9), 23), (date(2025, 11, 2), 25)])
def test_the_window_follows_the_length_of_the_day(day, hours):
    found = window_on(day, load_zone("America/New_York"), time())
    assert found.ends_at - found.send_at == hours * HOUR


def test_a_jump_over_the_end_of_the_day_leaves_time_to_send():
    found = window_on(date(2025, 3, 29), load_zone("America/Nuuk"), time(23, 30))
    assert format_instant(found.send_at) == "2025-03-30T01:00:00Z"
    assert found.ends_at > found.send_at


@pytest.mark.parametrize(("year", "day"), [(2027, 28), (2028, 29), (2100, 28)])
@pytest.mark.parametrize("stored", ["1996-02-29", "--02-29"])
def test_a_leap_birthday_is_celebrated_once_a_year(year, day, stored):
    assert parse_occasion("field:birthday").of(stored).local_date(year, UTC) == date(year, 2, day)
    days = [date(year, 2, 27) + timedelta(n) for n in range(4)]
    assert [d for d in days if stored[-5:] in anniversaries_on(d)] == [date(year, 2, day)]


@pytest.mark.parametrize("value", ["01/02/1990", "01-02", "1990-02-30"])
def test_a_field_that_was_not_imported_as_a_date_is_not_guessed_at(value):
    with pytest.raises(Invalid, match="--date-field joined"):
        parse_occasion("field:joined").of(value)


def test_a_single_date_happens_only_in_its_year():
    once = parse_occasion("2027-05-01")
    assert window(once, 2027, UTC, time(9)).send_at == parse_instant("2027-05-01T09:00:00Z")
    assert window(once, 2028, UTC, time(9)) is None


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("march-equinx", "did you mean 'march-equinox'"),
        ("31-12", "month before the day"),
        ("2027-02-29", "not a date"),
        ("field:", "names no field"),
        ("0001-01-01", "between 1900 and 8999"),
    ],
)
def test_a_bad_occasion_says_how_to_mend_it(text, words):
    with pytest.raises(Invalid, match=words):
        parse_occasion(text)


@pytest.mark.parametrize("text", ["24:00", "9", "09:60", "9am", "09:00Z"])
def test_a_bad_local_time_is_refused(text):
    with pytest.raises(Invalid, match="not a local time"):
        parse_local_time(text)


@quick
@given(st.text() | st.from_regex(r"(\d{4}-)?[01]\d-[0-3]\d|field:\w+", fullmatch=True))
def test_any_text_is_refused_or_is_an_occasion_whose_name_reads_back(text):
    try:
        occasion = parse_occasion(text)
    except Invalid:
        return
    assert parse_occasion(occasion.name) == occasion


@quick
@given(st.times(), st.text())
def test_a_local_time_reads_back_and_other_text_never_crashes(moment, noise):
    assert parse_local_time(f"{moment:%H:%M:%S}") == moment.replace(microsecond=0)
    with suppress(Invalid):
        assert isinstance(parse_local_time(noise), time)
