"""A job of the type "greeting"."""

from datetime import time
from pathlib import Path

import msgspec

from tidewheel.actors.jobs.definition import Job, Plan
from tidewheel.calendar.occasions import Occasion, parse_local_time, parse_occasion
from tidewheel.errors import Invalid
from tidewheel.recipients.addresses import parse_mailbox


class Greeting(Job, frozen=True, kw_only=True, tag="greeting"):
    list: str
    occasions: tuple[str, ...]
    local_time: str = "00:00"
    sender: str | None = msgspec.field(default=None, name="from")
    subject: str
    text: str | None = None
    text_file: Path | None = None
    html: str | None = None
    html_file: Path | None = None
    unsubscribe_url: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.every is not None or self.cron is not None:
            key = "every" if self.cron is None else "cron"
            raise Invalid(f"a greeting goes out on its occasions, at local_time; remove {key}")
        if self.jitter or self.max_lateness or (self.overlap, self.missed) != ("skip", "once"):
            raise Invalid("jitter, max_lateness, overlap and missed do not apply to a greeting")
        for key, value in (("list", self.list), ("subject", self.subject)):
            if not value.strip():
                raise Invalid(f"{key} is blank; a greeting needs one")
        names = [occasion.name for occasion in self.parsed_occasions()]
        if not names:
            raise Invalid("occasions is empty; give one like 'march-equinox' or '12-31'")
        if twice := [name for name in names if names.count(name) > 1]:
            raise Invalid(f"the occasion {twice[0]!r} is listed twice; remove one")
        self.parsed_local_time()
        if self.sender is not None:
            parse_mailbox(self.sender)
        if (self.text is None) == (self.text_file is None):
            raise Invalid("give either text or text_file; every mail needs a plain version")
        if self.html is not None and self.html_file is not None:
            raise Invalid("give either html or html_file, not both")
        if self.unsubscribe_url is not None and not self.unsubscribe_url.startswith("https://"):
            raise Invalid(
                f"unsubscribe_url {self.unsubscribe_url!r:.80} must start with https://, "
                "or mail programs will not offer one-click unsubscribing"
            )

    def describe_schedule(self) -> str:
        names = ", ".join(occasion.name for occasion in self.parsed_occasions())
        return f"{names} at {self.local_time} local, to {self.list}"

    def plan(self, dry_run: bool = False) -> Plan:
        """The pool adds a message for each zone."""
        return Plan([], on_failure=self.on_failure)

    def parsed_occasions(self) -> tuple[Occasion, ...]:
        return tuple(map(parse_occasion, self.occasions))

    def parsed_local_time(self) -> time:
        return parse_local_time(self.local_time)
