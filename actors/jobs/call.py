"""Jobs that call targets."""

from typing import Annotated, Any

import msgspec

from tidewheel.actors.jobs.definition import Job, Mode, Plan
from tidewheel.errors import Invalid, TooLarge
from tidewheel.payloads import check_finite, checked_payload


class CallJob(Job, frozen=True, kw_only=True, tag="call"):
    over_socket = True

    targets: Annotated[list[str], msgspec.Meta(min_length=1, max_length=100)]
    payload: Any = None
    mode: Mode = "sequence"
    stop_on_error: bool = True
    pipe: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pipe and self.mode != "sequence":
            raise Invalid(f'pipe needs mode = "sequence", not "{self.mode}"')
        check_finite(self.payload)
        try:
            checked_payload(msgspec.json.encode(self.payload))
        except TooLarge as error:
            raise Invalid(str(error)) from None

    def plan(self, dry_run: bool = False) -> Plan:
        payload = None if self.payload is None else msgspec.json.encode(self.payload).decode()
        return Plan(
            self.targets, payload, self.mode, self.stop_on_error, self.pipe, self.on_failure
        )
