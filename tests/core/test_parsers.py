"""Properties of the parsers of lines, durations, instants and rates."""

from contextlib import suppress
from datetime import datetime, timedelta, timezone

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tidewheel import Invalid
from tidewheel.actors.settings import Rate
from tidewheel.lines import LineBuffer
from tidewheel.times import (
    DAY,
    SECOND,
    format_duration,
    format_instant,
    parse_duration,
    parse_instant,
)

LONGEST = 1000 * 365 * DAY
UNITS = {"us": 1, "ms": 1000, "s": SECOND, "m": 60 * SECOND, "h": DAY // 24, "d": DAY, "w": 7 * DAY}
CHUNKS = st.lists(st.lists(st.sampled_from([b"a", b"\r", b"\n"]), max_size=12).map(b"".join))
OFFSETS = st.integers(-1439, 1439).map(lambda minutes: timezone(timedelta(minutes=minutes)))
ANYTHING = st.one_of(
    st.text("0123456789 .,-+:/_eEsmhdwuPTZ²٣\0", max_size=30),
    st.floats(),
    st.integers(),
    st.sampled_from([None, True, [], b"1s", 10**400, "9" * 5000 + "/s"]),
)


@given(CHUNKS, st.integers(1, 8))
def test_lines_are_the_same_however_they_are_cut_and_a_long_one_is_refused_once(chunks, limit):
    buffer, lines, stream = LineBuffer(limit), [], b""
    for chunk in chunks:
        lines += buffer.feed(chunk)
        *ended, rest = (stream := stream + chunk).split(b"\n")
        expected = [line if len(line) <= limit else None for line in ended]
        assert lines == expected + [None] * (len(rest) > limit)


@given(st.integers(0, 30 * 365 * DAY))
def test_a_duration_reads_back_exactly_however_it_was_written(micros):
    span = timedelta(microseconds=micros)
    for written in format_duration(micros), span, msgspec.to_builtins(span):
        assert parse_duration(written) == micros


@given(st.dictionaries(st.sampled_from(list(UNITS)), st.integers(0, 9999), min_size=1))
def test_a_duration_is_the_sum_of_its_parts(parts):
    text = " ".join(f"{count}{unit}" for unit, count in parts.items())
    assert parse_duration(text) == sum(count * UNITS[unit] for unit, count in parts.items())


@pytest.mark.parametrize("text", ["", "15", "1 5m", "1,5h", "1h30", "1M", "1y", "-1s", "P1M", "٣s"])
def test_a_duration_that_could_be_misread_is_refused(text):
    with pytest.raises(Invalid):
        parse_duration(text)


@given(st.datetimes(datetime(1970, 1, 3), datetime(8999, 12, 29), timezones=OFFSETS))
def test_an_instant_is_the_same_at_any_offset_and_reads_back_exactly(moment):
    instant = parse_instant(moment.isoformat())
    assert datetime.fromisoformat(format_instant(instant)) == moment
    assert parse_instant(format_instant(instant).lower()) == parse_instant(moment) == instant


@given(st.integers(1, 10**6), st.integers(1, 30 * DAY))
def test_a_rate_reads_back_exactly(count, period):
    assert Rate.parse(str(Rate(count, period))) == Rate(count, period)


@pytest.mark.parametrize("text", ["100", "0/s", "-1/s", "1.5/s", "1/0s", "1/", "/s", "1/s/s"])
def test_a_rate_that_makes_no_sense_is_refused(text):
    with pytest.raises(Invalid, match="like '100/s'"):
        Rate.parse(text)


@given(ANYTHING)
def test_any_value_is_either_in_range_or_refused_as_invalid(value):
    with suppress(Invalid):
        assert 0 <= parse_duration(value) <= LONGEST
    with suppress(Invalid):
        assert format_instant(parse_instant(value)).endswith("Z")
    with suppress(Invalid):
        assert Rate.parse(value).period > 0
