"""Builds settings from plain tables, with errors that name the key, the value and the mend."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin
from zoneinfo import ZoneInfo

import msgspec
import msgspec.inspect

from tidewheel.actors.settings import Age, Duration, Instant, Rate, Secret, Settings
from tidewheel.calendar.zones import load_zone
from tidewheel.errors import Invalid, unknown
from tidewheel.times import parse_duration, parse_instant

S = TypeVar("S", bound=Settings)

_NAME = re.compile(r"\w[\w.-]{0,99}")
_SOURCES = ("_env", "_file")
_fields = cache(msgspec.structs.fields)


@dataclass
class Reader:
    """Reads the tables of one file, and notes which environment variables held secrets."""

    folder: Path = Path("/")
    secret_variables: set[str] = field(default_factory=set)

    def read(self, kind: type[S], table: object, where: str) -> S:
        fields = {spec.encode_name: spec for spec in _fields(kind)}
        given = dict(as_table(table, where))
        values: dict[str, Any] = {}
        # The zone comes first, as instants are read in it.
        for key in sorted(given, key=lambda key: key != "timezone"):
            name = _secret_name(key)
            if name in fields and Secret in _alternatives(fields[name].type):
                values[fields[name].name] = self._secret(given, key, where)
            elif key not in fields:
                raise Invalid(f"{where}: {unknown('key', key, fields)}")
            elif fields[key].type == dict[str, Secret]:
                inner = as_table(given[key], f"{where}.{key}")
                values[key] = {
                    _secret_name(k): self._secret(inner, k, f"{where}.{key}") for k in inner
                }
            else:
                spec, zone = fields[key], values.get("timezone")
                values[spec.name] = self._value(spec.type, given[key], f"{where}.{key}", zone)
        for key, spec in fields.items():
            if spec.required and spec.name not in values:
                raise Invalid(f"{where}: the key {key!r} is missing")
        try:
            return kind(**values)
        except Invalid as error:
            raise Invalid(f"{where}: {error}") from None

    def _value(self, kind: Any, value: object, where: str, zone: ZoneInfo | None) -> object:
        try:
            if Rate in _alternatives(kind):
                return Rate.parse(value)
            return msgspec.convert(value, kind, dec_hook=partial(self._build, zone))
        except (msgspec.ValidationError, Invalid) as error:
            shown = (
                "" if where.endswith(".env") else f" = {msgspec.json.encode(value).decode():.80}"
            )
            raise Invalid(f"{where}{shown}: {explain(error, kind)}") from None

    def _build(self, zone: ZoneInfo | None, kind: type, value: object) -> object:
        if kind is Age and value and isinstance(value, int | float):
            raise Invalid(f'give its unit, like "{value}d"')
        if issubclass(kind, Duration):
            return kind(parse_duration(value))
        if kind is Instant:
            return Instant(parse_instant(str(value) if isinstance(value, date) else value, zone))
        if not isinstance(value, str):
            raise Invalid("expected a string")
        return load_zone(value) if kind is ZoneInfo else self._path(value)

    def _path(self, text: str) -> Path:
        if not text or "\0" in text:
            raise Invalid("a path cannot be empty, or hold a NUL character")
        if text.startswith("$"):
            raise Invalid("the variable is not replaced; write the path out, or start it with ~")
        return Path(os.path.normpath(self.folder / os.path.expanduser(text)))

    def _secret(self, table: Mapping[str, object], key: str, where: str) -> Secret:
        name, value = _secret_name(key), table[key]
        if len(ways := [other for other in table if _secret_name(other) == name]) > 1:
            raise Invalid(f"{where}: give only one of {' and '.join(ways)}")
        if not isinstance(value, str):
            raise Invalid(f"{where}.{key}: expected a string")
        if key.endswith("_env"):
            if not os.environ.get(value):
                raise Invalid(f'{where}.{key} = "{value}": that variable is not set')
            self.secret_variables.add(value)
            return Secret(os.environ[value])
        if key.endswith("_file"):
            try:
                path = self._path(os.path.expandvars(value))
                return Secret(path.read_text("utf-8-sig").rstrip("\r\n"))
            except (OSError, UnicodeError, Invalid) as error:
                undecodable = isinstance(error, UnicodeError)
                reason = (
                    "it is not UTF-8 text" if undecodable else getattr(error, "strerror", error)
                )
                raise Invalid(f'{where}.{key} = "{value}": cannot be read: {reason}') from None
        return Secret(value)


def as_table(value: object, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise Invalid(f"{where}: expected a table, like [{where}], not a {type(value).__name__}")
    return value


def is_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def check_name(what: str, name: object) -> str:
    if not isinstance(name, str) or not is_name(name):
        raise Invalid(
            f"{name!r:.110} cannot name a {what}; use up to 100 letters, digits, '_', '-' and '.'"
        )
    return name


def keys_of(kind: type[Settings]) -> set[str]:
    return {spec.encode_name for spec in _fields(kind)}


def without_secrets(kind: type[Settings], table: Mapping[str, Any]) -> dict[str, Any]:
    secrets = {spec.encode_name for spec in _fields(kind) if Secret in _alternatives(spec.type)}
    return {key: "(hidden)" if key in secrets else value for key, value in table.items()}


def explain(error: Exception, kind: object) -> str:
    """msgspec's complaint, with the nearest spelling where a key or a word is unknown."""
    text, _, place = str(error).partition(" - at ")
    parts = list(_parts(msgspec.inspect.type_info(kind)))
    if found := re.fullmatch(r"Object contains unknown field `(.*)`", text, re.S):
        tables = [part.fields for part in parts if hasattr(part, "fields")]
        outer, inner = tables[:1], tables[1:]
        keys = {f.encode_name for fields in (inner if place and inner else outer) for f in fields}
        text = unknown("key", found[1], keys)
    elif found := re.fullmatch(r"Invalid enum value '(.*)'", text, re.S):
        text = unknown("value", found[1], {v for p in parts for v in getattr(p, "values", ())})
    text = text[0].lower() + text[1:]
    return f"{text} (at {place.strip('`').removeprefix('$').lstrip('.')})" if place else text


def _parts(info: object) -> Iterator[object]:
    yield info
    inner = [getattr(info, "item_type", None), *getattr(info, "types", ())]
    for part in [*inner, *(spec.type for spec in getattr(info, "fields", ()))]:
        if part is not None:
            yield from _parts(part)


def _alternatives(kind: object) -> tuple[object, ...]:
    return (kind,) if get_origin(kind) in (None, dict, list) else get_args(kind)


def _secret_name(key: str) -> str:
    return key.rpartition("_")[0] if key.endswith(_SOURCES) else key
