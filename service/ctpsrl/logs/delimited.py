"""CSV as people save it: any of four separators, a title above the header, empty rows."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctpsrl.errors import Invalid, OverLimit
from ctpsrl.limits import require_within
from ctpsrl.logs.columns import Wanted
from ctpsrl.logs.engine import Connection, file_literal, literal
from ctpsrl.logs.faults import counted, malformed, shown
from ctpsrl.logs.source import Source

SEPARATORS = ",;\t|"
HEADER_SEARCH_LINES = 100
LINE_CHARACTERS = 2**19
COLUMNS = 10_000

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
    names: list[str]


def find_header(path: Path, wanted: Wanted | None) -> Header:
    """The first line that names the needed columns, or else the one most like a header."""
    with _open(path) as file:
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
    return Header(separator, row.line, [name.strip() for name in row.cells])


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
    with _open(path) as file:
        rows = _rows(islice(_lines(file), header.line - 1, None), header.separator, header.line)
        yield from islice(rows, 1, None)


def _open(path: Path) -> TextIO:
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
    # Spaces after a closing quote are harmless, so the reader is not strict. It then takes a
    # quote that never closes to run to the end, where it swallows this mark.
    end = "\0end"
    reader = csv.reader(_then(lines, end), delimiter=separator, skipinitialspace=True)
    line = first_line
    with suppress(csv.Error):
        for cells in reader:
            if cells == [end]:
                return
            if cells:
                if cells[-1].endswith(end):
                    break
                yield Row(line, cells)
            line = first_line + reader.line_num
    raise malformed(f'Line {line} opens a quote (") that never closes. Close or remove it.', line)


def _then(lines: Iterable[str], last: str) -> Iterator[str]:
    yield from lines
    yield last


class _UntidyError(Invalid):
    """DuckDB's strict reader gave up, which does not yet mean that the file is broken."""


class Delimited(Source):
    """DuckDB reads the file under a stated dialect. If it cannot, it gets a tidied copy."""

    def __init__(
        self, connection: Connection, path: Path, wanted: Wanted | None, scratch: Path
    ) -> None:
        super().__init__(connection)
        self._original = self._path = path
        self._tidied = scratch / "tidied.csv"
        self._header = find_header(path, wanted)
        self._skipped = self._header.line - 1
        self.columns = self._header.names
        self.decimal_mark = "," if self._header.separator == ";" else "."
        with _open(path) as file:
            above = list(islice(file, self._skipped))
        if titles := [line for line in above if line.strip(f'{SEPARATORS}" \n')]:
            self.warnings = [
                f"The header is on line {self._header.line}. Not read: "
                f"{counted(len(titles), 'line')} above it, from {shown(titles[0].strip())}."
            ]
        # DuckDB has its own way to count lines with quotes, and must not skip too many.
        self._needs_tidying = any('"' in line for line in above)

    def relation(self) -> str:
        columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(len(self.columns)))
        return f"""read_csv({file_literal(self._path)}, columns = {{{columns}}},
            delim = {literal(self._header.separator)}, quote = '"', escape = '"',
            skip = {self._skipped}, header = true, auto_detect = false, strict_mode = true,
            compression = 'none', hive_partitioning = false,
            max_line_size = {4 * LINE_CHARACTERS}, buffer_size = {16 * LINE_CHARACTERS})"""

    def text(self, column: int) -> str:
        return f"c{column}"

    def failure(self, error: Exception) -> Invalid:
        return _UntidyError("malformed_log", "The log cannot be read as CSV. Save it again.")

    def select(self, expressions: str, clauses: str = "") -> Iterator[pa.RecordBatch]:
        delivered = 0
        if not self._needs_tidying:
            with suppress(_UntidyError):
                for batch in super().select(expressions, clauses):
                    delivered += len(batch)
                    yield batch
                return
        self._tidy()
        yield from super().select(expressions, f"{clauses} OFFSET {delivered}")

    def _tidy(self) -> None:
        """Copy the same records into plain CSV, or name the line that is broken."""
        if self._path == self._tidied:
            return
        width = len(self.columns)
        # A separator at the end of the header alone makes no column.
        named = max((index + 1 for index, name in enumerate(self.columns) if name), default=0)
        with self._tidied.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter=self._header.separator, lineterminator="\n")
            writer.writerow(range(width))
            for row in rows_below(self._original, self._header):
                cells = row.cells
                if len(cells) != width:
                    if row.filled and (len(cells) < named or "".join(cells[width:]).strip()):
                        raise self._ragged(row)
                    cells = (cells + [""] * width)[:width]
                writer.writerow(cells)
        self._path, self._skipped = self._tidied, 0

    def _ragged(self, row: Row) -> Invalid:
        text = self._header.separator.join(row.cells)
        remedy = (
            f"Put a value that contains {shown(self._header.separator)} in double quotes."
            if len(row.cells) > len(self.columns)
            else "Complete the line or remove it."
        )
        return malformed(
            f"Line {row.line} has {counted(len(row.cells), 'value')} where the header has "
            f"{len(self.columns)}: {shown(text)}. {remedy}",
            row.line,
            text,
        )

    def locate(self, records: Iterable[int]) -> dict[int, int]:
        sought = set(records)
        rows = islice(rows_below(self._original, self._header), max(sought) + 1)
        found = {record: row.line for record, row in enumerate(rows) if record in sought}
        return {record: found.get(record, self._header.line + 1 + record) for record in sought}

    def are_blank(self, records: NDArray[np.int64]) -> NDArray[np.bool_]:
        bits = self._blank_bits[records // 8] >> (7 - records % 8)
        return (bits & 1).astype(np.bool_)

    @cached_property
    def _blank_bits(self) -> NDArray[np.uint8]:
        """A pass of its own, made only if need be, so that the main one can skip most columns."""
        cells = ", ".join(map(self.text, range(len(self.columns))))
        batches = self.select(f"regexp_full_match(concat({cells}), '[\\s\\pZ]*')")
        return np.packbits(np.concatenate([np.asarray(batch[0]) for batch in batches]))
