"""A real SMTP server on loopback, in the test's own event loop, that misbehaves on request.

async with SmtpServer(tmp_path, security="starttls", login=("desk", "secret")) as server:
    server.script("RCPT", "550 5.1.1 no such user", to="gone@example.com")
    ...  # send with server.settings(), or write server.table() into a config file
    await server.until(lambda: len(server.received) == 3)
"""

import asyncio
import email
import email.policy
import math
import ssl
import time
from collections import Counter
from dataclasses import dataclass, field

import trustme
from aiosmtpd.smtp import SMTP, AuthResult

from tidewheel.actors.mail.settings import MailSettings
from tidewheel.actors.settings import Secret

HANG_UP = "hang up"


def parse(data):
    return email.message_from_string(data.decode().replace("\r\n", "\n"), policy=email.policy.SMTP)


@dataclass
class Received:
    sender: str
    recipient: str
    data: bytes
    encrypted: bool
    authenticated: bool
    at: float = field(default_factory=time.time)

    @property
    def message(self):
        return parse(self.data)


@dataclass
class _Step:
    stage: str
    action: object
    to: str | None
    times: float


class SmtpServer:
    def __init__(self, folder, *, security="none", login=None, smtputf8=True, name="127.0.0.1"):
        """`name` is what the certificate is for."""
        self.received = []
        self.reached = Counter()  # how often each stage was reached
        self.opened = 0
        self.most_open = 0
        self.open = set()
        self.port = 0
        self.security = security
        self.login = login
        self.ca_file = None
        self._smtputf8 = smtputf8
        self._steps = []
        self._changed = asyncio.Event()
        self._tls = None
        if security != "none":
            authority = trustme.CA()
            self.ca_file = folder / "mail-ca.pem"
            authority.cert_pem.write_to_path(self.ca_file)
            self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert(name).configure_cert(self._tls)

    async def __aenter__(self):
        """Listen. A server that is entered again keeps its port."""
        self._listener = await asyncio.get_running_loop().create_server(
            lambda: _Session(self),
            "127.0.0.1",
            self.port,
            ssl=self._tls if self.security == "tls" else None,
        )
        self.port = self._listener.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._listener.close()
        await self.hang_up()

    def table(self):
        """The [mail] keys that reach this server."""
        table = {"host": "127.0.0.1", "port": self.port, "security": self.security}
        if self.ca_file:
            table["ca_file"] = str(self.ca_file)
        if self.login:
            table["username"], table["password"] = self.login
        return table

    def settings(self, **changes):
        table = self.table() | {"ca_file": self.ca_file} | changes
        if table.get("password"):
            table["password"] = Secret(table["password"])
        return MailSettings(**table)

    def script(self, stage, action, *, to=None, times=1):
        """At `stage`, give the reply `action`, or HANG_UP, or wait for an asyncio.Event.

        The stages are MAIL, RCPT, DATA (the command), BODY (the mail has come but is not kept
        yet) and STORED (it is kept but not answered yet). `times=None` is for ever.
        """
        self._steps.append(_Step(stage, action, to, math.inf if times is None else times))

    async def until(self, condition, timeout=30):
        async with asyncio.timeout(timeout):
            while not condition():
                self._changed.clear()
                await self._changed.wait()

    async def hang_up(self):
        for session in list(self.open):
            session.drop()
        await self.until(lambda: not self.open)

    async def handle_MAIL(self, smtp, session, envelope, address, options):
        if reply := await self._play("MAIL", smtp, None):
            return reply
        envelope.mail_from = address
        return "250 OK"

    async def handle_RCPT(self, smtp, session, envelope, address, options):
        if reply := await self._play("RCPT", smtp, address):
            return reply
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, smtp, session, envelope):
        (to,) = envelope.rcpt_tos
        if reply := await self._play("BODY", smtp, to):
            return reply
        encrypted = smtp.transport.get_extra_info("ssl_object") is not None
        self.received.append(
            Received(
                envelope.mail_from, to, envelope.content, encrypted, bool(session.authenticated)
            )
        )
        return await self._play("STORED", smtp, to) or "250 OK queued"

    async def _play(self, stage, smtp, to):
        self.reached[stage] += 1
        self._changed.set()
        for step in self._steps:
            if step.stage == stage and step.times > 0 and step.to in (None, to):
                step.times -= 1
                if isinstance(step.action, asyncio.Event):
                    await step.action.wait()
                    return None
                if step.action == HANG_UP:
                    smtp.transport.abort()
                    await asyncio.Future()  # aiosmtpd cancels this once the connection is gone
                return step.action
        return None

    def _authenticate(self, smtp, session, envelope, mechanism, given):
        login = (given.login.decode(), given.password.decode())
        return AuthResult(success=login == self.login, handled=False)


class _Session(SMTP):
    def __init__(self, server):
        starttls = server.security == "starttls"
        super().__init__(
            server,
            hostname="localhost",
            enable_SMTPUTF8=server._smtputf8,
            tls_context=server._tls if starttls else None,
            require_starttls=starttls,
            authenticator=server._authenticate,
            # aiosmtpd counts only STARTTLS as encryption.
            auth_require_tls=starttls,
            loop=asyncio.get_running_loop(),
        )
        self._auth_required = server.login is not None
        self._server = server

    def connection_made(self, transport):
        super().connection_made(transport)
        server = self._server
        server.opened += self not in server.open  # this is called again after STARTTLS
        server.open.add(self)
        server.most_open = max(server.most_open, len(server.open))
        server._changed.set()

    def connection_lost(self, error):
        super().connection_lost(error)
        self._gone()

    def _gone(self):
        self._server.open.discard(self)
        self._server._changed.set()

    def drop(self):
        self.transport.abort()
        # aiosmtpd never hears of a connection that ends during the STARTTLS handshake.
        if self._tls_protocol is not None and self.session.ssl is None:
            self._handler_coroutine.cancel()
            self._gone()

    async def smtp_DATA(self, arg):
        to = next(iter(self.envelope.rcpt_tos), None)
        if reply := await self._server._play("DATA", self, to):
            await self.push(reply)
        else:
            await super().smtp_DATA(arg)
