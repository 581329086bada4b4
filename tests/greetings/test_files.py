import csv
import io
import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.greetings.examples import ROOT, quick
from tidewheel.errors import Invalid
from tidewheel.recipients.files import Problem, RecipientFile
from tidewheel.recipients.recipient import Recipient, Rules

HEADER = "email,name,timezone\n"
ROW = "zurich@example.com,Zürich office,Europe/Zurich\n"
ZURICH = Recipient(email="zurich@example.com", name="Zürich office", timezone="Europe/Zurich")
OBJECT = msgspec.json.encode(ZURICH).decode() + "\n"


def read(data, encoding=None, **options):
    data = data.encode() if isinstance(data, str) else data
    return list(RecipientFile(io.BytesIO(data), Rules(**options), encoding))


def test_the_sample_list_is_clean():
    rows = read((ROOT / "examples/recipients.csv").read_bytes())
    assert [type(row) for row in rows] == [Recipient] * 7
    assert rows[4].fields == {"team": "Finance, Legal", "anniversary": "2009-03-05"}


@pytest.mark.parametrize(
    "text",
    [
        *((HEADER + ROW).replace(",", separator) for separator in (",", ";", "\t", "|", " , ")),
        *((HEADER + ROW).replace("\n", end) for end in ("\r\n", "\r", ",,\n", "\n\n,,\n")),
        "\ufeff" + HEADER + ROW,
        "E-mail Address,FULL NAME,Time Zone (IANA)\n" + ROW,
        'Email\n"All offices, by ops@example.com\n\n' + HEADER + ROW,
        "sep=,\n" + HEADER + ROW + HEADER,
        "email,name,timezone,team\n" + ROW,
        "tz,email\nEurope/Zurich,Zürich office <zurich@example.com>",
        OBJECT,
        "\ufeff// exported\n\n" + OBJECT,
        '{"E-Mail":"zurich@example.com","Name":"Zürich office","timeZone":"europe/zurich"}',
    ],
)
def test_an_untidy_file_reads_like_a_clean_one(text):
    assert read(text) == [ZURICH]


def test_extra_columns_become_fields():
    (row,) = read(
        "Email (work),Email,TZ,First Name,Last Name,Token,Team,Team,,Notes,Date of Birth\n"
        "w@example.com,a@example.com,UTC,Front,Desk,t,x,y,z, ,25/12/1990\n"
    )
    assert (row.email, row.name) == ("a@example.com", "Front Desk")
    assert row.fields == {
        "email_work": "w@example.com",
        "first_name": "Front",
        "last_name": "Desk",
        "token_2": "t",
        "team": "x",
        "team_2": "y",
        "column_9": "z",
        "date_of_birth": "1990-12-25",
    }
    assert Rules().from_object(msgspec.to_builtins(row)) == row


def test_json_values_become_text():
    (row,) = read(
        '{"email":"a@example.com","tz":"UTC","price":12.50,"seats":0,"vip":false,"paid":true,'
        '"note":null,"tags":["a",2],"site":{"city":"Oslo"}}'
    )
    expected = {"price": "12.50", "seats": "0", "paid": "true", "tags": "a, 2", "site_city": "Oslo"}
    assert row.fields == expected


def test_bad_rows_are_listed_by_line_and_stop_nobody_else():
    rows = read(
        f'Offices\n{HEADER}a@example.com,"Two\nlines",UTC\nnobody,x,UTC\nb@example.com,x,IST\n'
        f'c@example.com,Finance, Legal,UTC\n,x,UTC\nd@example.com,"x"y,UTC\ne@example.com,x,\n{ROW}'
    )
    assert (rows[0].name, rows[-1]) == ("Two\nlines", ZURICH)
    expected = ["has no @", "--zone IST=", "more cells", "is blank", "quotes", "--timezone"]
    for line, (problem, words) in enumerate(zip(rows[1:-1], expected, strict=True), 5):
        assert str(problem).startswith(f"line {line}: ")
        assert words in problem.text
    assert (rows[1].email, rows[2].email) == (None, "b@example.com")


