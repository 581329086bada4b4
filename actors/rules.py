"""Which messages a rule, a listing or a bulk change is about."""

from typing import Annotated

from msgspec import Meta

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


# The limits keep the SQL within the depth that SQLite accepts.
Conditions = Annotated[list[Condition], Meta(max_length=100)]
# Any rule may match; all of a rule's conditions must. No rules at all match everything.
Rules = Annotated[list[Conditions], Meta(max_length=100)]


def check_rules(rules: Rules) -> None:
    if [] in rules:
        raise Invalid(
            f"rules[{rules.index([])}] is empty, so it would match every message; "
            "give it a condition, or leave out rules"
        )


class Filter(Settings, frozen=True, kw_only=True):
    target: str | None = None
    state: State | None = None
    key: str | None = None
    job: str | None = None
    run: Annotated[int, Meta(ge=0, le=(1 << 63) - 1)] | None = None
    where: Conditions = []
