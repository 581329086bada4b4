"""What makes two payloads the same, and what JSON cannot carry."""

import msgspec

from tidewheel.errors import Invalid, TooLarge
from tidewheel.wire import MAX_PAYLOAD

_HEADROOM = 300


def canonical(payload: bytes | None) -> bytes | None:
    """Spacing and the order of keys do not make a payload another one."""
    try:
        return msgspec.json.encode(msgspec.json.decode(payload or b"null"), order="sorted")
    except msgspec.DecodeError:  # a number too large for a float
        return payload


def check_finite(value: object) -> None:
    """msgspec would write NaN and infinity as null."""
    import json

    try:
        json.dumps(value, allow_nan=False, skipkeys=True, default=lambda _: None)
    except ValueError:
        raise Invalid("JSON has no NaN or infinity; give a number, text or null") from None


def checked_payload(payload: msgspec.Raw | bytes) -> bytes | None:
    """As it is stored, if it is within the limits."""
    if len(payload) > MAX_PAYLOAD:
        raise TooLarge(f"the payload is {len(payload):,} bytes, over the limit of 1 MiB")
    content = bytes(payload)
    if len(content) > _HEADROOM:
        check_depth(content, "the payload")
    return None if content == b"null" else content


def check_depth(json: bytes, what: str) -> None:
    """What a decoder can only just read would break every reply that holds it."""
    if json.count(b"[") + json.count(b"{") > _HEADROOM:
        try:
            msgspec.json.decode(b"[" * _HEADROOM + json + b"]" * _HEADROOM, type=msgspec.Raw)
        except RecursionError:
            raise Invalid(f"{what} is nested too deeply; keep it within 500 levels") from None
