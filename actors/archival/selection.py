"""Which parents are due, as SQL that both back ends accept."""

from typing import Literal

import msgspec

from tidewheel.actors.archival.family import PERIOD, Family, listed, quote
from tidewheel.actors.archival.settings import Partition

Standing = Literal["due", "unreadable", "restored", "newest"]

STAYING: dict[Standing, str] = {
    "unreadable": "the date cannot be read; mend it, or set date_format",
    "restored": "restored by hand; `tables restore --release` lets it go again",
    "newest": "owns a table's highest id, which SQLite would reuse; it goes once there is a newer",
}

# Keeps a subquery from being merged into its caller, which would compute its columns repeatedly.
_FENCE = f"LIMIT {2**62} OFFSET 0"


class Span(msgspec.Struct, frozen=True):
    """A range of keys. Each end is SQL that the database wrote, so any type of key is exact."""

    after: str | None = None
    through: str | None = None

    def holds(self, columns: list[str], alias: str) -> str:
        tests = [f"{alias}.{quote(name)} IS NOT NULL" for name in columns]
        if self.after is not None:
            tests.append(f"({listed(columns, alias)}) > ({self.after})")
        if self.through is not None:
            tests.append(f"({listed(columns, alias)}) <= ({self.through})")
        return " AND ".join(tests)


class Selection(msgspec.Struct, frozen=True, kw_only=True):
    """A family, with a back end's expressions over its root table."""

    family: Family
    where: str | None
    old: str  # whether the date is before the cutoff; null if it cannot be read
    period: str
    holds: dict[Standing, str]  # conditions that keep an old family where it is
    key_literal: str  # the key, written as an end of a `Span`

    @property
    def alias(self) -> str:
        return quote(self.family.root.table.name)

    @property
    def table(self) -> str:
        return f"{self.family.root.table.sql} AS {self.alias}"

    @property
    def order(self) -> str:
        return ", ".join(term.sql(self.alias) for term in self.family.key)

    @property
    def wanted(self) -> str:
        dated = f"{self.alias}.{quote(self.family.date.name)} IS NOT NULL"
        # The line break ends a trailing comment.
        return f"{dated} AND ({self.where}\n)" if self.where else dated

    @property
    def due(self) -> str:
        return " AND ".join([self.wanted, self.old, *(f"NOT ({x})" for x in self.holds.values())])

    def within(self, span: Span) -> str:
        return span.holds([term.column for term in self.family.key], self.alias)

    def nth_key(self, span: Span, number: int) -> str:
        keys = (
            f"SELECT {listed((term.column for term in self.family.key), self.alias)} "
            f"FROM {self.table} WHERE {self.within(span)} "
            f"ORDER BY {self.order} LIMIT 1 OFFSET {number - 1}"
        )
        return f"SELECT {self.key_literal} FROM ({keys}) AS {self.alias}"

    def last_key(self, parents: str) -> str:
        backwards = ", ".join(f"{term.sql(self.alias)} DESC" for term in self.family.key)
        last = f"SELECT * FROM {parents} AS {self.alias} ORDER BY {backwards} LIMIT 1"
        return f"SELECT {self.key_literal} FROM ({last}) AS {self.alias}"

    def parents(self, span: Span, limit: int = 2**62) -> str:
        """The first due parents of `span`: their anchors and their period."""
        return (
            f"SELECT {listed(self.family.anchors, self.alias)}, {self.period} AS {PERIOD} "
            f"FROM {self.table} WHERE {self.within(span)} AND {self.due} "
            f"ORDER BY {self.order} LIMIT {limit} OFFSET 0"
        )

    def census(self, span: Span) -> str:
        """One row: how many families are due, then how many stay for each reason of `STAYING`."""
        holds = "".join(f"WHEN {test} THEN '{name}' " for name, test in self.holds.items())
        free = f"CASE {holds}ELSE 'due' END" if holds else "'due'"
        standing = (
            f"CASE {self.old} WHEN 1 = 1 THEN {free} WHEN 1 = 0 THEN '' ELSE 'unreadable' END"
        )
        counts = ", ".join(f"count(*) FILTER (WHERE s = '{name}')" for name in ("due", *STAYING))
        return (
            f"SELECT {counts} FROM (SELECT {standing} AS s FROM {self.table} "
            f"WHERE {self.within(span)} AND {self.wanted} {_FENCE}) AS standings"
        )


def period_name(period: object, partition: Partition) -> str:
    """Such as "2021-03", from that or from the period's first day."""
    return str(period)[: {"day": 10, "month": 7, "year": 4}[partition]]


def where_probes(where: str) -> list[str]:
    """Conditions that all parse only if `where` cannot break out of its parentheses."""
    return [f"({where}\n)", f"CASE WHEN {where}\n THEN 1 = 1 END"]
