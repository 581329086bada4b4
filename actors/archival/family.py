"""A job's tables as the catalog describes them, and the SQL that joins a family together."""

from collections.abc import Callable, Iterable

import msgspec

# The columns that an archive table has besides the source's.
BATCH = "tidewheel_batch"
PERIOD = "tidewheel_period"
ROWID = "tidewheel_rowid"


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def listed(columns: Iterable[str], alias: str = "") -> str:
    return ", ".join(f"{alias}.{quote(name)}" if alias else quote(name) for name in columns)


def rowid_name(columns: Iterable[str]) -> str:
    """SQLite: the first of the rowid's names that no column has taken, if there is one."""
    taken = set(map(str.lower, columns))
    return next((name for name in ("rowid", "_rowid_", "oid") if name not in taken), "")


class Column(msgspec.Struct, frozen=True):
    name: str
    type: str  # as the archive declares it
    nullable: bool
    generated: bool


class Term(msgspec.Struct, frozen=True):
    """A column of an index. Only SQLite needs to be told its collation."""

    column: str
    collation: str = ""

    @property
    def collate(self) -> str:
        return f" COLLATE {quote(self.collation)}" if self.collation else ""

    def sql(self, alias: str = "") -> str:
        return listed([self.column], alias) + self.collate

    def equals(self, alias: str, value: str) -> str:
        # The plus drops the value's affinity, which could keep SQLite from using the index.
        plus = "+" if self.collation else ""
        return f"{alias}.{quote(self.column)} = {plus}{value}{self.collate}"


class Index(msgspec.Struct, frozen=True):
    """A whole-table index, as far as its terms are plain columns."""

    terms: tuple[Term, ...]
    unique: bool
    primary: bool

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(term.column for term in self.terms)


class Reference(msgspec.Struct, frozen=True):
    """A foreign key into a table."""

    name: str
    table: str  # as `Table.sql`
    columns: tuple[str, ...]
    targets: tuple[str, ...]


class Table(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    sql: str  # qualified and quoted
    columns: tuple[Column, ...]
    indexes: tuple[Index, ...]
    references: tuple[Reference, ...]
    delete_triggers: tuple[str, ...]
    rowid: str = ""  # SQLite: a name for the rowid, which is a column's if one stands for it
    reuses_ids: bool = False

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def primary(self) -> tuple[Term, ...]:
        return next(index.terms for index in self.indexes if index.primary)

    def column(self, name: str) -> Column:
        return self.columns[self.column_names.index(name)]


class Member(msgspec.Struct, frozen=True):
    """A table of the family. The root is linked, by its key, to the parents picked for a batch."""

    table: Table
    parent: "Member | None"
    link: tuple[Term, ...]  # its own columns, as its index has them
    targets: tuple[Term, ...]  # the parent's, as the parent's unique index has them

    def linked(self, alias: str, parent: str) -> str:
        return " AND ".join(
            term.equals(alias, f"{parent}.{quote(target.column)}")
            for own, target in zip(self.link, self.targets, strict=True)
            for term in comparisons(own, target)
        )


def comparisons(own: Term, target: Term) -> list[Term]:
    """The index's collation finds a link's rows; the parent's decides whose they are."""
    return list(dict.fromkeys([own, Term(own.column, target.collation)]))


class Join(msgspec.Struct, frozen=True):
    """The rows `t` of one table that belong to some parents `p`."""

    above: str
    table: str
    condition: str

    def __str__(self) -> str:
        # SQLite keeps the order of a CROSS JOIN, so it always starts from the few parents.
        return f"{self.above} CROSS JOIN {self.table} WHERE {self.condition}"


class Family(msgspec.Struct, frozen=True):
    members: tuple[Member, ...]  # each after its parent
    date: Column

    @property
    def root(self) -> Member:
        return self.members[0]

    @property
    def key(self) -> tuple[Term, ...]:
        return self.root.link

    @property
    def key_columns(self) -> str:
        return listed(term.column for term in self.key)

    @property
    def anchors(self) -> list[str]:
        """The root's columns that are enough to find the whole family."""
        links = (member.targets for member in self.members if member.parent in (None, self.root))
        return list(dict.fromkeys(term.column for terms in links for term in terms))

    @property
    def has_triggers(self) -> bool:
        return any(member.table.delete_triggers for member in self.members)

    def join(
        self, member: Member, parents: str, archive: Callable[[Table], str] | None = None
    ) -> Join:
        """Find `member`'s rows from `parents`, a relation with the `anchors`.

        In an `archive`, where a key may recur, `parents` also has the batch and the period.
        """
        path = [member]
        while (parent := path[0].parent) and parent.parent:
            path.insert(0, parent)
        sources, tests, above = [f"{parents} AS p"], [], "p"
        for depth, step in enumerate(path):
            alias = "t" if step is member else f"t{depth}"
            sources.append(f"{archive(step.table) if archive else step.table.sql} AS {alias}")
            tests.append(step.linked(alias, above))
            if archive:
                tests += (f"{alias}.{name} = p.{name}" for name in (BATCH, PERIOD))
            above = alias
        return Join(" CROSS JOIN ".join(sources[:-1]), sources[-1], " AND ".join(tests))


def count_strays(member: Member, archived_parents: str) -> str:
    """SQL that counts `member`'s live rows whose parent is among the archived and not live."""
    assert member.parent
    same = " AND ".join(term.equals("live", f"a.{quote(term.column)}") for term in member.targets)
    return (
        f"SELECT count(*) FROM {archived_parents} AS a CROSS JOIN {member.table.sql} AS stray "
        f"WHERE {member.linked('stray', 'a')} AND NOT EXISTS "
        f"(SELECT 1 FROM {member.parent.table.sql} AS live WHERE {same} "
        # Naming the stray puts this test after the join, where it almost never runs.
        f"AND stray.{quote(member.link[0].column)} IS NOT NULL)"
    )
