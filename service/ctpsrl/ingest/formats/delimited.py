"""CSV as people save it: any usual separator, a title above the header, empty rows."""

import csv
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.limits import LINE_CHARACTERS
from ctpsrl.ingest.formats.csv_header import SEPARATORS, Header
from ctpsrl.ingest.formats.csv_rows import Dialect, Row, lines_of, open_text, rows_of
from ctpsrl.ingest.formats.engine import literal
from ctpsrl.ingest.formats.table import Scan, Table
from ctpsrl.ingest.validation_errors import counted, malformed, shown

_TOP_CHARACTERS = 2**16


class Delimited(Table):
    """DuckDB reads the file if it is plain, and otherwise a plain copy that `repair` writes."""

    def __init__(self, path: Path, header: Header, copy: Path) -> None:
        self._original = self.path = path
        self._copy = copy
        self._is_repaired = False
        self._header = header
        self._dialect = Dialect(header.separator)
        self.columns = header.names
        self.header_line, self.has_header = header.line, header.line > 0
        self.decimal_mark = "," if header.separator == ";" else "."
        with open_text(path) as file:
            self.warnings = list(self._remarks(islice(file, max(header.line - 1, 0))))
            top = file.read(_TOP_CHARACTERS)
        # DuckDB would not refuse a quote after several spaces, but keep it in the value.
        if '  "' in top and re.search(f'(^|[{header.separator}])  +"', top, re.MULTILINE):
            self.repair()
        elif header.last_line > 1 or header.has_row_names:
            self._cut_top()

    def _remarks(self, above: Iterable[str]) -> Iterator[str]:
        line = self._header.line
        titles = (text for text in above if text.strip(f'{SEPARATORS}" \n'))
        if first := next(titles, None):
            count = counted(1 + sum(1 for _ in titles), "line")
            yield (
                f"The header is on line {line}. Not read: {count} above it, "
                f"from {shown(first.strip())}."
            )
        if self._header.looks_like_data:
            yield (
                f"Line {line} was read as the header, but looks like data. If there is no header, "
                "map the columns by place, as in `map=reward:column3`."
            )
        if self._header.has_row_names:
            yield "The first value of each line has no header, and is taken for R's row name."

    def _cut_top(self) -> None:
        """Not DuckDB's `skip`, which passes over data where the line ends are mixed."""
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
        """Copy the same records into plain CSV, or name the line that is broken."""
        if self._is_repaired:
            raise malformed("The log cannot be read as CSV. Save it again.")
        refusals = []
        for escapes in (False, True):
            self._dialect = Dialect(self._header.separator, escapes)
            try:
                self._write_plain_copy()
            except Invalid as refusal:
                if "errors" not in refusal.extra:
                    raise
                refusals.append(refusal)
            else:
                self.path, self._is_repaired = self._copy, True
                return
        # The dialect that gets furthest is the file's own.
        raise max(refusals, key=lambda refusal: refusal.extra["errors"][0]["line"])

    def _write_plain_copy(self) -> None:
        width = len(self.columns)
        # A separator at the end of the header alone makes no column.
        named = max((index + 1 for index, name in enumerate(self.columns) if name), default=0)
        separator = self._header.separator
        with self._copy.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter=separator, lineterminator="\n")
            if self._header.line > 0:
                writer.writerow(range(width))
            for row in self._rows(self._dialect):
                cells = row.cells
                if len(cells) != width:
                    if row.filled and (len(cells) < named or "".join(cells[width:]).strip()):
                        raise self._ragged(row)
                    cells = (cells + [""] * width)[:width]
                writer.writerow(cells)

    def _ragged(self, row: Row) -> Invalid:
        text = self._header.separator.join(row.cells)
        remedy = (
            f"Put a value that contains {shown(self._header.separator)} in double quotes."
            if len(row.cells) > len(self.columns)
            else "Complete the line or remove it."
        )
        model = "the header" if self._header.line > 0 else "the first line"
        return malformed(
            f"Line {row.line} has {counted(len(row.cells), 'value')} where {model} has "
            f"{len(self.columns)}: {shown(text)}. {remedy}",
            row.line,
            text,
        )

    def _rows(self, dialect: Dialect) -> Iterator[Row]:
        with open_text(self._original) as file:
            below = islice(lines_of(file), self._header.last_line, None)
            yield from rows_of(below, dialect, self._header.last_line + 1)

    def top(self, lines: int) -> list[list[str]]:
        width = len(self.columns)

        def first_rows(escapes: bool) -> list[Row]:
            rows = self._rows(Dialect(self._header.separator, escapes))
            return list(islice((row for row in rows if row.filled), lines))

        try:
            rows = first_rows(escapes=False)
        except Invalid:
            rows = first_rows(escapes=True)
        return [(row.cells + [""] * width)[:width] for row in rows]

    def locate(self, records: Iterable[int]) -> dict[int, int]:
        sought = set(records)
        rows = islice(self._rows(self._dialect), max(sought) + 1)
        found = {record: row.line for record, row in enumerate(rows) if record in sought}
        return {record: found.get(record, self._header.last_line + 1 + record) for record in sought}
