"""Which messages a rule, a listing or a bulk change is about."""

from tidewheel.actors.settings import Settings
from tidewheel.errors import Invalid, unknown
from tidewheel.wire import State

FIELDS = ("target", "key", "error", "job")
HEADER = "headers."


class Condition(Settings, frozen=True, kw_only=True, omit_defaults=True):
    field: str
    equals: str | None = None
    contains: str | None = None

    def __post_init__(self) -> None:
        if self.field not in FIELDS and not (
            self.field.startswith(HEADER) and self.field != HEADER
        ):
            raise Invalid(unknown("field", self.field, (*FIELDS, f"{HEADER}NAME")))
        if (self.equals is None) == (self.contains is None):
            raise Invalid(f"the condition on {self.field!r} needs either equals or contains")
        if self.contains == "":
            raise Invalid(f"the condition on {self.field!r} has an empty contains; give some text")


# Any rule may match; all of a rule's conditions must. No rules at all match everything.
Rules = list[list[Condition]]


class Filter(Settings, frozen=True, kw_only=True):
    target: str | None = None
    state: State | None = None
    key: str | None = None
    job: str | None = None
    run: int | None = None
    where: list[Condition] = []
