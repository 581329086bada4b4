"""The [mail] table."""

from pathlib import Path
from typing import Literal

import msgspec

from tidewheel.actors.settings import Rate, Secret, Settings
from tidewheel.errors import Invalid
from tidewheel.recipients.addresses import parse_mailbox

_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_THIS_HOST = ("localhost", "127.0.0.1", "::1")


class MailSettings(Settings, frozen=True, kw_only=True):
    host: str | None = None
    port: int | None = None
    security: Literal["starttls", "tls", "none"] = "starttls"
    username: str | None = None
    password: Secret | None = None
    ca_file: Path | None = None
    maildir: Path | None = None
    connections: int = 4
    rate: Rate | None = None
    sender: str | None = msgspec.field(default=None, name="from")

    def __post_init__(self) -> None:
        if bool(self.host) == (self.maildir is not None):
            raise Invalid("give either host, to send through a server, or maildir, to write files")
        if self.host and (self.host.count(":") == 1 or any(c in self.host for c in "/@ \r\n")):
            raise Invalid(
                f"host {self.host!r} must be only a name, like 'smtp.example.com'; "
                "port and security have keys of their own"
            )
        if self.port is not None and not 0 < self.port < 65536:
            raise Invalid(f"port {self.port} must be between 1 and 65535")
        if not 0 < self.connections <= 256:
            raise Invalid(f"connections {self.connections} must be between 1 and 256")
        if (self.username is None) != (self.password is None):
            raise Invalid("username and password go together; give both or neither")
        if self.password and self.security == "none" and self.host not in (None, *_THIS_HOST):
            raise Invalid(
                f"security 'none' would send the password to {self.host} unencrypted; "
                "use 'starttls' or 'tls'"
            )
        if self.sender is not None:
            parse_mailbox(self.sender)

    @property
    def server_port(self) -> int:
        return self.port or _PORTS[self.security]
