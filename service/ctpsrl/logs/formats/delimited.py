"""CSV as people save it: any of four separators, a title above the header, empty rows."""

import csv
import re
import shutil
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ctpsrl.errors import Invalid
from ctpsrl.logs.columns import Wanted
from ctpsrl.logs.faults import counted, malformed, shown
from ctpsrl.logs.formats.csv_rows import (
    LINE_CHARACTERS,
    SEPARATORS,
    Row,
    find_header,
    open_text,
    rows_below,
)
from ctpsrl.logs.formats.engine import Connection, file_literal, literal
from ctpsrl.logs.formats.source import Source

_TOP_CHARACTERS = 2**16


class UntidyError(Exception):
    """DuckDB's strict reader gave up, which does not yet mean that the file is broken."""


class Delimited(Source):
    """DuckDB reads the file under a stated dialect. If it cannot, `tidy` and start again."""

    def __init__(
        self, connection: Connection, path: Path, wanted: Wanted | None, scratch: Path
    ) -> None:
        super().__init__(connection)
        self._original = self._path = path
        self._tidied = scratch / "tidied.csv"
        self._header = find_header(path, wanted)
        self._blank_bits: NDArray[np.uint8] | None = None
        self.columns = self._header.names
        self.decimal_mark = "," if self._header.separator == ";" else "."
        with open_text(path) as file:
            self.warnings = self._unread(list(islice(file, self._header.line - 1)))
            top = file.read(_TOP_CHARACTERS)
        # DuckDB would not refuse a quote after several spaces, but keep it in the value.
        if '  "' in top and re.search(f'(^|[{self._header.separator}])  +"', top, re.MULTILINE):
            self.tidy()
        elif self._header.last_line > 1:
            self._cut_top(scratch / "untitled.csv")

    def _unread(self, above: list[str]) -> list[str]:
        if not (titles := [line for line in above if line.strip(f'{SEPARATORS}" \n')]):
            return []
        return [
            f"The header is on line {self._header.line}. Not read: "
            f"{counted(len(titles), 'line')} above it, from {shown(titles[0].strip())}."
        ]

    def _cut_top(self, copy: Path) -> None:
        """Not DuckDB's `skip`, which passes over data where the line ends are mixed."""
        with open_text(self._original) as source, copy.open("w", encoding="utf-8") as target:
            for _ in range(self._header.last_line):
                source.readline()
            target.write(self._header.separator.join("c" * len(self.columns)) + "\n")
            shutil.copyfileobj(source, target)
        self._path = copy

    def table(self, columns: Sequence[int]) -> str:
        types = ", ".join(f"c{index}: 'VARCHAR'" for index in range(len(self.columns)))
        return f"""read_csv({file_literal(self._path)}, columns = {{{types}}},
            delim = {literal(self._header.separator)}, quote = '"', escape = '"',
            header = true, auto_detect = false, strict_mode = true,
            compression = 'none', hive_partitioning = false,
            max_line_size = {4 * LINE_CHARACTERS}, buffer_size = {16 * LINE_CHARACTERS})"""

    def failure(self) -> Exception:
        if self._path == self._tidied:
            return malformed("The log cannot be read as CSV. Save it again.")
        return UntidyError()

    def tidy(self) -> None:
        """Copy the same records into plain CSV, or name the line that is broken."""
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
        self._path, self._blank_bits = self._tidied, None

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
        return {record: found.get(record, self._header.last_line + 1 + record) for record in sought}

    def are_blank(self, records: NDArray[np.int64]) -> NDArray[np.bool_]:
        if self._blank_bits is None:
            # A pass of its own, made only if need be, so that the main one can skip columns.
            columns = range(len(self.columns))
            batches = self.run(
                f"""SELECT regexp_full_match(concat({", ".join(f"c{i}" for i in columns)}),
                    '[\\s\\pZ]*') FROM {self.table(columns)}"""
            )
            self._blank_bits = np.packbits(np.concatenate([np.asarray(b[0]) for b in batches]))
        return (self._blank_bits[records // 8] >> (7 - records % 8) & 1).astype(np.bool_)
