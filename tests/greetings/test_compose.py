import re
from email.header import decode_header, make_header

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.greetings.examples import NOW, mail, quick
from tests.smtp import parse
from tidewheel.errors import Invalid
from tidewheel.times import DAY

HEADERS = [
    *("From", "To", "Subject", "Date", "Message-ID", "Auto-Submitted", "MIME-Version"),
    *("Content-Type", "Content-Transfer-Encoding"),
]


def test_a_plain_mail_has_its_headers_and_stays_readable():
    composed = mail(name='Sydney, "the" office')
    message = parse(composed.data)
    assert message.keys() == HEADERS
    assert message["From"] == "Front Desk <hello@example.com>"
    assert message["To"].addresses[0].display_name == 'Sydney, "the" office'
    assert message["Date"] == "Sat, 20 Mar 2027 13:00:00 +0000"
    assert message["Message-ID"] == composed.message_id
    assert composed.data.endswith(b"\r\n\r\nGood morning\r\n")


def test_the_message_id_depends_only_on_the_key():
    assert mail(key="a").message_id == mail(key="a", now=NOW + DAY, text="New").message_id
    assert mail(key="a").message_id != mail(key="b").message_id


def test_international_domains_go_as_punycode_and_local_parts_as_they_are():
    composed = mail("受付@bücher.example", sender="Büro <desk@bücher.example>")
    assert composed.sender == "desk@xn--bcher-kva.example"
    assert composed.recipient == "受付@xn--bcher-kva.example"
    assert "\r\nTo: 受付@xn--bcher-kva.example\r\n".encode() in composed.data
    assert parse(composed.data)["From"].addresses[0].display_name == "Büro"


def test_a_long_unsubscribe_link_stays_whole():
    url = "https://example.com/leave?token=" + "a" * 300
    data = mail(unsubscribe_url=url).data
    assert f"\r\nList-Unsubscribe: <{url}>\r\n".encode() in data
    assert b"\r\nList-Unsubscribe-Post: List-Unsubscribe=One-Click\r\n" in data
    with pytest.raises(Invalid, match="within 960"):
        mail(unsubscribe_url=url * 4)


def test_a_line_break_in_a_header_becomes_a_space():
    text = "Sydney\r\nBcc: other@example.com"
    message = parse(mail(name=text, subject=text).data)
    assert message.keys() == HEADERS
    (to,) = message["To"].addresses
    assert to.display_name == message["Subject"] == "Sydney Bcc: other@example.com"


@quick
@given(st.text(st.characters(categories="LMNPS"), min_size=1, max_size=120))
@example("=?utf-8?q?other?=")
@example("東京オフィス🌸" * 12)
def test_any_script_survives_in_headers(text):
    data = mail(name=text, subject=text).data
    message = parse(data)
    assert message["Subject"] == text
    assert [to.addr_spec for to in message["To"].addresses] == ["sydney@example.com"]
    raw = dict(message.raw_items())["To"]
    if raw.startswith("=?"):
        assert str(make_header(decode_header(raw))) == f"{text} <sydney@example.com>"
    assert all(len(line) <= 76 for line in data.split(b"\r\n") if b"=?utf-8?b?" in line)


@quick
@given(st.text(), st.text())
@example("x" * 2000, "é " * 2000)
@example("--=_tidewheel--\n.\n", "\n--=_tidewheel\ntrailing \n")
def test_any_text_survives_in_a_well_formed_mail(text, html):
    data = mail(name=text, subject=html, text=text, html=html).data
    assert data.isascii()
    assert not re.search(rb"\r(?!\n)|(?<!\r)\n|\0|[^\r\n]{999}", data)
    parts = list(parse(data).iter_parts())
    assert [part.get_content_type() for part in parts] == ["text/plain", "text/html"]
    for part, source in zip(parts, (text, html), strict=True):
        assert part.get_content() == re.sub("\r\n?", "\n", source).removesuffix("\n") + "\n"
