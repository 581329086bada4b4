"""Addresses, zones, dates and headings, as people write them."""

from datetime import date, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tzlocal.windows_tz import win_tz

from tests.greetings.examples import quick
from tidewheel.calendar.zones import load_zone, zone_names
from tidewheel.errors import Invalid
from tidewheel.recipients.addresses import identity, parse_address, parse_mailbox, wire_address
from tidewheel.recipients.columns import field_name
from tidewheel.recipients.dates import canonical_date
from tidewheel.recipients.zones import canonical_zone, zone_of


@pytest.mark.parametrize(
    ("text", "name", "address"),
    [
        (" Desk+tag@Example.COM\u200b", "", "Desk+tag@example.com"),
        ("mailto:desk@example.com", "", "desk@example.com"),
        ('"Desk, \\"Front\\"" <desk@example.com>', 'Desk, "Front"', "desk@example.com"),
        ("root@localhost", "", "root@localhost"),
        ("受付@BÜCHER.example", "", "受付@bücher.example"),
    ],
)
def test_an_address_is_tidied(text, name, address):
    mailbox = parse_mailbox(text)
    assert (mailbox.name, mailbox.address) == (name, address)


@pytest.mark.parametrize(
    "text",
    [
        *("", "desk", "@example.com", "desk@", "desk@example", "desk@example..com", "a@1.2.3.4"),
        *("front desk@example.com", "a..b@example.com", "a@example.com, b@example.com"),
        *("a@example.com <b@example.com>", "a\r\nb@example.com", "a\u2028b@example.com"),
        *("a" * 65 + "@example.com", "a@-example.com", "a\udcff@example.com"),
    ],
    ids=ascii,
)
def test_a_bad_address_is_refused(text):
    with pytest.raises(Invalid, match="the address"):
        parse_mailbox(text)


def test_case_accents_and_punycode_do_not_make_another_person():
    spellings = ["BÜRO@Bücher.example", "bu\u0308ro@xn--bcher-kva.example", "büro@BÜCHER.EXAMPLE"]
    assert {identity(parse_address(text)) for text in spellings} == {"büro@xn--bcher-kva.example"}


def test_a_sharp_s_stays_in_its_own_domain():
    assert wire_address(parse_address("desk@straße.example")) == "desk@xn--strae-oqa.example"


@quick
@given(st.text(max_size=8), st.text(max_size=4) | st.just("example"))
def test_an_accepted_address_is_stable_and_fit_for_a_command_line(local, domain):
    try:
        address = parse_mailbox(f"{local}@{domain}.example").address
    except Invalid:
        return
    assert parse_address(address) == address
    assert wire_address(address).isprintable()
    assert not set(wire_address(address)) & set(" <>,")


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (" america / new york ", "America/New_York"),
        ("EUROPE/OSLO", "Europe/Oslo"),
        ("Asia/Calcutta", "Asia/Kolkata"),
        ("US/Pacific", "America/Los_Angeles"),
        ("India Standard Time", "Asia/Kolkata"),
        ("GMT Standard Time", "Europe/London"),
        ("Eastern Time (US & Canada)", "America/New_York"),
        ("(UTC-05:00) Eastern Time (US & Canada)", "America/New_York"),
        ("(UTC+01:00) Amsterdam, Berlin, Bern, Rome", "Europe/Amsterdam"),
        ("(GMT-08:00) Pacific Standard Time (America/Los_Angeles)", "America/Los_Angeles"),
        ("UTC+5:30", "UTC+05:30"),
        ("+0545", "UTC+05:45"),
        ("utc + 5.5", "UTC+05:30"),
        ("UTC\u22123:30", "UTC-03:30"),
        ("GMT+1", "UTC+01:00"),
        ("Etc/GMT+1", "Etc/GMT+1"),
        *((text, "UTC") for text in ("Z", "gmt", "Etc/UTC", "UTC-0")),
    ],
)
def test_a_zone_has_one_name(text, name):
    assert canonical_zone(text) == name


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("IST", "--zone IST=Asia/Kolkata"),
        ("EST", "--zone EST=America/New_York"),
        ("mst", "America/Denver or America/Phoenix"),
        ("Sydney", "did you mean 'Australia/Sydney'"),
        ("Europe/Berlim", "did you mean 'Europe/Berlin'"),
        ("UTC+15", "between UTC-12:00 and UTC\\+14:00"),
        ("UTC+5.30", "--zone"),
        ("(UTC+02:00) Athens, Istanbul", "--zone '"),
    ],
)
def test_a_doubtful_zone_is_refused_with_its_mend(text, words):
    with pytest.raises(Invalid, match=words):
        canonical_zone(text)


