"""What every way of sending mail offers, and what can come of a send."""

from typing import Literal, Protocol

import msgspec

from tidewheel.actors.mail.compose import Mail


class MailFault(Exception):
    """The server or the set-up is at fault, not any recipient. Nothing was sent."""


class Verdict(msgspec.Struct, frozen=True):
    """What became of one mail.

    sent: it was taken. failed: it was refused for good. retry: it was certainly not taken, and
    may be later. unknown: it may have been taken, so sending it again may deliver it twice.

    `server_fault` marks a retry that says nothing about the recipient and should cost no attempt.
    """

    outcome: Literal["sent", "failed", "retry", "unknown"]
    detail: str = ""
    server_fault: bool = False

    @classmethod
    def of_fault(cls, fault: object) -> "Verdict":
        return cls("retry", str(fault), server_fault=True)


class Connection(Protocol):
    """Carries one mail at a time, and can be opened again after it closes."""

    @property
    def is_open(self) -> bool: ...

    async def open(self) -> None:
        """Get ready to send, or raise `MailFault`."""

    async def send(self, mail: Mail) -> Verdict:
        """Every failure is a verdict. If this is cancelled, the outcome is unknown."""

    def close(self) -> None: ...