def test_bad_json_lines_are_listed_by_line():
    rows = read(f'Offices\n{OBJECT}[1]\n{{"name":"x"}}\n{{"email":\n{OBJECT}')
    assert [row.line for row in rows if isinstance(row, Problem)] == [1, 3, 4, 5]
    assert rows[1] == rows[-1] == ZURICH


def test_options_settle_what_the_file_leaves_open():
    text = (
        "email,zone,birthday,Joined On\na@example.com,ist,01/02/1990,03/04/2020\nb@example.com,,,\n"
    )
    problem = read(text)[0]
    assert "'01/02/1990'" in problem.text
    assert "--date-order" in problem.text
    assert "--zone" in problem.text
    first, second = read(
        text,
        zones=["IST=Asia/Kolkata"],
        timezone="GMT+1",
        date_order="dmy",
        date_fields=["Joined On"],
    )
    assert first.fields == {"birthday": "1990-02-01", "joined_on": "2020-04-03"}
    assert (first.timezone, second.timezone) == ("Asia/Kolkata", "UTC+01:00")


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("", {}, "empty"),
        (ROW, {}, "line 1: no header"),
        ("email,name\n", {}, "line 1: .*--timezone"),
        ("email,E-Mail,tz\n", {}, "two columns"),
        (f"[{OBJECT}]", {}, "not JSON Lines"),
        (f'{HEADER}a@example.com,"open,UTC\n{ROW}{ROW}', {}, "line 2: the quotes"),
        ("email,tz,joined\n", {"date_fields": ["joind"]}, "did you mean 'joined'"),
        (HEADER, {"zones": ["IST"]}, "two sides"),
        (HEADER, {"date_order": "dym"}, "unknown date order"),
        (HEADER, {"encoding": "klingon"}, "unknown encoding"),
        (HEADER.encode("utf-16"), {}, "line 1: .*--encoding utf-16"),
        (HEADER.encode("utf-16-le"), {}, "line 1: .*--encoding utf-16"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused_whole(text, options, words):
    with pytest.raises(Invalid, match=words):
        read(text, **options)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("rows", [0, 1000])
def test_a_wrong_encoding_names_the_line_the_value_and_the_option(rows, end):
    data = (HEADER + "a@example.com,x,UTC\n" * rows + ROW).replace("\n", end).encode("cp1252")
    with pytest.raises(Invalid, match=rf"line {rows + 2}: .*Z\\xfc.*--encoding cp1252"):
        read(data)
    assert read(data, "cp1252")[-1] == ZURICH


def test_rows_come_before_the_file_has_been_read():
    data = (HEADER + ROW * 5000).encode()
    file = RecipientFile(io.BytesIO(data), Rules())
    rows = iter(file)
    assert next(rows) == ZURICH
    assert 0 < file.bytes_read < len(data) / 5
    assert sum(1 for _ in rows) == 4999
    assert file.bytes_read == len(data)


@quick
@given(st.lists(st.text(), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_any_name_survives_either_format(names, separator):
    rows = [{"email": "a@example.com", "name": name, "timezone": "UTC"} for name in names]
    table = io.StringIO()
    writer = csv.DictWriter(table, rows[0], delimiter=separator)
    writer.writeheader()
    writer.writerows(rows)
    for text in (table.getvalue(), "\n".join(map(json.dumps, rows))):
        assert [row.name for row in read(text)] == [name.strip() for name in names]


@quick
@given(
    st.sampled_from(["", HEADER, OBJECT]),
    st.binary() | st.text('a@.,;"{}[]:\n\r\0').map(str.encode),
    st.sampled_from([None, "utf-16", "cp1252"]),
)
def test_any_bytes_give_rows_or_a_refusal(start, noise, encoding):
    try:
        rows = read(start.encode() + noise, encoding)
    except Invalid:
        return
    assert all(isinstance(row, Recipient) or row.line >= 1 for row in rows)
