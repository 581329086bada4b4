"""The settings of the four types of housekeeping job."""

from typing import Annotated

from msgspec import Meta

from tidewheel.actors.jobs.definition import Job
from tidewheel.actors.rules import Rules, check_rules


class Housekeeping(Job, frozen=True, kw_only=True):
    can_dry_run = True
    over_socket = True


class Ruled(Housekeeping, frozen=True, kw_only=True):
    rules: Rules = []

    def __post_init__(self) -> None:
        super().__post_init__()
        check_rules(self.rules)


class ArchiveMessages(Ruled, frozen=True, kw_only=True, tag="archive-messages"):
    # Take edited messages instead, as soon as they are done or cancelled.
    edited: bool = False


class DeleteMessages(Housekeeping, frozen=True, kw_only=True, tag="delete-messages"):
    pass


class RestartMessages(Ruled, frozen=True, kw_only=True, tag="restart-messages"):
    max_restarts: Annotated[int, Meta(ge=1, le=1_000_000)] = 3


class RecoverMessages(Housekeeping, frozen=True, kw_only=True, tag="recover-messages"):
    pass
