import subprocess
import sys
from datetime import date, time

import msgspec
import pytest

from tests.greetings.examples import NOW
from tests.smtp import parse
from tidewheel.actors.greetings.letter import Letter, MissingField
from tidewheel.actors.greetings.settings import Greeting
from tidewheel.errors import Invalid
from tidewheel.recipients.recipient import Recipient

KEYS = {
    "list": "offices",
    "occasions": ("march-equinox",),
    "subject": "Happy equinox",
    "text": "Dear {{ name }},",
}
WHEN = {"occasion": "march-equinox", "day": date(2027, 3, 21)}


def letter(**changes):
    return Letter(Greeting(**KEYS | changes), "hello@example.com")


def office(name="Sydney office", **fields):
    return Recipient(email="sydney+1@example.com", name=name, timezone="UTC", fields=fields)


def written(letter, recipient, **more):
    return parse(letter.write(recipient, **WHEN, token="t0k", key="k", now=NOW, **more).data)


def test_a_greeting_is_read_from_its_table():
    table = KEYS | {"type": "greeting", "from": "Desk <desk@example.com>", "local_time": "9:30"}
    greeting = msgspec.convert(table, Greeting)
    assert greeting.parsed_local_time() == time(9, 30)
    message = written(Letter(greeting, "other@example.com"), office())
    assert message["From"] == "Desk <desk@example.com>"
    assert message.get_content() == "Dear Sydney office,\n"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"cron": "0 0 * * *"}, "remove cron"),
        ({"every": 1_000_000}, "remove every"),
        ({"occasions": ()}, "occasions is empty"),
        ({"occasions": ("march-equinox", "March Equinox")}, "listed twice"),
        ({"local_time": "25:00"}, "not a local time"),
        ({"sender": "Front Desk"}, "has no @"),
        ({"subject": " "}, "subject is blank"),
        ({"text": None}, "text or text_file"),
        ({"text": ""}, "text is blank"),
        ({"text": "Dear\n{{ name }"}, "text, line 2"),
        ({"html": "{{ name | shout }}"}, "html, line 1: No filter named 'shout'"),
        ({"text": "{% include 'other' %}"}, "another template"),
        ({"text": "{{ FirstName }}"}, "write first_name"),
        ({"text": "{{ unsubscribe_url }}"}, "set that key"),
        ({"unsubscribe_url": "http://example.com/{{ token }}"}, "https://"),
        ({"unsubscribe_url": "https://example.com/leave"}, "who is leaving"),
    ],
)
def test_a_bad_greeting_is_refused_before_any_mail(changes, words):
    with pytest.raises(Invalid, match=words):
        letter(**changes)


def test_a_letter_needs_a_sender():
    with pytest.raises(Invalid, match="from is missing"):
        Letter(Greeting(**KEYS))


def test_template_files_are_read_once(tmp_path):
    file = tmp_path / "letter.txt"
    file.write_text("Grüße, {{ occasion }} {{ occasion_date.year }}", "utf-8-sig")
    compiled = letter(text=None, text_file=file)
    file.unlink()
    assert written(compiled, office()).get_content() == "Grüße, march-equinox 2027\n"
    with pytest.raises(Invalid, match="cannot read text_file"):
        letter(text=None, text_file=file)


def test_a_recipients_text_stays_text():
    name = "<b>{{ 7*7 }}</b>\nBcc: other@example.com"
    message = written(letter(subject="Hi {{ name }}", html="<p>{{ name }}</p>"), office(name))
    text, html = (part.get_content() for part in message.iter_parts())
    assert message["Subject"] == "Hi <b>{{ 7*7 }}</b> Bcc: other@example.com"
    assert "Bcc" not in message
    assert text == f"Dear {name},\n"
    assert html.startswith("<p>&lt;b&gt;{{ 7*7 }}&lt;/b&gt;")


@pytest.mark.parametrize("value", [None, "", " \xa0"])
@pytest.mark.parametrize("field", ["name", "team", "range"])
@pytest.mark.parametrize("use", ["%s", "%s | title", "%s.split()[0]", "'a' ~ %s", "[%s]"])
def test_a_missing_or_blank_field_fails_the_recipient_by_name(use, field, value):
    recipient = office(**{"name": ""} | ({} if value is None else {field: value}))
    compiled = letter(text="Hello", html="{{ " + use % field + " }}")
    with pytest.raises(MissingField, match=f"'{field}' is missing or blank"):
        written(compiled, recipient)
    assert compiled.lacks(recipient, **WHEN) == (field,)


def test_guarded_fields_may_be_missing():
    compiled = letter(
        text="{{ name | default('friend') }} {{ team or 'all' }}{{ '!' if vip }} in {{ city }}"
        "{% if plan == 'gold' %} {{ perk }}{% endif %}"
    )
    assert compiled.fields == {"name", "team", "vip", "city", "plan", "perk"}
    assert compiled.required == {"city"}
    assert written(compiled, office("", city="Oslo")).get_content() == "friend all in Oslo\n"
    assert compiled.lacks(office("", city="Oslo"), **WHEN) == ()
    assert compiled.lacks(office(city="Oslo", plan="gold"), **WHEN) == ("perk",)


@pytest.mark.parametrize("text", ["{{ name.__class__ }}", "{{ name + 1 }}", "{{ name.nothing }}"])
def test_an_expression_that_is_forbidden_or_fails_is_an_ordinary_refusal(text):
    with pytest.raises(Invalid, match="text cannot be filled in"):
        written(letter(text=text), office())


def test_the_unsubscribe_link_is_in_the_headers_and_the_text():
    compiled = letter(
        text="{{ unsubscribe_url }}",
        unsubscribe_url="https://example.com/{{ token }}?a={{ email }}&b={{ name | urlencode }}",
    )
    link = "https://example.com/t0k?a=sydney%2B1%40example.com&b=Sydney%20office"
    message = written(compiled, office())
    assert message["List-Unsubscribe"] == f"<{link}>"
    assert message.get_content() == link + "\n"


def test_a_test_copy_goes_to_another_address():
    message = written(letter(text="{{ email }}"), office(), to="test@example.com")
    assert message["To"] == "Sydney office <test@example.com>"
    assert message.get_content() == "sydney+1@example.com\n"


def test_settings_import_neither_templates_nor_smtp():
    code = (
        "import sys, tidewheel.actors.greetings.settings, tidewheel.actors.mail.settings;"
        "print({'jinja2', 'aiosmtplib', 'ephem'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
