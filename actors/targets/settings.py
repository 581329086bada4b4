"""What the config says about a target: the limits that all share, and the keys of each kind."""

import base64
import binascii
import random
import re
from pathlib import Path
from typing import Annotated, ClassVar, Literal
from urllib.parse import urlsplit

from msgspec import Meta

from tidewheel.actors.settings import Age, Duration, Rate, Secret, Settings
from tidewheel.errors import Invalid
from tidewheel.recipients.addresses import parse_address
from tidewheel.times import DAY, HOUR, SECOND

DEFAULT_RETENTION = Age(7 * DAY)


class Target(Settings, frozen=True, kw_only=True):
    kind: ClassVar[str] = "built-in"

    concurrency: Annotated[int, Meta(ge=1, le=10_000)] = 16
    attempts: Annotated[int, Meta(ge=1, le=1_000)] = 5
    rerun: bool = True
    backoff: Duration = Duration(10 * SECOND)
    max_backoff: Duration | None = None
    timeout: Duration | None = None
    rate: Rate | None = None
    retention: Age = DEFAULT_RETENTION
    on_failure: str | None = None

    def __post_init__(self) -> None:
        if self.timeout == 0:
            raise Invalid("timeout = 0 would stop every call; leave it out to have none")

    def delay_after(self, failures: int) -> int:
        ceiling = max(HOUR, self.backoff) if self.max_backoff is None else self.max_backoff
        doubled = self.backoff * (1 << min(failures - 1, 62))
        return int(min(ceiling, doubled * random.uniform(1, 1.25)))

    def describe(self) -> str:
        """What it calls, without anything that may be secret."""
        return ""


class ProcessTarget(Target, frozen=True, kw_only=True):
    env: dict[str, str] = {}

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in self.env.items():
            if not name or "=" in name or "\0" in name + value:
                raise Invalid(f"env: {name!r} cannot be set as an environment variable")


class CommandTarget(ProcessTarget, frozen=True, kw_only=True):
    kind = "command"

    command: Annotated[str, Meta(min_length=1)] | Annotated[list[str], Meta(min_length=1)]
    cwd: Path | None = None

    @property
    def argv(self) -> list[str]:
        return ["/bin/sh", "-c", self.command] if isinstance(self.command, str) else self.command

    def describe(self) -> str:
        return self.command if isinstance(self.command, str) else " ".join(self.command)


class PythonTarget(ProcessTarget, frozen=True, kw_only=True):
    kind = "python"

    python: str
    interpreter: str | None = None
    setup: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for key, value in (("python", self.python), ("setup", self.setup)):
            if value is not None and not re.fullmatch(r"[\w.-]+:[\w.]+", value):
                raise Invalid(f'{key} = "{value}" names no function; write "module:function"')

    def describe(self) -> str:
        return self.python


class UrlTarget(Target, frozen=True, kw_only=True):
    kind = "url"

    url: Secret
    method: Literal["POST", "PUT", "PATCH", "DELETE", "GET"] = "POST"
    headers: dict[str, Secret] = {}
    secret: Secret | None = None
    ca_file: Path | None = None
    timeout: Duration | None = Duration(30 * SECOND)

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            parts = urlsplit(self.url.value)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise Invalid("url must start with https:// or http://, then a host and a valid port")
        for name, value in self.headers.items():
            if (
                not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.A)
                or not value.value.isprintable()
            ):
                raise Invalid(f"headers: {name!r} has a character that HTTP does not allow")
        if self.ca_file and not self.ca_file.is_file():
            raise Invalid(f'ca_file = "{self.ca_file}": there is no such file')
        self.signing_key()

    def signing_key(self) -> bytes | None:
        if self.secret is None:
            return None
        try:
            text = self.secret.value.removeprefix("whsec_")
            if key := base64.b64decode(text + "=" * (-len(text) % 4), validate=True):
                return key
        except (binascii.Error, ValueError):
            pass
        raise Invalid("secret must be base64, like whsec_ and then `openssl rand -base64 32`")

    def describe(self) -> str:
        parts = urlsplit(self.url.value)
        return f"{self.method} {parts.scheme}://{parts.netloc.rpartition('@')[2]}"


class MailTarget(Target, frozen=True, kw_only=True):
    kind = "mail"

    mail: str
    subject: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        parse_address(self.mail)

    def describe(self) -> str:
        return self.mail
