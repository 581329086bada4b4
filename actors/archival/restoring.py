"""The rules for putting a family back, which are the same on both back ends."""

from collections.abc import Sequence

from tidewheel.actors.archival.family import Family, Table
from tidewheel.errors import Conflict, Invalid, NotFound


def shown(key: Sequence[str]) -> str:
    return ", ".join(f"{part!r:.60}" for part in key)


def key_parts(family: Family, key: str | Sequence[str]) -> list[str]:
    """One text for each column of the key. A composite key may come with commas between."""
    parts = [key] if isinstance(key, str) else list(key)
    if len(parts) == 1 and len(family.key) > 1:
        parts = parts[0].split(",")
    if len(parts) != len(family.key):
        raise Invalid(
            f"the key {shown(parts)} must have one value for each of ({family.key_columns})"
        )
    return parts


def binary_key(part: str) -> bytes | None:
    """The bytes of a key written like x'4100'."""
    if part[:2].lower() == "x'" and part.endswith("'"):
        try:
            return bytes.fromhex(part[2:-1])
        except ValueError:
            raise Invalid(f"{shown([part])} is not a binary key; write it like x'41ff'") from None
    return None


def columns_to_restore(table: Table, archived: Sequence[str]) -> list[str]:
    """Columns added since the family left are not among these, so they take their defaults."""
    return [each.name for each in table.columns if each.name in archived and not each.generated]


def dropped_columns(table: Table, archived: Sequence[str]) -> list[str]:
    return [name for name in archived if name not in table.column_names]


def held_by_another_key(family: Family, columns: str) -> Invalid:
    return Invalid(
        f"restored families of {family.root.table.name!r} are held by the key ({columns}), which "
        f"is now ({family.key_columns}); put `key` back and release them, then change it"
    )


def not_archived(family: Family, key: Sequence[str]) -> NotFound:
    return NotFound(f"the archive has no row of {family.root.table.name!r} with key {shown(key)}")


def in_use(family: Family, key: Sequence[str]) -> Conflict:
    return Conflict(
        f"the key {shown(key)} is in use in {family.root.table.name!r}; "
        "nothing was restored. Move or delete the live row first"
    )


def would_lose(table: Table, column: str) -> Conflict:
    return Conflict(
        f"the family has values in {column!r}, which {table.name!r} no longer has; "
        "nothing was restored. Add the column back first"
    )


def left_out(table: str) -> Conflict:
    return Conflict(
        f"the family was archived with rows of {table!r}, which is not in the job now; "
        "nothing was restored. Add it to `children` again"
    )


def rejected(reason: object) -> Conflict:
    return Conflict(
        f"the source does not accept the family ({reason}); "
        "nothing was restored. Clear what is in its way, or give a new column a default"
    )
