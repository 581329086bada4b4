"""What makes two payloads the same, and what JSON cannot carry."""

import msgspec

from tidewheel.errors import Invalid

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


def check_depth(payload: bytes) -> None:
    """One that a decoder can only just read would break every reply that holds it."""
    if payload.count(b"[") + payload.count(b"{") > _HEADROOM:
        try:
            msgspec.json.decode(b"[" * _HEADROOM + payload + b"]" * _HEADROOM, type=msgspec.Raw)
        except RecursionError:
            raise Invalid("the payload is nested too deeply; keep it within 500 levels") from None
