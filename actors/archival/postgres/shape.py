"""The checked family of a PostgreSQL job, with the SQL that reads its dates and keys."""

import asyncpg
import msgspec

from tidewheel.actors.archival import checks
from tidewheel.actors.archival.family import Column, Family, count_strays, listed, literal, quote
from tidewheel.actors.archival.postgres import catalog
from tidewheel.actors.archival.postgres.connection import Connection, explain
from tidewheel.actors.archival.restoring import held_by_another_key
from tidewheel.actors.archival.selection import Selection, Standing, where_probes
from tidewheel.actors.archival.settings import ArchiveTables
from tidewheel.errors import Invalid
from tidewheel.times import format_instant

HOLDS = "tidewheel_restored"

_NUMBERS = {"unix": "{}", "unix-ms": "{} / 1000.0", "julian": "({} - 2440587.5) * 86400"}
_NUMERIC = ("smallint", "integer", "bigint", "numeric", "real", "double precision")
_ISO = (
    r"^(?!0000)[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
    r"([ T]([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9](\.[0-9]{1,9})?)?"
    r" ?([Zz]|[+-](0[0-9]|1[0-4])(:?[0-5][0-9])?)?)?$"
)


class Shape(msgspec.Struct, frozen=True):
    fingerprint: str
    selection: Selection

    @property
    def family(self) -> Family:
        return self.selection.family

    @property
    def tables(self) -> list[str]:
        return [member.table.sql for member in self.family.members]


async def inspect(connection: Connection, job: ArchiveTables, cutoff: int) -> Shape:
    if len(job.into.encode()) > 63 or job.into.startswith("pg_"):
        raise Invalid(f"into = {job.into!r} cannot be a schema; use at most 63 bytes, and no pg_")
    async with connection.transaction(isolation="repeatable_read", readonly=True):
        family = checks.build_family(job, await catalog.read_tables(connection, job))
        fingerprint = await catalog.fingerprint(connection, [m.table.sql for m in family.members])
    alias, holds_table = quote(family.root.table.name), f"{quote(job.into)}.{HOLDS}"
    instant = _instant(job, family, f"{alias}.{quote(family.date.name)}")
    # Naming the zone costs a look-up for each row.
    in_utc = f"{instant} AT TIME ZONE 'UTC'" if job.date_timezone else f"({instant})::timestamp"
    holds: dict[Standing, str] = {}
    if await catalog.exists(connection, holds_table):
        query = f"SELECT held_by FROM {holds_table} WHERE root = $1 AND held_by <> $2"
        if columns := await connection.fetchval(query, family.root.table.name, family.key_columns):
            raise held_by_another_key(family, columns)
        holds["restored"] = _is_held(family, alias, holds_table)
    key = [family.root.table.column(term.column) for term in family.key]
    selection = Selection(
        family=family,
        where=job.where,
        old=f"({instant} < '{format_instant(cutoff)}'::timestamptz)",
        period=f"date_trunc('{job.partition}', {in_utc})::date",
        holds=holds,
        key_literal=" || ', ' || ".join(
            f"quote_literal({alias}.{quote(column.name)}) || {literal('::' + bare_type(column))}"
            for column in key
        ),
    )
    await _try_out(connection, job, selection)
    return Shape(fingerprint, selection)


def bare_type(column: Column) -> str:
    return column.type.partition(" COLLATE ")[0]


def key_texts(family: Family, alias: str) -> str:
    """SQL for a key as an array of texts, which is how a hold keeps it."""
    return f"ARRAY[{', '.join(f'{alias}.{quote(term.column)}::text' for term in family.key)}]"


def typed_key(family: Family, texts: str) -> str:
    """SQL for the columns of a key that is given as an array of texts."""
    columns = (family.root.table.column(term.column) for term in family.key)
    return ", ".join(
        f"({texts})[{at + 1}]::{_unbounded(bare_type(column))} AS {quote(column.name)}"
        for at, column in enumerate(columns)
    )


def _unbounded(kind: str) -> str:
    """A cast to varchar(3) would cut a longer key down to somebody else's."""
    bounded = {"character varying(": "varchar", "character(": "bpchar", "numeric(": "numeric"}
    plain = (name for start, name in bounded.items() if kind.startswith(start) and "[" not in kind)
    return next(plain, kind)


def _is_held(family: Family, alias: str, holds_table: str) -> str:
    key = listed((term.column for term in family.key), alias)
    return (
        f"({key}) IN (SELECT {typed_key(family, 'h.key')} FROM {holds_table} AS h "
        f"WHERE h.root = {literal(family.root.table.name)})"
    )


def _instant(job: ArchiveTables, family: Family, date: str) -> str:
    """The session's time zone is `date_timezone`, which a cast applies to a date without one."""
    kind = bare_type(family.date)
    if kind.endswith("]"):
        pass
    elif kind == "date" or kind.startswith("timestamp"):
        return f"CASE WHEN {date} >= '0001-01-02' THEN {date}::timestamptz END"
    elif kind.startswith(_NUMERIC):
        if not job.date_format:
            raise checks.numbers_need_a_format(family)
        seconds = _NUMBERS[job.date_format].format(date)
        return f"CASE WHEN {seconds} > 0 AND {seconds} < 2.5e11 THEN to_timestamp({seconds}) END"
    elif kind.startswith(("text", "character")):
        # A cast that fails would fail the whole query, so the text is proved good first.
        text = f'{date}::text COLLATE "C"'
        first = f"(left({text}, 8) || '01')::date"
        real_day = f"{first} + substr({text}, 9, 2)::int - 1 < {first} + interval '1 month'"
        return (
            f"CASE WHEN {text} ~ '{_ISO}' THEN CASE WHEN {real_day} "
            f"THEN {date}::text::timestamptz END END"
        )
    raise Invalid(
        f"the date column {family.date.name!r} is of type {kind}; "
        "name a timestamp, a date, ISO text or a number"
    )


async def _try_out(connection: Connection, job: ArchiveTables, selection: Selection) -> None:
    wrong = (asyncpg.SyntaxOrAccessError, asyncpg.DataError, asyncpg.FeatureNotSupportedError)
    for probe in where_probes(job.where) if job.where else ():
        try:
            await connection.fetch(f"SELECT FROM {selection.table} WHERE {probe} LIMIT $1", 0)
        except wrong as error:
            raise checks.bad_where(job, str(error).partition("\n")[0]) from None
    for member in selection.family.members:
        if member.parent:
            try:
                await connection.fetch(f"EXPLAIN {count_strays(member, member.parent.table.sql)}")
            except wrong as error:
                raise Invalid(
                    f"{member.table.name!r} cannot be joined to {member.parent.table.name!r} "
                    f"({explain(error)}); link by columns of the same type"
                ) from None
