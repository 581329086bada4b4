"""`tidewheel send --from`: the whole file is checked before any of it is sent."""

import io
import re
import tempfile
from array import array
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import click
import msgspec

from tidewheel import wire
from tidewheel.daemon.cli.options import ask, emit
from tidewheel.errors import Conflict, ConnectionLost, Invalid, TidewheelError, TooLarge
from tidewheel.payloads import canonical
from tidewheel.wording import counted

_BATCH_MESSAGES = 2000
_BATCH_BYTES = 4 << 20
_LONGEST_LINE = wire.MAX_PAYLOAD * 4
_NULL = msgspec.Raw(b"null")
_read = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class _Batch(msgspec.Struct):
    lines: list[int] = []
    messages: list[msgspec.Raw] = []


def send_file(file: BinaryIO, options: dict[str, Any], quiet: bool) -> Sequence[int]:
    defaults = {
        k: value for k, value in options.items() if value is not None and value is not False
    }
    ids = array("q")
    # What was checked is what is sent, even if the file is a pipe or is still being written.
    with tempfile.TemporaryFile() as checked:
        for batch in _batches(file, defaults):
            try:
                ask("message.send_many", wire.SentMany, messages=batch.messages, dry_run=True)
            except TidewheelError as error:
                raise type(error)(f"{_placed(error, file, batch)}. Nothing was sent.") from None
            checked.write(msgspec.json.encode(batch) + b"\n")
        checked.seek(0)
        for batch in map(msgspec.json.Decoder(_Batch).decode, checked):
            try:
                ids.extend(ask("message.send_many", wire.SentMany, messages=batch.messages).ids)
            except (TidewheelError, KeyboardInterrupt) as error:
                raise _stopped(error, file, batch, len(ids)) from None
    if not quiet:
        emit({"ids": ids.tolist()}, lambda: click.echo(f"Sent {counted(len(ids), 'message')}"))
    return ids


def _batches(file: BinaryIO, defaults: dict[str, Any]) -> Iterator[_Batch]:
    text = io.TextIOWrapper(file, "utf-8-sig", errors="surrogateescape")
    untimed = {name: value for name, value in defaults.items() if name not in ("delay", "at")}
    batch, size = _Batch(), 0
    seen: dict[int, int] = {}
    for number, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), 1):
        if not line.strip():
            continue
        message = _parse(line, f"{file.name}, line {number}")
        timed = "delay" in message or "at" in message
        encoded = msgspec.json.encode((untimed if timed else defaults) | message)
        if "key" in message and not _is_first_or_same(encoded, seen):
            raise Conflict(
                f"{file.name}, line {number}: an earlier line has the key "
                f"{bytes(message['key']).decode():.100} with another payload. Nothing was sent."
            )
        batch.lines.append(number)
        batch.messages.append(msgspec.Raw(encoded))
        size += len(encoded)
        if len(batch.lines) == _BATCH_MESSAGES or size > _BATCH_BYTES:
            yield batch
            batch, size = _Batch(), 0
    if batch.lines:
        yield batch


def _is_first_or_same(encoded: bytes, seen: dict[int, int]) -> bool:
    """Only hashes are kept, so that a file of millions fits in memory."""
    message = {name: bytes(value) for name, value in _read(encoded).items()}
    name, payload = (
        hash((message["target"], message["key"])),
        hash(canonical(message.get("payload"))),
    )
    if message.get("replace") == b"true":
        seen[name] = payload
    return seen.setdefault(name, payload) == payload


def _parse(line: str, where: str) -> dict[str, msgspec.Raw]:
    if len(line) >= _LONGEST_LINE:
        raise TooLarge(f"{where}: the line is far over the 1 MiB of a payload. Nothing was sent.")
    try:
        # Exports write null for an empty column, which must not undo an option such as --in.
        return {name: value for name, value in _read(line.encode()).items() if value != _NULL}
    except UnicodeError:
        problem = "it is not UTF-8; save the file as UTF-8"
    except (ValueError, RecursionError) as error:
        problem = f'{error}; each line is one JSON object, such as {{"payload": 7}}'
    raise Invalid(f"{where}: {problem}. Nothing was sent.")


def _placed(error: BaseException, file: BinaryIO, batch: _Batch) -> str:
    """The daemon's error, with the line of the file in place of an index into the request."""
    text = str(error)
    found = re.search(r"^messages\[(\d+)\]: | \(at messages\[(\d+)\]\.?(.*)\)$", text)
    if not found:
        return text
    line = batch.lines[int(found[1] or found[2])]
    text = (f"{found[3]}: " if found[3] else "") + text.replace(found[0], "")
    advice = '; a message\'s own data goes under "payload"' if "unknown key" in text else ""
    return f"{file.name}, line {line}: {text}{advice}"


def _stopped(error: BaseException, file: BinaryIO, batch: _Batch, sent: int) -> TidewheelError:
    first, last = batch.lines[0], batch.lines[-1]
    rest = f"line {first} and those after it were not"
    if isinstance(error, ConnectionLost | KeyboardInterrupt):
        rest = f"lines {first} to {last} may or may not have been; later lines were not"
    kind = type(error) if isinstance(error, TidewheelError) else Conflict
    cause = _placed(error, file, batch) or "interrupted"
    return kind(f"{cause}. The {sent:,} messages before line {first} were sent; {rest}.")
