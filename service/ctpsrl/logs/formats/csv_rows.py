"""CSV line by line, in Python: slow, but it finds the header and knows where each row starts."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from ctpsrl.errors import Invalid, OverLimit
from ctpsrl.limits import require_within
from ctpsrl.logs.columns import COLUMNS, Wanted
from ctpsrl.logs.faults import malformed

SEPARATORS = ",;\t|"
HEADER_SEARCH_LINES = 100
LINE_CHARACTERS = 2**19

csv.field_size_limit(max(csv.field_size_limit(), LINE_CHARACTERS))


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


@dataclass(frozen=True)
class Header:
    separator: str
    line: int
    last_line: int
    names: list[str]


def find_header(path: Path, wanted: Wanted | None) -> Header:
    """The first line that names the needed columns, or else the one most like a header."""
    with open_text(path) as file:
        top = list(islice(_lines(file), HEADER_SEARCH_LINES))
    tables = {separator: _readable_rows(top, separator) for separator in SEPARATORS}
    named = [
        (separator, row)
        for separator, rows in tables.items()
        for row in rows
        if wanted and not wanted.missing_from(row.cells)
    ]
    if not any(tables.values()):
        raise malformed("The log is empty: it has no header line.")
    separator, row = min(named, key=lambda pair: pair[1].line) if named else _likeliest(tables)
    require_within("The number of columns", len(row.cells), COLUMNS, "Leave unused ones out.")
    last_line = row.line + sum(name.count("\n") for name in row.cells)
    return Header(separator, row.line, last_line, [name.strip() for name in row.cells])


def _readable_rows(lines: list[str], separator: str) -> list[Row]:
    """Rows with something in them. A title with a stray quote must not hide the lines below."""
    rows = []
    for start, line in enumerate(lines):
        if line.replace(separator, "").strip():
            with suppress(Invalid):
                rows.append(next(_rows(lines[start:], separator, start + 1)))
    return rows


def _likeliest(tables: dict[str, list[Row]]) -> tuple[str, Row]:
    """Under the separator that splits the lines most evenly, the first row that is mostly full."""

    def evenness(separator: str) -> tuple[int, int]:
        widths = Counter(len(row.cells) for row in tables[separator] if len(row.cells) > 1)
        return max(((rows, width) for width, rows in widths.items()), default=(0, 0))

    separator = max((separator for separator in tables if tables[separator]), key=evenness)
    fullest = max(row.filled for row in tables[separator])
    return separator, next(row for row in tables[separator] if 2 * row.filled > fullest)


def rows_below(path: Path, header: Header) -> Iterator[Row]:
    """The records, each with the line on which it starts."""
    with open_text(path) as file:
        below = islice(_lines(file), header.last_line, None)
        yield from _rows(below, header.separator, header.last_line + 1)


def open_text(path: Path) -> TextIO:
    # Universal newlines: a line may end in any of the three ways.
    return path.open(encoding="utf-8")


def _lines(file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(LINE_CHARACTERS + 1), ""), 1):
        if len(line) > LINE_CHARACTERS:
            raise OverLimit(
                f"Line {number} is over the limit of {LINE_CHARACTERS:,} characters. "
                "Leave out the columns with long text."
            )
        yield line


def _rows(lines: Iterable[str], separator: str, first_line: int) -> Iterator[Row]:
    # Strict, or two stray quotes would swallow the lines between them. Only padding is forgiven.
    padding = re.compile(f'" +(?=[{separator}]|$)')
    unpadded = (padding.sub('"', line) if '" ' in line else line for line in lines)
    reader = csv.reader(unpadded, delimiter=separator, skipinitialspace=True, strict=True)
    line = first_line
    try:
        for cells in reader:
            if cells:
                yield Row(line, cells)
            line = first_line + reader.line_num
    except csv.Error:
        raise malformed(
            f'Line {line} opens a quote (") that does not close at the end of a value. '
            'Close or remove it, and write a quote inside quotes twice ("").',
            line,
        ) from None
