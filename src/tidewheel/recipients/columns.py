"""What the headings of a list mean, and the names that templates know its columns by."""

import re
import unicodedata
from collections.abc import Sequence

import msgspec

from tidewheel.errors import Invalid

# What every letter knows. A column cannot take one of these names.
OWN_NAMES = ("email", "name", "timezone", "token", "unsubscribe_url", "occasion", "occasion_date")

# Headings without case, spaces or punctuation. Where several are present the earliest here wins.
_EMAIL = (
    *("email", "emailaddress", "emailaddr", "emailid", "primaryemail", "primaryemailaddress"),
    *("email1", "email1value", "emailaddress1", "contactemail", "customeremail", "recipientemail"),
    *("useremail", "workemail", "mail", "mailaddress", "emailadresse", "adresseemail"),
    *("courriel", "correo", "correoelectrónico"),
)
_NAME = ("name", "fullname", "displayname", "contactname", "customername", "recipientname")
_ZONE = (
    *("timezone", "tz", "timezonename", "timezoneid", "ianatimezone", "tzid", "zone"),
    *("zeitzone", "fuseauhoraire", "zonahoraria", "utcoffset", "gmtoffset"),
)
_FIRST_NAME = ("firstname", "givenname", "forename")
_LAST_NAME = ("lastname", "familyname", "surname")
_DATE = re.compile(
    r".*(birthday|birthdate|dateofbirth|anniversary)(date)?"
    r"|dob|bday|born|geburtstag|geburtsdatum|datedenaissance|fechadenacimiento"
)
_NOTE = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")


class Field(msgspec.Struct, frozen=True):
    column: int
    name: str
    is_date: bool


class Columns(msgspec.Struct, frozen=True):
    """Where in a row each thing is."""

    email: int
    name: int | None
    timezone: int | None
    name_parts: tuple[int, ...]
    fields: tuple[Field, ...]


def field_name(heading: str) -> str:
    """The name in templates: "First Name", "first-name" and "firstName" are all first_name."""
    text = unicodedata.normalize("NFKC", heading)
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", text).lower()
    letters = (letter if f"a{letter}".isidentifier() else " " for letter in text.replace("_", " "))
    name = "_".join("".join(letters).split())
    return name if not name or name.isidentifier() else f"_{name}"


def likeness(headings: Sequence[str]) -> int:
    """How much a row looks like the header: zero if it names no address column."""
    bare = {_bare(heading) for heading in headings}
    if bare.isdisjoint(_EMAIL):
        return 0
    return sum(not bare.isdisjoint(kind) for kind in (_EMAIL, _NAME, _ZONE, _FIRST_NAME))


def find_columns(headings: Sequence[str], date_fields: frozenset[str]) -> Columns:
    whole = [field_name(heading).replace("_", "") for heading in headings]
    # Beside a plain "Email", "Email (work)" is only a field.
    bare = [_bare(heading) for heading in headings]
    bare = [full if short in whole else short for full, short in zip(whole, bare, strict=True)]

    def find(spellings: Sequence[str]) -> int | None:
        return next((bare.index(word) for word in spellings if word in bare), None)

    email, name, zone = find(_EMAIL), find(_NAME), find(_ZONE)
    if email is None:
        raise Invalid(f"there is no address among {list(headings)!r:.200}; name one of them email")
    for column in (email, zone):
        if column is not None and bare.count(bare[column]) > 1:
            raise Invalid(f"two columns are named {headings[column]!r:.60}; rename one of them")
    taken = set(OWN_NAMES)
    fields = []
    for column, heading in enumerate(headings):
        if column in (email, name, zone):
            continue
        field = stem = field_name(heading) or f"column_{column + 1}"
        number = 1
        while field in taken:
            number += 1
            field = f"{stem}_{number}"
        taken.add(field)
        is_date = field in date_fields or _DATE.fullmatch(bare[column]) is not None
        fields.append(Field(column, field, is_date))
    parts = tuple(part for part in (find(_FIRST_NAME), find(_LAST_NAME)) if part is not None)
    return Columns(email, name, zone, parts, tuple(fields))


def _bare(heading: str) -> str:
    """A heading's letters and digits, without a note such as "(required)"."""
    return field_name(_NOTE.sub(" ", heading[:200])).replace("_", "")
