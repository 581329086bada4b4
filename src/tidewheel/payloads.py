"""What makes two payloads the same, and what JSON cannot carry."""

import msgspec

from tidewheel.errors import Invalid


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
