"""One SMTP connection. It walks through the commands itself, to know how far a mail got."""

import re
import ssl
from contextlib import suppress
from functools import partial

from aiosmtplib import SMTP, SMTPAuthenticationError, SMTPException, SMTPResponse
from anyio import to_thread

from tidewheel.actors.mail.compose import Mail
from tidewheel.actors.mail.connection import MailFault, Verdict
from tidewheel.actors.mail.settings import MailSettings

CONNECT_TIMEOUT = 30.0
COMMAND_TIMEOUT = 120.0
# RFC 5321, 4.5.3.2.6: giving up sooner on a server that is still scanning invites duplicates.
FINAL_TIMEOUT = 600.0

_BROKEN = (SMTPException, OSError)
# Many servers hold back their objections to the client or the sender until a recipient is named.
_LOGIN_CODES = (530, 534, 535, 538)
_ABOUT_THE_MAILBOX = re.compile(r"[45]\.(1\.[1-36]|1\.10|2\.[12])\b")
_ABOUT_US = re.compile(
    r"^5\.(1\.[78]|4\.5)\b|relay|authenticat|\bsender\b|from address|client host|\b(helo|ehlo)\b"
    r"|not verified|(sending|daily) (quota|limit)|rate limit|throttl",
    re.IGNORECASE,
)


class SmtpConnection:
    def __init__(self, settings: MailSettings) -> None:
        self._settings = settings
        self._server = f"{settings.host}:{settings.server_port}"
        self._tls: ssl.SSLContext | None = None
        self._client: SMTP | None = None
        self._mid_mail = False

    @property
    def is_open(self) -> bool:
        return self._client is not None and self._client.is_connected

    async def open(self) -> None:
        await self._connect()

    async def send(self, mail: Mail) -> Verdict:
        try:
            client = await self._begin(mail)
            if isinstance(client, Verdict):
                return client
            return await self._hand_over(client, mail)
        except MailFault as fault:
            return Verdict.of_fault(fault)
        except _BROKEN as error:
            return Verdict("retry", f"the connection to {self._server} broke: {error}")
        finally:
            # After a break or a cancellation nobody knows which reply the server owes.
            if self._mid_mail:
                self.close()

    def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            if client.protocol is not None and client.is_connected and not self._mid_mail:
                client.protocol.write(b"QUIT\r\n")
            client.close()
        self._mid_mail = False

    async def _connect(self) -> SMTP:
        self.close()
        settings = self._settings
        if self._tls is None and settings.security != "none":
            load = partial(ssl.create_default_context, cafile=settings.ca_file)
            try:
                self._tls = await to_thread.run_sync(load)
            except OSError as error:
                raise MailFault(f"cannot read ca_file {settings.ca_file}: {error}") from None
        client = SMTP(
            hostname=settings.host,
            port=settings.server_port,
            username=settings.username,
            password=settings.password.value if settings.password else None,
            use_tls=settings.security == "tls",
            start_tls=settings.security == "starttls",
            tls_context=self._tls,
            timeout=CONNECT_TIMEOUT,
        )
        self._client = client
        try:
            await client.connect()
            if client.is_ehlo_or_helo_needed:
                await _greet(client)
        except BaseException as error:
            client.close()
            if isinstance(error, (*_BROKEN, UnicodeError)):
                raise MailFault(f"cannot use {self._server}: {error}; {_mend(error)}") from None
            raise
        return client

    async def _begin(self, mail: Mail) -> SMTP | Verdict:
        """Name the sender. A server may end a connection that is idle or has sent its share."""
        if self._client is not None and self._client.is_connected:
            with suppress(MailFault):
                return await self._name_sender(self._client, mail)
        return await self._name_sender(await self._connect(), mail)

    async def _name_sender(self, client: SMTP, mail: Mail) -> SMTP | Verdict:
        command = f"MAIL FROM:<{mail.sender}>"
        if not (mail.sender.isascii() and mail.recipient.isascii()):
            if not client.supports_extension("smtputf8"):
                lack = f"{self._server} lacks SMTPUTF8, so it takes only ASCII before the @"
                if mail.sender.isascii():
                    return Verdict("failed", lack)
                return Verdict.of_fault(f"{lack}; change from")
            command += " SMTPUTF8"
            if client.supports_extension("8bitmime"):
                command += " BODY=8BITMIME"
        self._mid_mail = True
        try:
            reply = await _ask(client, command)
        except _BROKEN as error:
            raise MailFault(f"the connection to {self._server} broke: {error}") from None
        if reply.code // 100 != 2:
            raise MailFault(f"{self._server} refused the sender {mail.sender}: {_said(reply)}")
        return client

    async def _hand_over(self, client: SMTP, mail: Mail) -> Verdict:
        reply = await _ask(client, f"RCPT TO:<{mail.recipient}>")
        if reply.code // 100 != 2:
            with suppress(*_BROKEN):
                self._mid_mail = (await _ask(client, "RSET")).code != 250
            return _refusal(reply, mail)
        reply = await _ask(client, "DATA")
        if reply.code != 354 or client.protocol is None:
            # The recipient was accepted, and the server has seen nothing of the mail.
            raise MailFault(f"{self._server} takes no mail: {_said(reply)}")
        client.protocol.write(mail.data.replace(b"\n.", b"\n..") + b".\r\n")
        try:
            reply = await client.protocol.read_response(timeout=FINAL_TIMEOUT)
        except _BROKEN as error:
            return Verdict("unknown", f"{self._server} did not answer the whole mail: {error}")
        kind = reply.code // 100
        if kind not in (2, 4, 5):
            return Verdict("unknown", f"{self._server} gave an odd answer: {_said(reply)}")
        self._mid_mail = reply.code == 421
        return Verdict("sent", _said(reply)) if kind == 2 else _refusal(reply, mail)


async def _greet(client: SMTP) -> None:
    try:
        await client.ehlo()
    except SMTPException:
        if not client.is_connected:
            raise
        await client.helo()


async def _ask(client: SMTP, command: str) -> SMTPResponse:
    return await client.execute_command(command.encode(), timeout=COMMAND_TIMEOUT)


def _refusal(reply: SMTPResponse, mail: Mail) -> Verdict:
    # Replies quote the address, and relay@example.com is no complaint about relaying.
    words = re.sub(re.escape(mail.recipient), "", reply.message, flags=re.IGNORECASE)
    about_us = _ABOUT_US.search(words) and not _ABOUT_THE_MAILBOX.match(words)
    if about_us or reply.code in (421, *_LOGIN_CODES) or reply.code // 100 not in (4, 5):
        return Verdict.of_fault(_said(reply))
    return Verdict("failed" if reply.code >= 500 else "retry", _said(reply))


def _said(reply: SMTPResponse) -> str:
    # Bytes that were not UTF-8 arrive as lone surrogates, which could not be stored.
    text = reply.message[:500].encode(errors="replace").decode()
    return f"{reply.code} {text}".replace("\n", " ")


def _mend(error: BaseException) -> str:
    if isinstance(error, SMTPAuthenticationError):
        return "check username and password"
    if isinstance(error.__cause__, ssl.SSLCertVerificationError):
        return "check host, or name the authority that signed its certificate in ca_file"
    return "check host, port and security"
