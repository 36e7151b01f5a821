"""Read CSV files as people save them, with any usual separator, a title or empty rows."""

import csv
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.limits import LINE_CHARACTERS
from ctpsrl.ingest.formats.csv_header import SEPARATORS, Header
from ctpsrl.ingest.formats.csv_rows import Row, open_text, parse_rows, read_lines
from ctpsrl.ingest.formats.engine import literal
from ctpsrl.ingest.formats.table import Scan, Table
from ctpsrl.ingest.validation_errors import counted, malformed, shown
from ctpsrl_client.messages import Message, Option

_TOP_CHARACTERS = 2**16


class CsvTable(Table):
    """A CSV file. DuckDB reads it directly if it is regular, and otherwise reads a copy."""

    def __init__(self, path: Path, header: Header, copy: Path) -> None:
        self._original = self.path = path
        self._copy = copy
        self._is_repaired = False
        self._header = header
        self._backslash_escapes = False
        self.columns = header.names
        self.header_line, self.has_header = header.line, header.line > 0
        self.decimal_mark = "," if header.separator == ";" else "."
        with open_text(path) as file:
            self.warnings = tuple(self._header_warnings(islice(file, max(header.line - 1, 0))))
            top = file.read(_TOP_CHARACTERS)
        # After several spaces, DuckDB silently keeps an opening quote as part of the value.
        if '  "' in top and re.search(f'(^|[{header.separator}])  +"', top, re.MULTILINE):
            self.repair()
        elif header.last_line > 1 or header.has_row_names:
            self._copy_from_header()

    def _header_warnings(self, above: Iterable[str]) -> Iterator[str]:
        line = self._header.line
        titles = (text for text in above if text.strip(f'{SEPARATORS}" \n'))
        if first := next(titles, None):
            count = counted(1 + sum(1 for _ in titles), "line")
            yield (
                f"The header is on line {line}. Not read: {count} above it, "
                f"from {shown(first.strip())}."
            )
        if self._header.looks_like_data:
            yield Message(
                "Line {line} was read as the header, but looks like data. If there is no header, "
                "map the columns by position, as in {mapping}.",
                code="header_looks_like_data",
                line=line,
                mapping=Option("map", "reward", "column3"),
            )
        if self._header.has_row_names:
            yield "The first value of each line has no header, so it is ignored as R's row name."

    def _copy_from_header(self) -> None:
        """Copy the file without its title. DuckDB's `skip` loses rows if line ends are mixed."""
        with open_text(self._original) as source, self._copy.open("w", encoding="utf-8") as target:
            for _ in range(self._header.last_line):
                source.readline()
            target.write(self._header.separator.join("c" * len(self.columns)) + "\n")
            shutil.copyfileobj(source, target)
        self.path = self._copy

    def scan(self, columns: Sequence[int]) -> Scan:
        return self._scan(tuple(f"c{index}" for index in columns))

    def blank_scan(self) -> Scan:
        cells = ", ".join(f"c{index}" for index in range(len(self.columns)))
        return self._scan((f"regexp_full_match(concat({cells}), '[\\s\\pZ]*')",))

    def _scan(self, values: tuple[str, ...]) -> Scan:
        types = ", ".join(f"c{index}: 'VARCHAR'" for index in range(len(self.columns)))
        arguments = f"""columns = {{{types}}}, header = {self._header.line > 0},
            delim = {literal(self._header.separator)}, quote = '"', escape = '"',
            auto_detect = false, strict_mode = true, compression = 'none',
            max_line_size = {4 * LINE_CHARACTERS}, buffer_size = {16 * LINE_CHARACTERS}"""
        return Scan("read_csv", arguments, values)

    def repair(self) -> None:
        """Rewrite the rows as regular CSV, or name the line that is broken."""
        if self._is_repaired:
            raise malformed("The log cannot be read as CSV. Save it again.")
        refusals = []
        for escapes in (False, True):
            self._backslash_escapes = escapes
            try:
                self._write_plain_copy()
            except Invalid as refusal:
                if "errors" not in refusal.extra:
                    raise
                refusals.append(refusal)
            else:
                self.path, self._is_repaired = self._copy, True
                return
        # The style of escapes that reads furthest is most likely the file's own.
        raise max(refusals, key=lambda refusal: refusal.extra["errors"][0]["line"])

    def _write_plain_copy(self) -> None:
        width = len(self.columns)
        # A trailing separator in the header does not make a column that rows must have.
        named = max((index + 1 for index, name in enumerate(self.columns) if name), default=0)
        separator = self._header.separator
        with self._copy.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter=separator, lineterminator="\n")
            if self._header.line > 0:
                writer.writerow(range(width))
            for row in self._rows(self._backslash_escapes):
                cells = row.cells
                if len(cells) != width:
                    if row.filled and (len(cells) < named or "".join(cells[width:]).strip()):
                        raise self._wrong_width(row)
                    cells = (cells + [""] * width)[:width]
                writer.writerow(cells)

    def _wrong_width(self, row: Row) -> Invalid:
        text = self._header.separator.join(row.cells)
        remedy = (
            f"Put a value that contains {shown(self._header.separator)} in double quotes."
            if len(row.cells) > len(self.columns)
            else "Complete the line or remove it."
        )
        reference = "the header" if self._header.line > 0 else "the first line"
        return malformed(
            f"Line {row.line} has {counted(len(row.cells), 'value')} where {reference} has "
            f"{len(self.columns)}: {shown(text)}. {remedy}",
            row.line,
            text,
        )

    def _rows(self, backslash_escapes: bool) -> Iterator[Row]:
        with open_text(self._original) as file:
            last_line = self._header.last_line
            below = islice(read_lines(file), last_line, None)
            yield from parse_rows(below, self._header.separator, last_line + 1, backslash_escapes)

    def top(self, count: int) -> list[list[str]]:
        width = len(self.columns)
        try:
            rows = list(islice((row for row in self._rows(False) if row.filled), count))
        except Invalid:
            rows = list(islice((row for row in self._rows(True) if row.filled), count))
        return [(row.cells + [""] * width)[:width] for row in rows]

    def locate(self, records: Iterable[int]) -> dict[int, int]:
        wanted = set(records)
        rows = islice(self._rows(self._backslash_escapes), max(wanted) + 1)
        found = {record: row.line for record, row in enumerate(rows) if record in wanted}
        return {record: found.get(record, self._header.last_line + 1 + record) for record in wanted}
