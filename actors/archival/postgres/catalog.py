"""Reads a job's tables from PostgreSQL's catalog."""

import asyncpg

from tidewheel.actors.archival import checks
from tidewheel.actors.archival.family import Column, Index, Reference, Table, Term, quote
from tidewheel.actors.archival.postgres.connection import Connection
from tidewheel.actors.archival.settings import ArchiveTables
from tidewheel.errors import Invalid, unknown

# A domain brings its own default and constraints, so the archive uses the type beneath it.
_COLUMNS = """
WITH RECURSIVE typed AS (
    SELECT attnum, atttypid AS type, atttypmod AS modifier
    FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT attnum, typbasetype, typtypmod FROM typed JOIN pg_type ON oid = type AND typtype = 'd'
)
SELECT a.attname,
       format_type(type, modifier) || CASE WHEN a.attcollation = t.typcollation THEN ''
           ELSE ' COLLATE ' || a.attcollation::regcollation END,
       NOT a.attnotnull, a.attgenerated <> ''
FROM typed JOIN pg_type t ON t.oid = type AND t.typtype <> 'd'
JOIN pg_attribute a ON a.attrelid = $1 AND a.attnum = typed.attnum
ORDER BY a.attnum"""


def _names(table: str, numbers: str) -> str:
    return f"""ARRAY(
        SELECT coalesce(attname::text, '') FROM unnest({numbers}) WITH ORDINALITY AS n (number, at)
        LEFT JOIN pg_attribute ON attrelid = {table} AND attnum = number ORDER BY at)"""


def _tree(tables: str) -> str:
    """The tables and their partitions, each of which can have its own triggers and keys."""
    return (
        f"(SELECT unnest({tables}) UNION "
        f"SELECT relid::oid FROM unnest({tables}) AS r (id), pg_partition_tree(r.id))"
    )


_TREE = _tree("ARRAY[$1::oid]")

_INDEXES = f"""
SELECT {_names("indrelid", "(indkey::int2[])[0:indnkeyatts - 1]")}, indisunique, indisprimary
FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid JOIN pg_am ON pg_am.oid = relam
WHERE indrelid = $1 AND indisvalid AND indpred IS NULL AND amname IN ('btree', 'hash')
ORDER BY indexrelid"""

_REFERENCES = f"""
SELECT k.conname, nspname, relname,
       {_names("k.conrelid", "k.conkey")}, {_names("k.confrelid", "k.confkey")}
FROM pg_constraint k JOIN pg_class c ON c.oid = k.conrelid
JOIN pg_namespace n ON n.oid = relnamespace LEFT JOIN pg_constraint up ON up.oid = k.conparentid
WHERE k.contype = 'f' AND k.confrelid IN {_TREE} AND (up.oid IS NULL OR up.confrelid NOT IN {_TREE})
ORDER BY k.oid"""

_DELETE_TRIGGERS = f"""
SELECT DISTINCT tgname FROM pg_trigger
WHERE tgrelid IN {_TREE} AND NOT tgisinternal AND tgtype & 8 <> 0 AND tgenabled <> 'D' ORDER BY 1"""

_RELATION = """
SELECT c.oid, nspname, relname, relkind::text, row_security_active(c.oid) AS policed,
       has_table_privilege(c.oid, 'SELECT') AND has_table_privilege(c.oid, 'UPDATE')
           AND has_table_privilege(c.oid, 'DELETE') AS permitted,
       (SELECT min(rulename::text) FROM pg_rewrite
           WHERE ev_class = c.oid AND ev_type = '4') AS rule,
       (SELECT min(inhrelid::regclass::text) FROM pg_inherits WHERE inhparent = c.oid) AS heir
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE c.oid = coalesce(to_regclass($1), to_regclass($2), to_regclass($3))"""


async def exists(connection: Connection, *tables: str) -> bool:
    query = "SELECT bool_and(to_regclass(name) IS NOT NULL) FROM unnest($1::text[]) AS name"
    return bool(await connection.fetchval(query, tables))


