import asyncio
from contextlib import closing

import pytest

from tests.greetings.examples import mail
from tests.smtp import HANG_UP, SmtpServer
from tidewheel.actors.mail import smtp
from tidewheel.actors.mail.connection import MailFault
from tidewheel.actors.mail.settings import MailSettings
from tidewheel.actors.mail.smtp import SmtpConnection
from tidewheel.actors.settings import Secret
from tidewheel.errors import Invalid

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data is deprecated")
LOGIN = ("desk", "sésame")


@pytest.fixture
async def connection(server):
    with closing(SmtpConnection(server.settings())) as connection:
        await connection.open()
        yield connection


@pytest.mark.parametrize("security", ["starttls", "tls", "none"])
async def test_mail_goes_over_one_authenticated_connection(tmp_path, security):
    async with SmtpServer(tmp_path, security=security, login=LOGIN) as server:
        with closing(SmtpConnection(server.settings())) as connection:
            await connection.open()
            mails = [mail(text=".\n..dots\n."), mail("受付@example.com", text="こんにちは")]
            assert [(await connection.send(one)).outcome for one in mails] == ["sent", "sent"]
    assert server.opened == 1
    for got, sent in zip(server.received, mails, strict=True):
        assert (got.sender, got.recipient, got.data) == (sent.sender, sent.recipient, sent.data)
        assert (got.authenticated, got.encrypted) == (True, security != "none")


@pytest.mark.parametrize(
    ("serving", "changes", "words"),
    [
        ({"security": "starttls"}, {"ca_file": None}, "CERTIFICATE_VERIFY_FAILED.*ca_file"),
        ({"security": "tls"}, {"ca_file": None}, "CERTIFICATE_VERIFY_FAILED.*ca_file"),
        ({"security": "starttls", "name": "mail.example.com"}, {}, "mismatch"),
        ({"security": "tls"}, {"ca_file": "absent.pem"}, "cannot read ca_file"),
        ({}, {"security": "starttls"}, "STARTTLS.*not supported"),
        ({}, {"security": "tls"}, "check host, port and security"),
        ({"security": "tls", "login": LOGIN}, {"password": "wrong"}, "535.*username and password"),
    ],
)
async def test_a_fault_of_the_set_up_shows_on_opening(tmp_path, serving, changes, words):
    async with SmtpServer(tmp_path, **serving) as server:
        connection = SmtpConnection(server.settings(**changes))
        with pytest.raises(MailFault, match=words):
            await connection.open()
        assert not connection.is_open


@pytest.mark.parametrize(
    ("stage", "action", "outcome", "server_fault"),
    [
        ("RCPT", "550 5.1.1 User unknown in relay recipient table", "failed", False),
        ("RCPT", "550 <relay@example.com> no such user", "failed", False),
        ("RCPT", "450 4.2.0 greylisted", "retry", False),
        ("RCPT", HANG_UP, "retry", False),
        ("RCPT", "421 shutting down", "retry", True),
        ("RCPT", "554 5.7.1 Relay access denied", "retry", True),
        ("RCPT", "553 5.7.1 Sender address rejected: not owned by user", "retry", True),
        ("RCPT", "530 5.7.0 Must issue a STARTTLS command first", "retry", True),
        ("DATA", HANG_UP, "retry", False),
        ("DATA", "554 no", "retry", True),
        ("BODY", "552 5.2.2 mailbox full", "failed", False),
        ("BODY", "451 try later", "retry", False),
        ("BODY", "421 shutting down", "retry", True),
        ("BODY", "550 5.4.5 Daily user sending limit exceeded", "retry", True),
        ("BODY", HANG_UP, "unknown", False),
        ("STORED", HANG_UP, "unknown", False),
        ("STORED", "gibberish", "unknown", False),
        ("STORED", "354 go on", "unknown", False),
    ],
)
async def test_each_mishap_has_its_verdict_and_spares_the_next_mail(
    server, connection, stage, action, outcome, server_fault
):
    server.script(stage, action)
    verdict = await connection.send(mail("relay@example.com"))
    assert (verdict.outcome, verdict.server_fault) == (outcome, server_fault)
    assert len(server.received) == (stage == "STORED")
    assert (await connection.send(mail())).outcome == "sent"
    assert server.received[-1].recipient == "sydney@example.com"


async def test_a_refused_recipient_costs_no_connection(server, connection):
    server.script("RCPT", "550 5.1.1 no such user")
    assert (await connection.send(mail())).detail == "550 5.1.1 no such user"
    await connection.send(mail())
    assert server.opened == 1


async def test_a_refused_sender_is_no_fault_of_the_recipient(server, connection):
    server.script("MAIL", "550 not yours", times=None)
    verdict = await connection.send(mail())
    assert (verdict.outcome, verdict.server_fault) == ("retry", True)
    assert "refused the sender hello@example.com: 550 not yours" in verdict.detail


@pytest.mark.parametrize("action", [HANG_UP, "421 too many messages", "452 too many messages"])
async def test_a_spent_connection_is_replaced_unnoticed(server, connection, action):
    server.script("MAIL", action)
    assert (await connection.send(mail())).outcome == "sent"
    assert (server.opened, len(server.received)) == (2, 1)


async def test_a_server_that_goes_away_is_used_again_when_it_returns(tmp_path):
    server = SmtpServer(tmp_path)
    async with server:
        connection = SmtpConnection(server.settings())
        await connection.open()
    verdict = await connection.send(mail())
    assert (verdict.outcome, verdict.server_fault) == ("retry", True)
    async with server:
        assert (await connection.send(mail())).outcome == "sent"


async def test_silence_after_the_final_dot_is_unknown(server, connection, monkeypatch):
    monkeypatch.setattr(smtp, "FINAL_TIMEOUT", 0.01)
    server.script("STORED", asyncio.Event())
    assert (await connection.send(mail())).outcome == "unknown"
    assert not connection.is_open


async def test_a_cancelled_send_leaves_no_reply_for_the_next_mail(server, connection):
    server.script("STORED", asyncio.Event())
    sending = asyncio.create_task(connection.send(mail()))
    await server.until(lambda: server.received)
    sending.cancel()
    await asyncio.wait([sending])
    assert not connection.is_open


async def test_without_smtputf8_only_those_who_need_it_fail(tmp_path):
    async with SmtpServer(tmp_path, smtputf8=False) as server:
        connection = SmtpConnection(server.settings())
        assert (await connection.send(mail("受付@example.com"))).outcome == "failed"
        assert (await connection.send(mail(sender="受付@example.com"))).server_fault
        assert (await connection.send(mail("desk@bücher.example", name="Büro"))).outcome == "sent"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"host": None}, "either host"),
        ({"maildir": "outbox"}, "either host"),
        ({"host": "smtp.example.com:587"}, "only a name"),
        ({"port": 0}, "port 0"),
        ({"connections": 0}, "connections 0"),
        ({"username": "desk"}, "both or neither"),
        ({"username": "desk", "password": Secret("x"), "security": "none"}, "unencrypted"),
        ({"sender": "desk"}, "has no @"),
    ],
)
def test_bad_mail_settings_are_refused(changes, words):
    with pytest.raises(Invalid, match=words):
        MailSettings(**{"host": "smtp.example.com"} | changes)


def test_the_port_follows_the_security():
    assert MailSettings(host="smtp.example.com").server_port == 587
    assert MailSettings(host="smtp.example.com", security="tls").server_port == 465
