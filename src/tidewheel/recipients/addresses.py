"""Mail addresses: which are valid, which are the same person, and how they go on the wire."""

import re
import unicodedata
from functools import lru_cache

import idna
import msgspec

from tidewheel.errors import Invalid

# RFC 5321's dot-string, with the letters of any script that RFC 6531 adds.
_ATOM = r'[^\x00-\x20\x7f"(),.:;<>@\[\\\]]+'
_LOCAL_PART = re.compile(rf"{_ATOM}(?:\.{_ATOM})*")
_LABEL = r"(?!-)[a-z0-9-]{1,63}(?<!-)"
_DOMAIN = re.compile(rf"(?:{_LABEL}\.)+(?=[a-z]){_LABEL}|localhost")
_NAMED = re.compile(r"([^<>]*)<([^<>]*)>")
# Direction marks and zero-width spaces come along when an address is pasted.
_INVISIBLE = " \t\r\n\xa0\u200b\u200e\u200f\u202a\u202c\u2060\ufeff"


class Mailbox(msgspec.Struct, frozen=True):
    name: str
    address: str


def parse_mailbox(text: str) -> Mailbox:
    """Read `Front Desk <hello@example.com>` or a bare address."""
    named = _NAMED.fullmatch(text.strip()) if "<" in text else None
    if named is None:
        return Mailbox("", parse_address(text))
    name = named[1].strip()
    if len(name) > 1 and name[0] == name[-1] == '"':
        name = re.sub(r"\\(.)", r"\1", name[1:-1])
    elif "@" in name and name != named[2]:
        raise _refusal(text, "holds more than one address")
    return Mailbox(name, parse_address(named[2]))


def parse_address(text: str) -> str:
    """The address tidied, with its domain in lower case. The part before the @ keeps its case."""
    address = text.strip(_INVISIBLE)
    if address[:7].lower() == "mailto:":
        address = address[7:]
    if not address.isascii():
        address = unicodedata.normalize("NFC", address)
    local, at, domain = address.rpartition("@")
    if not at:
        raise _refusal(text, "has no @")
    if "@" in local:
        raise _refusal(text, "has more than one @")
    if not _LOCAL_PART.fullmatch(local) or not local.isprintable():
        raise _refusal(text, "has no valid name before the @")
    wire_domain = _ascii_domain(domain)
    if wire_domain is None:
        raise _refusal(text, "has no valid domain after the @")
    size = len(local.encode())
    if size > 64 or size + 1 + len(wire_domain) > 254:
        raise _refusal(text, "is longer than mail allows")
    # Only ASCII is lowered here: IDNA has its own rules for other letters, such as a final sigma.
    return f"{local}@{wire_domain if domain.isascii() else idna.uts46_remap(domain)}"


def wire_address(address: str) -> str:
    """A parsed address as servers want it, with an international domain in Punycode."""
    if address.isascii():
        return address
    local, _, domain = address.rpartition("@")
    return f"{local}@{_ascii_domain(domain)}"


def identity(address: str) -> str:
    """What every spelling of a parsed address has in common: the key for one person."""
    return wire_address(address).lower()


@lru_cache(maxsize=4096)
def _ascii_domain(domain: str) -> str | None:
    if not domain.isascii():
        try:
            # The standard library's codec is IDNA 2003, which turns straße into strasse.
            domain = idna.encode(domain, uts46=True).decode()
        except UnicodeError:
            return None
    domain = domain.lower()
    return domain if _DOMAIN.fullmatch(domain) else None


def _refusal(text: str, fault: str) -> Invalid:
    return Invalid(f"the address {text!r:.100} {fault}; write one like 'hello@example.com'")
