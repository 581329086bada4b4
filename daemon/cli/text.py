"""Turns values into text for a terminal. Nothing that users wrote can act on it."""

import os
from datetime import UTC, datetime
from typing import Any

import click
import msgspec

_C1 = {code: f"\\u{code:04x}" for code in range(0x7F, 0xA0)}
_LEVEL_COLOURS = {"debug": "bright_black", "info": "green", "warning": "yellow", "error": "red"}


def plain(text: str, lines: bool = False) -> str:
    """Escape codes and other unprintable characters, spelt out."""
    if text.isprintable():
        return text
    kept = "\n\t" if lines else ""
    return "".join(c if c.isprintable() or c in kept else repr(c)[1:-1] for c in text)


def without_controls(json: str) -> str:
    """JSON already escapes the ASCII controls, but a terminal obeys the C1 ones too."""
    return json if json.isascii() else json.translate(_C1)


def shown(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, datetime):
        return f"{value.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    if isinstance(value, dict | list):
        return plain(msgspec.json.format(msgspec.json.encode(value), indent=0).decode())
    return plain(str(value))


def readable_event(event: dict[str, Any]) -> str:
    fields = dict(event)
    at, level, name = fields.pop("at"), fields.pop("level"), fields.pop("event")
    fields.pop("seq", None)
    trace = fields.pop("exception", None)
    label = f"{level:7}"
    if colour_allowed():
        label = click.style(label, _LEVEL_COLOURS.get(level))
    details = " ".join(
        f"{key}={value!r}" if isinstance(value, str) and " " in value else f"{key}={shown(value)}"
        for key, value in fields.items()
    )
    line = f"{at[:23].rstrip('Z')}Z {label} {name:18} {details}".rstrip()
    return f"{line}\n{plain(trace, lines=True)}" if trace else line


def colour_allowed() -> bool:
    return not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
