"""Writes a mail's bytes directly: the email package takes longer to build one than to send it."""

import re
from binascii import b2a_base64, b2a_qp
from email.utils import formatdate
from functools import lru_cache
from hashlib import blake2b
from urllib.parse import quote

import msgspec

from tidewheel.errors import Invalid
from tidewheel.recipients.addresses import parse_mailbox, wire_address
from tidewheel.times import SECOND

# Quoted-printable can never hold "=_", so no text can pass for the boundary.
_BOUNDARY = "=_tidewheel"
_ALTERNATIVES = f'Content-Type: multipart/alternative; boundary="{_BOUNDARY}"\n'.encode()
_NEXT_PART = f"\n--{_BOUNDARY}\n".encode()
_LAST_PART = f"\n--{_BOUNDARY}--\n".encode()
_PLAIN_BYTES = b"\t\n" + bytes(range(32, 127))
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")
# RFC 5322 allows 998 bytes in a line. These leave room for the rest of a header.
_LONGEST_LINE = 960
_LONGEST_NAME = 256


class Mail(msgspec.Struct, frozen=True):
    """An envelope and its contents. Every line of `data` ends with CRLF."""

    sender: str
    recipient: str
    message_id: str
    data: bytes


class Stationery:
    """What all the mail from one sender has in common, worked out once."""

    def __init__(self, sender: str) -> None:
        mailbox = parse_mailbox(sender)
        self._sender = wire_address(mailbox.address)
        self._domain = self._sender.rpartition("@")[2]
        self._from = _mailbox(mailbox.name, self._sender)

    def compose(
        self,
        *,
        to: str,
        subject: str,
        text: str,
        key: str,
        now: int,
        name: str = "",
        html: str | None = None,
        unsubscribe_url: str | None = None,
    ) -> Mail:
        """A mail to the parsed address `to`. The same `key` always gives the same Message-ID."""
        recipient = wire_address(to)
        message_id = f"<{blake2b(key.encode(), digest_size=16).hexdigest()}@{self._domain}>"
        head = (
            f"From: {self._from}\n"
            f"To: {_mailbox(name, recipient)}\n"
            f"Subject: {_subject(subject)}\n"
            f"Date: {_date(now // SECOND)}\n"
            f"Message-ID: {message_id}\n"
            f"{_unsubscribe(unsubscribe_url) if unsubscribe_url else ''}"
            "Auto-Submitted: auto-generated\n"
            "MIME-Version: 1.0\n"
        ).encode()
        body = _part(b"plain", text)
        if html is not None:
            body = _NEXT_PART.join((_ALTERNATIVES, body, _part(b"html", html))) + _LAST_PART
        return Mail(self._sender, recipient, message_id, (head + body).replace(b"\n", b"\r\n"))


def _part(subtype: bytes, text: str) -> bytes:
    data = text.encode().replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if not data.endswith(b"\n"):
        data += b"\n"
    encoding = b"7bit"
    if (
        data.translate(None, _PLAIN_BYTES)
        or b"=_" in data
        or (len(data) > _LONGEST_LINE and max(map(len, data.split(b"\n"))) > _LONGEST_LINE)
    ):
        encoding, data = b"quoted-printable", b2a_qp(data)
    head = b"Content-Type: text/%b; charset=utf-8\nContent-Transfer-Encoding: %b\n\n%b"
    return head % (subtype, encoding, data)


def _subject(text: str) -> str:
    text = _one_line(text)
    return text if _is_plain(text) else _encoded_words(text, room=39)


def _mailbox(name: str, address: str) -> str:
    name = _one_line(name[:_LONGEST_NAME])
    if not name:
        return address
    if not _is_plain(name):
        return f"{_encoded_words(name, room=42)}\n <{address}>"
    escaped = name.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{escaped}" <{address}>'


def _one_line(text: str) -> str:
    return (text if text.isprintable() else _CONTROLS.sub(" ", text)).strip()


def _is_plain(text: str) -> bool:
    # A reader would decode text that merely looks like an encoded word.
    return text.isascii() and "=?" not in text and len(text) <= _LONGEST_LINE


def _encoded_words(text: str, room: int) -> str:
    """RFC 2047: whole characters in each word, and `room` bytes so that a line stays within 76."""
    data = text.encode()
    words = []
    start = 0
    while start < len(data):
        end = start + room
        while end < len(data) and data[end] & 0xC0 == 0x80:
            end -= 1
        words.append(f"=?utf-8?b?{b2a_base64(data[start:end], newline=False).decode()}?=")
        start = end
    return "\n ".join(words)


def _unsubscribe(url: str) -> str:
    """RFC 8058's pair of headers. The link is never folded or encoded, which would break it."""
    url = quote(url, safe="%/:?#[]@!$&'()*+,;=")
    if len(url) > _LONGEST_LINE:
        raise Invalid(f"the unsubscribe link {url!r:.60} must be within {_LONGEST_LINE} characters")
    return f"List-Unsubscribe: <{url}>\nList-Unsubscribe-Post: List-Unsubscribe=One-Click\n"


@lru_cache(maxsize=1)
def _date(second: int) -> str:
    return formatdate(second, usegmt=True).replace("GMT", "+0000")
