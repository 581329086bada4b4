"""What an event looks like, and how readers choose among them."""

import time
from typing import Any, Literal, get_args

import msgspec

from tidewheel.times import to_datetime

Level = Literal["debug", "info", "warning", "error"]
Event = dict[str, Any]

LEVELS: tuple[Level, ...] = get_args(Level)
RANKS: dict[str, int] = {level: rank for rank, level in enumerate(LEVELS)}

encode = msgspec.json.Encoder(enc_hook=str).encode


class Selection(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    level: Level = "debug"
    target: str | None = None
    job: str | None = None
    run: int | None = None
    message: int | None = None

    def matches(self, event: Event) -> bool:
        return (
            RANKS.get(event["level"], 0) >= RANKS[self.level]
            and self.target in (None, event.get("target"))
            and self.job in (None, event.get("job"))
            and self.run in (None, event.get("run"))
            and self.message in (None, event.get("message"))
        )


class Events(msgspec.Struct, frozen=True):
    events: list[Event]


class EventPage(Events, frozen=True):
    # The `seq` of the newest event in the file, chosen or not.
    last: int


def make_event(level: str, name: str, /, **fields: object) -> Event:
    at = to_datetime(time.time_ns() // 1000).isoformat(timespec="microseconds")
    present = {key: value for key, value in fields.items() if value is not None}
    return {"at": f"{at[:-6]}Z", "level": level, "event": name} | present


def dropped(count: int) -> Event:
    """Stands in the place of events that a reader will never get."""
    return make_event("warning", "log.dropped", count=count)