async def locate(connection: Connection, name: str) -> asyncpg.Record:
    """The table called `name` or `schema.name`, if it is one whose rows can be moved."""
    dotted = ".".join(map(quote, name.split(".", 1)))
    found = await connection.fetchrow(_RELATION, quote(name), dotted, dotted.lower())
    if found is None:
        visible = await connection.fetch(
            "SELECT relname FROM pg_class WHERE relkind IN ('r', 'p') AND pg_table_is_visible(oid) "
            "AND relnamespace <> 'pg_catalog'::regnamespace"
        )
        raise Invalid(unknown("table", name, (row[0] for row in visible)))
    if found["relkind"] not in ("r", "p"):
        raise Invalid(f"{name!r} is not an ordinary or partitioned table; name one that is")
    if found["relkind"] == "r" and found["heir"]:
        raise Invalid(
            f"{found['heir']} inherits from {name!r}, so its rows would move without their own "
            "columns; archive it by itself, and detach it with ALTER TABLE … NO INHERIT"
        )
    if found["rule"]:
        raise Invalid(f"the rule {found['rule']!r} rewrites deletes from {name!r}; drop it")
    if found["policed"]:
        raise Invalid(
            f"row-level security could hide rows of {name!r}; connect as a role with BYPASSRLS"
        )
    if not found["permitted"]:
        raise Invalid(f"this role cannot move rows of {name!r}; GRANT SELECT, UPDATE, DELETE on it")
    return found


async def read_columns(connection: Connection, oid: int) -> tuple[Column, ...]:
    return tuple(Column(*row) for row in await connection.fetch(_COLUMNS, oid))


async def read_tables(connection: Connection, job: ArchiveTables) -> dict[str, Table]:
    tables = {}
    for name in checks.table_names(job):
        found = await locate(connection, name)
        if found["nspname"] == job.into:
            raise Invalid(
                f"into = {job.into!r} is the schema of {name!r}, so the archive would be the "
                "source; name another schema"
            )
        oid, indexes = found["oid"], []
        for columns, unique, primary in await connection.fetch(_INDEXES, oid):
            plain = columns[: [*columns, ""].index("")]
            if plain:
                indexes.append(Index(tuple(map(Term, plain)), unique and plain == columns, primary))
        references = await connection.fetch(_REFERENCES, oid)
        tables[name] = Table(
            name=found["relname"],
            sql=f"{quote(found['nspname'])}.{quote(found['relname'])}",
            columns=await read_columns(connection, oid),
            indexes=tuple(indexes),
            references=tuple(
                Reference(quote(key), f"{quote(schema)}.{quote(table)}", tuple(own), tuple(targets))
                for key, schema, table, own, targets in references
            ),
            delete_triggers=tuple(row[0] for row in await connection.fetch(_DELETE_TRIGGERS, oid)),
        )
    return tables


async def fingerprint(connection: Connection, tables: list[str]) -> str:
    """Text that changes with anything that `read_tables` reads, and is far cheaper to get."""
    found: str = await connection.fetchval(
        f"""
        WITH tree AS (SELECT ARRAY{_tree("$1::text[]::regclass[]::oid[]")} AS ids)
        SELECT md5(string_agg(fact, ' ' ORDER BY fact)) FROM tree, LATERAL (
            SELECT concat('a', attrelid, ':', attnum, ':', xmin) FROM pg_attribute
                WHERE attrelid = ANY(ids) AND attnum > 0
            UNION ALL SELECT concat('i', indexrelid, indisvalid) FROM pg_index
                WHERE indrelid = ANY(ids)
            UNION ALL SELECT concat('t', oid, tgname, tgenabled) FROM pg_trigger
                WHERE tgrelid = ANY(ids)
            UNION ALL SELECT concat('r', oid) FROM pg_rewrite WHERE ev_class = ANY(ids)
            UNION ALL SELECT concat('h', inhrelid) FROM pg_inherits WHERE inhparent = ANY(ids)
        ) AS facts (fact)""",  # a foreign key shows as triggers on the table that it refers to
        tables,
    )
    return found
