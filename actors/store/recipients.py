"""Lists of recipients, and who has unsubscribed."""

import sqlite3
from collections.abc import Iterator

import msgspec

from tidewheel.actors.store.transaction import Transaction, to_json
from tidewheel.errors import Conflict, NotFound, unknown
from tidewheel.recipients.addresses import identity
from tidewheel.recipients.recipient import Recipient
from tidewheel.wire import RecipientInfo, RecipientPage

SUBSCRIBED = "m.person NOT IN (SELECT person FROM unsubscribed)"
_SWEPT_A_TRANSACTION = 1000
_read_fields = msgspec.json.Decoder(dict[str, str]).decode


def as_recipient(email: str, name: str, zone: str, fields: str) -> Recipient:
    return Recipient(email=email, name=name, timezone=zone, fields=_read_fields(fields))


def add(tx: Transaction, name: str, person: Recipient) -> RecipientInfo:
    tx.db.execute("INSERT OR IGNORE INTO lists (name) VALUES (?)", (name,))
    (version,) = tx.db.execute("SELECT version FROM lists WHERE name = ?", (name,)).fetchone()
    _write(tx, name, version, [person], [])
    tx.db.execute(
        "UPDATE list_zones SET revision = revision + 1 WHERE list = ? AND zone = ?",
        (name, person.timezone),
    )
    return find(tx.db, name, person.email)


def remove(tx: Transaction, name: str, email: str) -> RecipientInfo:
    last = find(tx.db, name, email)
    tx.db.execute(
        "DELETE FROM recipients WHERE list = ?1 AND person = ?2"
        " AND version <= (SELECT version FROM lists WHERE name = ?1)",
        (name, identity(email)),
    )
    return last


def unsubscribe(tx: Transaction, email: str | None, token: str | None, who: str) -> str:
    row = tx.db.execute("SELECT person FROM tokens WHERE token = ?", (token,)).fetchone()
    if email is None and row is None:
        raise NotFound("no mail was sent with that token")
    person: str = identity(email) if email else row[0]
    tx.db.execute("INSERT OR IGNORE INTO unsubscribed VALUES (?, ?, ?)", (person, tx.now, who))
    return person


def resubscribe(tx: Transaction, email: str) -> str:
    person = identity(email)
    tx.db.execute("DELETE FROM unsubscribed WHERE person = ?", (person,))
    tx.db.execute(
        "UPDATE list_zones SET revision = revision + 1"
        " WHERE (list, zone) IN (SELECT list, zone FROM members WHERE person = ?)",
        (person,),
    )
    return person


def begin_import(tx: Transaction, name: str) -> tuple[int, bool]:
    """Its version, and whether an earlier import left rows that must be swept first."""
    tx.db.execute("INSERT OR IGNORE INTO lists (name) VALUES (?)", (name,))
    version, abandoned = tx.db.execute(
        "UPDATE lists SET staging = staging + 1 WHERE name = ?"
        " RETURNING staging, staging > version + 1",
        (name,),
    ).fetchone()
    return version, bool(abandoned)


def stage(
    tx: Transaction,
    name: str,
    version: int,
    people: list[Recipient],
    columns: list[str],
    keep: list[str],
) -> int:
    """Write rows that nobody sees yet, and carry over `keep`. Returns how many were known."""
    _check_current(tx, name, version)
    tx.db.execute(
        "INSERT OR IGNORE INTO recipients SELECT list, person, ?2, zone, email, name, fields"
        " FROM members WHERE list = ?1 AND person IN (SELECT value FROM json_each(?3))",
        (name, version, to_json(list(map(identity, keep)))),
    )
    return _write(tx, name, version, people, columns)


def finish_import(tx: Transaction, name: str, version: int, sync: bool) -> None:
    _check_current(tx, name, version)
    tx.db.execute(
        "UPDATE lists SET version = ?1, oldest = iif(?2, ?1, oldest) WHERE name = ?3",
        (version, sync, name),
    )
    tx.db.execute("UPDATE list_zones SET revision = revision + 1 WHERE list = ?", (name,))


