"""Before anything moves: build the family from the catalog, refusing whatever is unsafe."""

from collections.abc import Iterable, Mapping

from tidewheel.actors.archival.family import (
    BATCH,
    PERIOD,
    ROWID,
    Family,
    Member,
    Reference,
    Table,
    Term,
    listed,
    quote,
)
from tidewheel.actors.archival.settings import ArchiveTables, Child, names
from tidewheel.errors import Invalid, unknown

PASSED = (
    "every table and column exists, and `where` parses",
    "the key is unique and never null",
    "every child link has an index",
    "every foreign key into the family is a declared child link",
    "every delete trigger is allowed by name",
    "the archive is not the source",
)


def table_names(job: ArchiveTables) -> list[str]:
    return [job.table, *(child.table for child in job.children)]


def spelling(name: str, known: Iterable[str]) -> str | None:
    """How the catalog spells `name`: exactly so, or else in just one other letter case."""
    alike = [each for each in known if each.lower() == name.lower()]
    return name if name in alike else alike[0] if len(alike) == 1 else None


def build_family(job: ArchiveTables, tables: Mapping[str, Table]) -> Family:
    """`tables` has each of `table_names`."""
    _check_names([tables[name] for name in table_names(job)])
    root = tables[job.table]
    key = _unique_key(root, _columns(root, names(job.key)), "key")
    for term in key:
        if root.column(term.column).nullable:
            raise Invalid(
                f"the key column {term.column!r} of {root.name!r} can be null; "
                "make it NOT NULL, or name another key"
            )
    members = {job.table: Member(root, None, key, key)}
    waiting = list(job.children)
    while waiting:
        child = next((each for each in waiting if (each.parent or job.table) in members), None)
        if child is None:
            lost = waiting[0]
            raise Invalid(
                f"the child {lost.table!r} does not lead up to {job.table!r}: "
                + unknown("parent", lost.parent or "", members)
            )
        waiting.remove(child)
        members[child.table] = _link(child, tables[child.table], members[child.parent or job.table])
    (date,) = _columns(root, [job.date_column])
    family = Family(tuple(members.values()), root.column(date))
    for member in family.members:
        _check_references(member, family)
        _check_triggers(member.table, job)
    return family


def numbers_need_a_format(family: Family) -> Invalid:
    return Invalid(
        f"the date column {family.date.name!r} holds numbers; "
        "set date_format to 'unix', 'unix-ms' or 'julian'"
    )


def bad_where(job: ArchiveTables, reason: object) -> Invalid:
    return Invalid(
        f"where = {job.where!r:.200} is not a condition on {job.table!r} ({reason}); "
        "write one SQL expression, with text in single quotes"
    )


def is_link(reference: Reference, member: Member) -> bool:
    """Whether the foreign key says what `member`'s link to its parent says."""
    declared = {
        (own.column, to.column) for own, to in zip(member.link, member.targets, strict=True)
    }
    pairs = set(zip(reference.columns, reference.targets, strict=False))
    return reference.table == member.table.sql and pairs == declared


def _check_names(tables: list[Table]) -> None:
    for at, table in enumerate(tables):
        if table.name in (earlier.name for earlier in tables[:at]):
            raise Invalid(
                f"the table {table.name!r} is in the family twice; a row can have only one parent, "
                "so list each table once"
            )
        if table.name.lower().startswith("tidewheel_"):
            raise Invalid(f"the table {table.name!r} has a name that Tidewheel keeps for its own")
        for name in table.column_names:
            if name.lower() in (BATCH, PERIOD, ROWID):
                raise Invalid(
                    f"{table.name!r} has a column {name!r}, which the archive needs for itself; "
                    "rename it, and do not archive an archive"
                )


def _columns(table: Table, wanted: Iterable[str]) -> tuple[str, ...]:
    found = []
    for name in wanted:
        if (column := spelling(name, table.column_names)) is None:
            raise Invalid(f"in {table.name!r}: {unknown('column', name, table.column_names)}")
        found.append(column)
    return tuple(found)


