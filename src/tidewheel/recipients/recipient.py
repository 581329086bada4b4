"""A person on a list, and the rules that make one out of a row or a JSON object."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import get_args

import msgspec

from tidewheel.errors import Invalid, unknown
from tidewheel.recipients.addresses import parse_mailbox
from tidewheel.recipients.columns import Columns, field_name, find_columns
from tidewheel.recipients.dates import DateOrder, canonical_date
from tidewheel.recipients.zones import canonical_zone, spelling

_LONGEST_ROW = 65536
_DEEPEST = 8


class Recipient(msgspec.Struct, frozen=True, kw_only=True):
    """`timezone` is canonical, and `fields` holds no blank value."""

    email: str
    name: str = ""
    timezone: str
    fields: dict[str, str] = {}


class BadRecipient(Invalid):
    """Something other than the address is wrong, so it is known who was meant."""

    def __init__(self, text: str, email: str) -> None:
        super().__init__(text)
        self.email = email


class Rules:
    """Checks recipients. The options settle what a list leaves open."""

    def __init__(
        self,
        *,
        timezone: str | None = None,
        zones: Iterable[str] = (),
        date_order: DateOrder | None = None,
        date_fields: Iterable[str] = (),
    ) -> None:
        """`timezone` is for rows that have none. Each of `zones` is like "IST=Asia/Kolkata"."""
        if date_order not in (None, *get_args(DateOrder)):
            raise Invalid(unknown("date order", str(date_order), get_args(DateOrder)))
        self.date_fields = frozenset(map(field_name, date_fields))
        self._date_order = date_order
        self._meanings = dict(map(_meaning, zones))
        self.timezone = self._read_zone(timezone) if timezone else None
        self._zone = lru_cache(maxsize=4096)(self._zone_or_fault)
        self._columns = lru_cache(maxsize=256)(find_columns)

    def from_object(self, values: Mapping[str, object]) -> Recipient:
        """Check a JSON object. Its extra keys, and the keys of its `fields`, become fields."""
        pairs = list(_flattened(values, "", 0))
        columns = self._columns(tuple([key for key, _ in pairs]), self.date_fields)
        return self.from_row(columns, [value for _, value in pairs])

    def from_row(self, columns: Columns, cells: Sequence[str]) -> Recipient:
        if not cells[columns.email].strip():
            raise Invalid("the address is blank; fill it in or remove the row")
        mailbox = parse_mailbox(cells[columns.email])
        zone, fault = self._zone("" if columns.timezone is None else cells[columns.timezone])
        faults = [fault] if fault else []
        fields = {}
        for field in columns.fields:
            if value := cells[field.column].strip():
                try:
                    fields[field.name] = (
                        canonical_date(value, self._date_order) if field.is_date else value
                    )
                except Invalid as error:
                    faults.append(f"{field.name}: {error}")
        if (size := sum(map(len, cells))) > _LONGEST_ROW:
            faults.append(f"the row holds {size:,} characters; shorten it to {_LONGEST_ROW:,}")
        if faults:
            raise BadRecipient(". Also, ".join(faults), mailbox.address)
        name = "" if columns.name is None else cells[columns.name].strip()
        if not name:
            name = " ".join([cells[part].strip() for part in columns.name_parts]).strip()
        return Recipient(
            email=mailbox.address, name=name or mailbox.name, timezone=zone, fields=fields
        )

    def _zone_or_fault(self, text: str) -> tuple[str, str]:
        """A fault is returned, so that it is cached: the search for a near spelling is slow."""
        if text.strip():
            try:
                return self._read_zone(text.strip()), ""
            except Invalid as error:
                return "", str(error)
        if self.timezone:
            return self.timezone, ""
        return "", "the time zone is blank; fill it in, or give a default with --timezone"

    def _read_zone(self, text: str) -> str:
        return self._meanings.get(spelling(text)) or canonical_zone(text)


def _meaning(option: str) -> tuple[str, str]:
    written, _, zone = option.rpartition("=")
    if not written.strip():
        raise Invalid(f"--zone {option!r:.80} needs two sides, like --zone IST=Asia/Kolkata")
    return spelling(written), canonical_zone(zone)


def _flattened(values: Mapping[str, object], prefix: str, depth: int) -> Iterator[tuple[str, str]]:
    if depth > _DEEPEST:
        raise Invalid(f"{prefix.strip()!r:.80} is nested more than {_DEEPEST} deep; flatten it")
    for key, value in values.items():
        if isinstance(value, str):
            yield prefix + key, value
        elif isinstance(value, dict):
            inner = prefix if key.lower() == "fields" else f"{prefix}{key} "
            yield from _flattened(value, inner, depth + 1)
        elif isinstance(value, list):
            yield prefix + key, ", ".join(filter(None, map(_text, value)))
        else:
            yield prefix + key, _text(value)


def _text(value: object) -> str:
    # As text, "false" would pass a template's {% if %}.
    if value is None or value is False:
        return ""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