def sweep(tx: Transaction, name: str, after: str) -> str | None:
    """Delete some rows that were superseded or abandoned. Returns where to go on, if anywhere."""
    until: str | None = tx.db.execute(
        "SELECT max(person) FROM (SELECT person FROM recipients WHERE list = ? AND person > ?"
        f" ORDER BY person LIMIT {_SWEPT_A_TRANSACTION})",
        (name, after),
    ).fetchone()[0]
    tx.db.execute(
        "DELETE FROM recipients AS old WHERE list = ?1 AND person > ?2 AND person <= ?3"
        " AND version != (SELECT iif(staging > version, staging, -1) FROM lists WHERE name = ?1)"
        " AND version IS NOT (SELECT version FROM members WHERE list = ?1 AND person = old.person)",
        (name, after, until),
    )
    return until


def lists(db: sqlite3.Connection) -> list[str]:
    return [name for (name,) in db.execute("SELECT name FROM lists")]


def size(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute("SELECT count(*) FROM members WHERE list = ?", (name,)).fetchone()[0])


def zones(db: sqlite3.Connection, name: str) -> list[str]:
    return [zone for (zone,) in db.execute("SELECT zone FROM list_zones WHERE list = ?", (name,))]


def subscribers(
    db: sqlite3.Connection, name: str, after: str = "", limit: int = -1
) -> Iterator[tuple[str, Recipient]]:
    query = (
        "SELECT person, email, name, zone, fields FROM members m"
        f" WHERE list = ? AND person > ? AND {SUBSCRIBED} ORDER BY person LIMIT ?"
    )
    for person, *row in db.execute(query, (name, after, limit)):
        yield person, as_recipient(*row)


def find(db: sqlite3.Connection, name: str, email: str) -> RecipientInfo:
    for _, info in _select(db, name, "person = ?", identity(email), 1):
        return info
    raise NotFound(f"{email} is not on the list {name!r}")


def page(db: sqlite3.Connection, name: str, after: str, limit: int) -> RecipientPage:
    rows = _select(db, name, "person > ?", after, limit + 1)
    if name not in (names := lists(db)):
        raise NotFound(unknown("list", name, names))
    following = rows[limit - 1][0] if len(rows) > limit else None
    return RecipientPage([info for _, info in rows[:limit]], following)


def _select(
    db: sqlite3.Connection, name: str, test: str, value: str, limit: int
) -> list[tuple[str, RecipientInfo]]:
    rows = db.execute(
        f"SELECT person, email, name, zone, fields, {SUBSCRIBED} FROM members m"
        f" WHERE list = ? AND {test} ORDER BY person LIMIT ?",
        (name, value, limit),
    )
    return [(r[0], RecipientInfo(r[1], r[2], r[3], _read_fields(r[4]), bool(r[5]))) for r in rows]


def _check_current(tx: Transaction, name: str, version: int) -> None:
    query = "SELECT 1 FROM lists WHERE name = ? AND staging = ? AND staging > version"
    if not tx.db.execute(query, (name, version)).fetchone():
        raise Conflict(f"another import into {name!r} has begun since; this one changed nothing")


def _write(
    tx: Transaction, name: str, version: int, people: list[Recipient], columns: list[str]
) -> int:
    """A blank clears what is stored only in the given `columns`; the rest is kept."""
    rows = {identity(p.email): (p.timezone, p.email, p.name, p.fields) for p in people}
    values = (name, version, to_json(rows))
    (known,) = tx.db.execute(
        "SELECT count(*) FROM members"
        " WHERE list = ? AND person IN (SELECT value FROM json_each(?))",
        (name, to_json(list(rows))),
    ).fetchone()
    stored = "(SELECT {} FROM members WHERE list = ?1 AND person = new.key)"
    tx.db.execute(
        f"""INSERT OR REPLACE INTO recipients
            SELECT ?1, key, ?2, json_extract(value, '$[0]'), json_extract(value, '$[1]'),
                   coalesce(nullif(json_extract(value, '$[2]'), ''),
                            iif(?5, '', {stored.format("name")}), ''),
                   json_patch(coalesce({stored.format("json_patch(fields, ?4)")}, '{{}}'),
                              json_extract(value, '$[3]'))
            FROM json_each(?3) new""",
        (*values, to_json(dict.fromkeys(columns)), "name" in columns or not known),
    )
    tx.db.execute(
        "INSERT OR IGNORE INTO list_zones (list, zone, born) SELECT ?, value, ? FROM json_each(?)",
        (name, tx.now, to_json(list({person.timezone for person in people}))),
    )
    return int(known)