def _unique_key(table: Table, columns: tuple[str, ...], setting: str) -> tuple[Term, ...]:
    """The terms of the unique index on `columns`, or of the primary key if none are given."""
    for index in sorted(table.indexes, key=lambda index: not index.primary):
        if not columns and index.primary:
            return index.terms
        if index.unique and sorted(index.columns) == sorted(columns):
            return tuple(index.terms[index.columns.index(name)] for name in columns)
    if not columns:
        raise Invalid(f"{table.name!r} has no primary key; name a unique one with `{setting}`")
    raise Invalid(
        f"({listed(columns)}) is not a unique key of {table.name!r}; name another with "
        f"`{setting}`, or run: {_create_index(table, map(Term, columns), 'UNIQUE ')}"
    )


def _link(child: Child, table: Table, parent: Member) -> Member:
    columns = _columns(table, names(child.column))
    wanted = _columns(parent.table, names(child.references))
    for reference in parent.table.references:
        same = reference.table == table.sql and sorted(reference.columns) == sorted(columns)
        if same and not wanted and len(reference.targets) == len(columns):
            wanted = tuple(reference.targets[reference.columns.index(name)] for name in columns)
    if wanted or parent.parent:
        targets = _unique_key(parent.table, wanted, "references")
    else:
        targets = parent.link
    if len(targets) != len(columns):
        raise Invalid(
            f"the child {table.name!r} links by ({listed(columns)}), but the key of "
            f"{parent.table.name!r} is ({listed(term.column for term in targets)}); "
            "give one column for each"
        )
    if not wanted and (kind := _polymorphic_by(table, columns)):
        raise Invalid(
            f"{columns[0]!r} of {table.name!r} refers to the table that {kind!r} names, so other "
            f"tables' rows would move too; if it only ever refers to {parent.table.name!r}, "
            "say so with `references`"
        )
    needed = [Term(name, to.collation) for name, to in zip(columns, targets, strict=True)]
    for index in table.indexes:
        leading = {term.column: term for term in index.terms[: len(columns)]}
        # Values that are equal byte for byte are equal under any collation, so any index serves.
        if all(
            term.column in leading and term.collation in ("BINARY", leading[term.column].collation)
            for term in needed
        ):
            return Member(table, parent, tuple(leading[name] for name in columns), targets)
    raise Invalid(
        f"the link from {table.name!r} to {parent.table.name!r} has no index, so each batch would "
        f"read the whole table under lock; run: {_create_index(table, needed)}"
    )


def _polymorphic_by(table: Table, link: tuple[str, ...]) -> str | None:
    """The column that completes the link, as Rails and Django write one that may lead anywhere."""
    kind = "content_type_id" if link == ("object_id",) else link[0].removesuffix("_id") + "_type"
    return kind if len(link) == 1 and kind in table.column_names else None


def _create_index(table: Table, terms: Iterable[Term], kind: str = "") -> str:
    terms = list(terms)
    name = quote("_".join([table.name, *(term.column for term in terms)]))
    columns = ", ".join(term.sql().removesuffix(' COLLATE "BINARY"') for term in terms)
    return f"CREATE {kind}INDEX {name} ON {table.sql.removeprefix('main.')} ({columns});"


def _check_references(member: Member, family: Family) -> None:
    children = [each for each in family.members if each.parent is member]
    for reference in member.table.references:
        if any(is_link(reference, child) for child in children):
            continue
        inside = any(reference.table == each.table.sql for each in family.members)
        mend = (
            "a table has only one link in a family, so drop that constraint"
            if inside
            else "add that table to `children`, or drop the constraint"
        )
        raise Invalid(
            f"the foreign key {reference.name} of {reference.table.removeprefix('main.')} "
            f"({listed(reference.columns)}) refers to {member.table.name!r} and is not a declared "
            f"child link, so moving rows could destroy or orphan others; {mend}"
        )


def _check_triggers(table: Table, job: ArchiveTables) -> None:
    for name in table.delete_triggers:
        if name not in job.allow_triggers:
            raise Invalid(
                f"the trigger {name!r} fires when rows of {table.name!r} are deleted; "
                f"if it should fire for archived rows too, add {name!r} to allow_triggers"
            )
