"""Reads a job's tables from SQLite's catalog, and checks what only SQLite can get wrong."""

import re
import sqlite3
from itertools import groupby, takewhile

from tidewheel.actors.archival import checks
from tidewheel.actors.archival.family import (
    Column,
    Family,
    Index,
    Reference,
    Table,
    Term,
    quote,
    rowid_name,
)
from tidewheel.actors.archival.selection import where_probes
from tidewheel.actors.archival.settings import ArchiveTables
from tidewheel.actors.archival.sqlite.connection import Connection
from tidewheel.errors import Invalid, unknown

# Text, quoted names and comments: the parts of a statement in which a keyword is not one.
_QUOTED = re.compile(
    r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|`(?:[^`]|``)*`|\[[^]]*]|--[^\n]*|/\*.*?(?:\*/|$)""", re.DOTALL
)
_AFFINITIES = {
    "INT": "INTEGER",
    "CHAR|CLOB|TEXT": "TEXT",
    "BLOB|^$": "BLOB",
    "REAL|FLOA|DOUB": "REAL",
}


def read_family(source: Connection, job: ArchiveTables) -> Family:
    tables = {name: _read_table(source, name) for name in checks.table_names(job)}
    family = checks.build_family(job, tables)
    _check_where(source, job, family.root.table)
    _check_link_types(source, family)
    if family.date.type in ("INTEGER", "REAL", "NUMERIC", "BLOB") and not job.date_format:
        date = quote(family.date.name)
        sample = f"SELECT {date} FROM {family.root.table.sql} LIMIT 1000"
        kinds = {kind for (kind,) in source.rows(f"SELECT DISTINCT typeof({date}) FROM ({sample})")}
        if kinds & {"integer", "real"} and "text" not in kinds:
            raise checks.numbers_need_a_format(family)
    return family


def _read_table(source: Connection, wanted: str) -> Table:
    known = {
        name: (kind, without_rowid, strict)
        for name, kind, without_rowid, strict in source.rows(
            "SELECT name, type, wr, strict FROM pragma_table_list "
            "WHERE schema = 'main' AND name NOT LIKE 'sqlite!_%' ESCAPE '!'"
        )
    }
    if (name := checks.spelling(wanted, known)) is None:
        raise Invalid(unknown("table", wanted, known))
    kind, without_rowid, strict = known[name]
    if kind != "table":
        raise Invalid(f"{name!r} is not an ordinary table (it is a {kind}); name one that is")
    described = source.rows(
        "SELECT name, type, \"notnull\", pk, hidden FROM pragma_table_xinfo(?, 'main')", [name]
    )
    sql = f"main.{quote(name)}"
    indexes = _read_indexes(source, name)
    primary = [column for column, _, _, position, _ in described if position]
    # A primary key that needs no index is the rowid under another name.
    rowid = primary[0] if primary and not any(index.primary for index in indexes) else ""
    definition = source.value(
        "SELECT sql FROM main.sqlite_master WHERE type = 'table' AND name = ?", [name]
    )
    reuses_ids = bool(rowid) and "AUTOINCREMENT" not in _keywords(definition)
    if rowid:
        indexes.append(Index((Term(rowid, "BINARY"),), unique=True, primary=True))
    elif not without_rowid and not (rowid := rowid_name(column for column, *_ in described)):
        raise Invalid(f"columns of {name!r} hide its rowid; rename rowid, _rowid_ or oid")

    def nullable(column: str) -> bool:
        # Few schemas declare a key NOT NULL, and its index tells at once whether it ever is.
        if not any(index.unique and column in index.columns for index in indexes):
            return True
        return bool(source.value(f"SELECT 1 FROM {sql} WHERE {quote(column)} IS NULL LIMIT 1"))

    return Table(
        name=name,
        sql=sql,
        columns=tuple(
            Column(column, _affinity(declared, strict), not required and nullable(column), hide > 1)
            for column, declared, required, _, hide in described
        ),
        indexes=tuple(indexes),
        references=_read_references(source, name, [column for column, *_ in described], indexes),
        delete_triggers=_read_delete_triggers(source, name),
        rowid=rowid,
        reuses_ids=reuses_ids,
    )


def _affinity(declared: str, strict: bool) -> str:
    if strict and declared.upper() == "ANY":
        return "BLOB"
    matches = (name for words, name in _AFFINITIES.items() if re.search(words, declared.upper()))
    return next(matches, "NUMERIC")


def _keywords(sql: str) -> list[str]:
    return re.findall(r"[\w$]+", _QUOTED.sub(" ", sql).upper())


def _read_indexes(source: Connection, table: str) -> list[Index]:
    indexes = []
    for name, unique, origin in source.rows(
        "SELECT name, \"unique\", origin FROM pragma_index_list(?, 'main') WHERE NOT partial",
        [table],
    ):
        parts = source.rows(
            "SELECT name, upper(coll) FROM pragma_index_xinfo(?, 'main') WHERE key ORDER BY seqno",
            [name],
        )
        if terms := tuple(Term(*part) for part in takewhile(lambda part: part[0], parts)):
            indexes.append(Index(terms, bool(unique) and len(terms) == len(parts), origin == "pk"))
    return indexes


def _read_references(
    source: Connection, table: str, columns: list[str], indexes: list[Index]
) -> tuple[Reference, ...]:
    primary = next((index.columns for index in indexes if index.primary), ())
    parts = source.rows(
        'SELECT m.name, f.id, f."from", f."to", m.sql '
        "FROM main.sqlite_master AS m, pragma_foreign_key_list(m.name, 'main') AS f "
        "WHERE m.type = 'table' AND f.\"table\" = ? COLLATE NOCASE ORDER BY m.name, f.id, f.seq",
        [table],
    )
    references = []
    for (child, _), group in groupby(parts, lambda part: part[:2]):
        _, _, own, targets, definitions = zip(*group, strict=True)
        spelt = tuple(checks.spelling(name, columns) or name for name in targets if name)
        name = _constraint_name(definitions[0], own[0], table)
        references.append(Reference(name, f"main.{quote(child)}", own, spelt or primary))
    return tuple(references)


def _constraint_name(definition: str, column: str, parent: str) -> str:
    """SQLite keeps a constraint's name only in the text of its table."""
    bare = re.sub(r"""["`\[\]]""", "", definition)
    column, parent = re.escape(column), re.escape(parent)
    for pattern in (
        rf"CONSTRAINT\s+(\S+)\s+FOREIGN\s+KEY\s*\(\s*{column}\b[^)]*\)\s*REFERENCES\s+{parent}\b",
        rf"[(,]\s*{column}\b[^,]*?CONSTRAINT\s+(\S+)\s+REFERENCES\s+{parent}\b",
    ):
        if found := re.search(pattern, bare, re.IGNORECASE):
            return quote(found[1])
    return "(unnamed)"


def _read_delete_triggers(source: Connection, table: str) -> tuple[str, ...]:
    triggers = source.rows(
        "SELECT name, sql FROM main.sqlite_master "
        "WHERE type = 'trigger' AND tbl_name = ? COLLATE NOCASE",
        [table],
    )
    events = ("DELETE", "INSERT", "UPDATE")
    return tuple(
        name
        for name, sql in triggers
        if next(word for word in _keywords(sql) if word in events) == "DELETE"
    )


def _check_where(source: Connection, job: ArchiveTables, root: Table) -> None:
    def strictly(match: re.Match[str]) -> str:
        # In double quotes a misspelt column would be read as text; in backticks it is an error.
        if not match[0].startswith('"'):
            return match[0]
        return "`" + match[0][1:-1].replace('""', '"').replace("`", "``") + "`"

    for probe in where_probes(_QUOTED.sub(strictly, job.where)) if job.where else ():
        try:
            source.rows(f"SELECT 1 FROM {root.sql} WHERE {probe} LIMIT 0")
        except (sqlite3.OperationalError, sqlite3.ProgrammingError) as error:
            raise checks.bad_where(job, error) from None


def _check_link_types(source: Connection, family: Family) -> None:
    """An untyped link may hold '7' for the key 7, which its index would never find."""
    for member in family.members:
        if member.parent is None:
            continue
        own, target = member.link[0], member.targets[0]
        kind = member.parent.table.column(target.column).type
        if member.table.column(own.column).type != "BLOB" or kind == "BLOB":
            continue
        link = own.sql()
        other = f"{link} < ''" if kind == "TEXT" else f"{link} >= '' AND {link} < 'A'"
        if source.value(f"SELECT 1 FROM {member.table.sql} WHERE {other} LIMIT 1"):
            raise Invalid(
                f"{own.column!r} of {member.table.name!r} has no type, and holds values of another "
                f"type than its parent's key; convert them with CAST(… AS {kind})"
            )
