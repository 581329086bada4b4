"""Reads a list from CSV or JSON Lines, a row at a time."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import BinaryIO

import msgspec

from tidewheel.errors import Invalid, unknown
from tidewheel.recipients.columns import Columns, find_columns, likeness
from tidewheel.recipients.recipient import BadRecipient, Recipient, Rules

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
_LINE_END = re.compile(r"\r\n?|\n")
_JSON_DOCUMENT = re.compile(r"\s*(\[\s*[{\]]|\{\s*\n)")
_JSON_LINE = re.compile(r'\s*\{\s*"[^"]+"\s*:')
# A number keeps its spelling: 12.50 is not 12.5 in a letter.
_JSON = msgspec.json.Decoder(float_hook=str)


class Problem(msgspec.Struct, frozen=True):
    """A row that cannot be imported. `email` is set if its address, at least, was good."""

    line: int
    text: str
    email: str | None = None

    def __str__(self) -> str:
        return f"line {self.line}: {self.text}"


class RecipientFile:
    """Iterate once for the rows. Raises `Invalid` if the file as a whole cannot be trusted."""

    def __init__(self, file: BinaryIO, rules: Rules, encoding: str | None = None) -> None:
        self._rules = rules
        self._encoding = encoding or "utf-8-sig"
        self._bytes = _Counted(file)
        try:
            self._text = io.TextIOWrapper(io.BufferedReader(self._bytes), self._encoding, None, "")
        except LookupError:
            raise Invalid(
                f"unknown encoding {encoding!r:.60}; use one like utf-8, cp1252 or utf-16"
            ) from None

    @property
    def bytes_read(self) -> int:
        return self._bytes.count

    def __iter__(self) -> Iterator[Recipient | Problem]:
        lines = self._lines()
        head = list(islice(lines, _HEADER_WITHIN))
        if not head:
            raise Invalid("the file is empty; it needs a header such as email,name,timezone")
        head[0] = head[0].removeprefix("\ufeff")
        if _JSON_DOCUMENT.match("".join(head)):
            raise Invalid(
                "the file is JSON but not JSON Lines; write one whole object on each line "
                "(jq -c '.[]' does that to an array)"
            )
        if any(map(_JSON_LINE.match, head)):
            return self._objects(chain(head, lines))
        above, separator = _find_header(head)
        return self._rows(chain(head[above:], lines), above, separator)

    def _lines(self) -> Iterator[str]:
        count = 0
        try:
            for line in self._text:
                count += 1
                yield line
        except UnicodeError as error:
            value = str(error)
            if isinstance(error, UnicodeDecodeError):
                # The fault lies in a block that was read ahead of the last whole line.
                before = error.object[: error.start].decode(self._encoding, "replace")
                count += len(_LINE_END.findall(before))
                near = _LINE_END.split(before)[-1][-30:]
                value = f"{near}\\x{error.object[error.start]:02x}"
            raise Invalid(
                f"line {count + 1}: '{value}' is not {self._encoding.removesuffix('-sig')} text; "
                "save the file as CSV in UTF-8, or name its encoding, "
                "like --encoding cp1252 or --encoding utf-16"
            ) from None

    def _objects(self, lines: Iterable[str]) -> Iterator[Recipient | Problem]:
        for number, line in enumerate(lines, 1):
            if not line.strip() or line.startswith(("#", "//")):
                continue
            try:
                values = _JSON.decode(line)
            except (msgspec.DecodeError, RecursionError) as error:
                yield Problem(number, f"{error} in {line.strip()!r:.80}; write one object a line")
                continue
            try:
                if not isinstance(values, dict):
                    raise Invalid(f"{line.strip()!r:.80} is not an object; write one object a line")
                yield self._rules.from_object(values)
            except Invalid as error:
                yield _problem(number, error)

    def _rows(
        self, lines: Iterable[str], above: int, separator: str
    ) -> Iterator[Recipient | Problem]:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        header: list[str] = []
        while True:
            number = above + rows.line_num + 1
            try:
                cells = next(rows, None)
            except csv.Error as error:
                fault = f'the quotes do not pair up ({error}); write a " inside a value as ""'
                # An open quote swallows the rows below it, which must not vanish as one bad row.
                if not header or above + rows.line_num > number:
                    raise Invalid(f"line {number}: {fault}") from None
                yield Problem(number, fault)
                continue
            if cells is None:
                return
            if not header:
                header, columns = cells, self._columns(cells, number)
                continue
            try:
                if len(cells) != len(header):
                    cells = _fitted(cells, len(header), separator)
                yield self._rules.from_row(columns, cells)
            except Invalid as error:
                if cells != header and "".join(cells).strip():
                    yield _problem(number, error)

    def _columns(self, header: list[str], line: int) -> Columns:
        try:
            columns = find_columns(header, self._rules.date_fields)
            if columns.timezone is None and self._rules.timezone is None:
                raise Invalid(
                    f"there is no time zone among {header!r:.200}; "
                    "name one of them timezone, or give everyone the same with --timezone"
                )
            names = {field.name for field in columns.fields}
            if absent := self._rules.date_fields - names:
                raise Invalid(unknown("--date-field", min(absent), names))
        except Invalid as error:
            raise Invalid(f"line {line}: {error}") from None
        return columns


def _find_header(head: list[str]) -> tuple[int, str]:
    """How many lines stand above the header, and what separates its cells."""
    best, found = (0, 0), None
    for above in range(len(head)):
        for separator in _SEPARATORS:
            try:
                cells = next(csv.reader(head[above:], delimiter=separator, skipinitialspace=True))
            except csv.Error:
                continue
            # A row that holds an address is data, even if another of its cells says "email".
            if not any("@" in cell for cell in cells) and (known := likeness(cells)):
                score = known, sum(1 for cell in cells if cell.strip())
                if score > best:
                    best, found = score, (above, separator)
    # UTF-16 without its byte-order mark passes for UTF-8 with a NUL after each letter.
    if found is None or "\0" in head[found[0]]:
        raise _headless(head)
    return found


def _headless(head: list[str]) -> Invalid:
    number, line = next(((n, text) for n, text in enumerate(head, 1) if text.strip()), (1, ""))
    mend = "put one such as email,name,timezone above the rows"
    if line.startswith("PK\3\4"):
        mend = "if this is a workbook, save it as CSV"
    elif "\0" in line:
        mend = "if the file is UTF-16, say so with --encoding utf-16-le"
    return Invalid(
        f"line {number}: no header with an email column at or below {line.strip()!r:.80}; {mend}"
    )


def _fitted(cells: list[str], width: int, separator: str) -> list[str]:
    """Spreadsheets add and drop empty cells at the end of a row."""
    if extra := separator.join(cells[width:]).strip(f" {separator}"):
        raise Invalid(
            f"the row has more cells than the header's {width}, ending {extra!r:.60}; "
            f"put quotes around a value that holds {separator!r}"
        )
    return cells[:width] + [""] * (width - len(cells))


def _problem(line: int, error: Invalid) -> Problem:
    return Problem(line, str(error), error.email if isinstance(error, BadRecipient) else None)


class _Counted(io.RawIOBase):
    """Counts the bytes that pass, since a pipe has no position. Leaves the file open."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        self.count += len(data)
        return len(data)