def test_every_iana_and_windows_name_keeps_its_clock():
    names = {name: name for name in zone_names().values() if name not in ("EST", "MST")} | win_tz
    for text, iana in names.items():
        name = canonical_zone(text)
        assert canonical_zone(name) == name
        for day in (datetime(2027, 1, 15), datetime(2027, 7, 15)):
            assert zone_of(name).utcoffset(day) == load_zone(iana).utcoffset(day), text


@quick
@given(st.integers(-12 * 60, 14 * 60), st.sampled_from(["", "UTC", "gmt "]))
def test_an_offset_counts_eastwards(minutes, prefix):
    text = f"{prefix}{'-' if minutes < 0 else '+'}{abs(minutes) // 60}:{abs(minutes) % 60:02}"
    assert zone_of(canonical_zone(text)).utcoffset(datetime.min) == timedelta(minutes=minutes)


@quick
@given(st.text("UTCgmt+-:.,()/ 0135٣", max_size=10))
def test_any_text_is_refused_or_is_a_zone_that_loads(text):
    try:
        name = canonical_zone(text)
    except Invalid:
        return
    assert str(zone_of(name)) == name


@pytest.mark.parametrize(
    ("text", "order", "stored"),
    [
        *(
            (text, None, "1990-02-01")
            for text in (
                *("1990-02-01", "1990/2/1", "19900201", "1990年2月1日", "1990-02-01T00:00:00Z"),
                *("1 Feb 1990", "Thursday, February 1st, 1990", "1990-02-01 09:30:00+01:00"),
            )
        ),
        ("1990-02-01", "dmy", "1990-02-01"),
        ("1 Feb 1990", "mdy", "1990-02-01"),
        ("01/02/1990", "dmy", "1990-02-01"),
        ("2/1/1990 12:00:00 AM", "mdy", "1990-02-01"),
        ("25.12.1990", None, "1990-12-25"),
        ("05/05/1990", None, "1990-05-05"),
        ("12/25/90", None, "--12-25"),
        ("01-Feb-90", None, "--02-01"),
        ("29 Feb", None, "--02-29"),
        ("12-31", None, "--12-31"),
        ("--02-01", "dmy", "--02-01"),
    ],
)
def test_a_date_has_one_form(text, order, stored):
    assert canonical_date(text, order) == stored


@pytest.mark.parametrize(
    ("text", "order", "words"),
    [
        ("01/02/1990", None, "--date-order dmy for 1 February or --date-order mdy for 2 January"),
        ("03-04", None, "ambiguous"),
        ("12/25/1990", "dmy", "not a date in the order dmy"),
        ("1990-02-29", None, "not a date"),
        ("Feb 1990", None, "not a date"),
        ("32905", None, "not a date"),
        ("1990-01-31T23:00:00Z", None, "depends on the zone"),
    ],
)
def test_a_doubtful_date_is_refused(text, order, words):
    with pytest.raises(Invalid, match=words):
        canonical_date(text, order)


@quick
@given(
    st.dates(date(1900, 1, 1), date(2099, 12, 31)),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%y-%m-%d", "%m-%d", "%d %b %Y"]),
)
def test_a_date_is_read_rightly_or_called_ambiguous(day, form):
    try:
        assert canonical_date(day.strftime(form)).endswith(f"{day:-%m-%d}")
    except Invalid as error:
        assert "ambiguous" in str(error)


@quick
@given(st.text() | st.text("0123/-: ٣²TZ", max_size=12))
def test_any_text_is_refused_or_is_a_date_that_reads_back(text):
    try:
        stored = canonical_date(text)
    except Invalid:
        return
    assert canonical_date(stored, "dmy") == stored


@pytest.mark.parametrize(
    ("heading", "name"),
    [
        *((text, "first_name") for text in ("First Name", " FIRST-NAME*", "firstName")),
        ("Phone (work)", "phone_work"),
        ("2nd line", "_2nd_line"),
        ("शहर का नाम", "शहर_का_नाम"),
    ],
)
def test_a_heading_has_a_predictable_field_name(heading, name):
    assert field_name(heading) == name


@quick
@given(st.text())
def test_a_field_name_is_a_stable_identifier(heading):
    name = field_name(heading)
    assert name.isidentifier() or not name
    assert field_name(name) == name
