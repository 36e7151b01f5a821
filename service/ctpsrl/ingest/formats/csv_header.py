"""Find a CSV file's separator and header from its first lines.

DuckDB's sniffer is not used, because it misreads files without an error. It skips the header and
any rows that come before a longer row, takes a file with one short row for a single column, splits
a JSON column at its commas, and does not know the separators of R and Hive.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.limits import require_within
from ctpsrl.ingest.columns import COLUMNS, Wanted
from ctpsrl.ingest.formats.csv_rows import Row, open_text, parse_rows, read_lines
from ctpsrl.ingest.formats.nested import with_paths
from ctpsrl_client.messages import Message, give

# Hive and Athena write \x01.
SEPARATORS = ",;\t|\x01"
# R writes spaces. A space also splits any title, so it is used only if no other separator fits.
_SPACE = " "
_SEARCH_LINES = 100
_LAST_STATED_LINE = 100_000
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)(e[-+]?\d+)?|true|false", re.IGNORECASE)
_FLAGS = {"t", "f", "y", "n", "yes", "no"}
_MISSING = {"", "NA", "NULL", "null", "\\N", "\\\\N"}


@dataclass(frozen=True)
class Header:
    """A CSV header. If a file has none, `line` is 0 and the names are `column1` and so on."""

    separator: str
    line: int
    last_line: int
    names: list[str]
    has_wanted: bool = False
    looks_like_data: bool = False
    # R's write.table begins each line with its row's name, and leaves that out of the header.
    has_row_names: bool = False


def find_header(path: Path, wanted: Wanted | None, stated_line: int | None) -> Header | None:
    """Return the header, or None for a file with no text.

    The header is the stated line, or else the first line that names the wanted columns, or else the
    first line that is mostly filled and does not look like data.
    """
    if not 0 <= (stated_line or 0) <= _LAST_STATED_LINE:
        raise _wrong_line(f"The header must be among the first {_LAST_STATED_LINE:,} lines.")
    start = max((stated_line or 0) - 1, 0)
    with open_text(path) as file:
        lines = [""] * start + list(islice(read_lines(file), start, start + _SEARCH_LINES))
    if stated_line and not "".join(lines[start:stated_line]).strip():
        raise _wrong_line(f"Line {stated_line} is empty, so it cannot be the header.")
    top = _TopLines(lines, start, is_stated=stated_line is not None)
    named = top.first_naming(wanted) if wanted and stated_line != 0 else None
    if (found := named or top.likeliest()) is None:
        return None
    separator, row = found
    require_within("The number of columns", len(row.cells), COLUMNS, "Leave unused ones out.")
    last_line = row.line + sum(name.count("\n") for name in row.cells)
    below = top.below(last_line, separator)
    is_data = stated_line is None and _looks_like_data(row, below)
    numbered = [f"column{place}" for place in range(1, len(row.cells) + 1)]
    by_number = wanted is not None and _has_wanted(numbered, wanted)
    if stated_line == 0 or (stated_line is None and not named and (is_data or by_number)):
        return Header(separator, 0, 0, numbered, by_number)
    names = [name.strip() for name in row.cells]
    has_row_names = _has_row_names(top.lines[row.line - 1], separator, len(names), below)
    if has_row_names:
        names.insert(0, "")
    return Header(separator, row.line, last_line, names, bool(named), is_data, has_row_names)


def _wrong_line(cause: str) -> Invalid:
    remedy = Message("Correct the line number, or {fix} for no header.", fix=give("header_line", 0))
    return Invalid("invalid_header_line", f"{cause} " + remedy)


def _has_wanted(names: Sequence[str], wanted: Wanted) -> bool:
    return not wanted.missing_from(with_paths(names, wanted))


@dataclass(frozen=True)
class _TopLines:
    """The lines to search from index `start`. If `is_stated`, the header is at `start`."""

    lines: list[str]
    start: int
    is_stated: bool

    def _row_at(self, start: int, separator: str) -> Row | None:
        """Parse one row on its own, so that a stray quote in a title cannot hide the header."""
        if self.lines[start].replace(separator, "").strip():
            for escapes in (False, True):
                with suppress(Invalid):
                    return next(parse_rows(self.lines[start:], separator, start + 1, escapes))
        return None

    def _rows(self, separator: str) -> Iterator[Row]:
        starts = range(self.start, len(self.lines))
        return filter(None, (self._row_at(start, separator) for start in starts))

    def below(self, line: int, separator: str) -> list[Row]:
        """Return the non-empty rows after a line."""
        rows: list[Row] = []
        with suppress(Invalid):
            rows += parse_rows(self.lines[line:], separator, line + 1, backslash_escapes=True)
        return [row for row in rows if row.filled]

    def first_naming(self, wanted: Wanted) -> tuple[str, Row] | None:
        """Return the separator and the first row that names the wanted columns."""
        starts = range(self.start, self.start + 1 if self.is_stated else len(self.lines))
        usual = ((start, separator) for start in starts for separator in SEPARATORS)
        for start, separator in chain(usual, ((start, _SPACE) for start in starts)):
            row = self._row_at(start, separator)
            if row and _has_wanted(row.cells, wanted):
                if separator == _SPACE and self._separator() != _SPACE:
                    return None
                return separator, row
        return None

    def _separator(self) -> str:
        """Return the separator that splits the most lines into the same number of values."""

        def evenness(separator: str) -> tuple[int, int]:
            widths = Counter(len(row.cells) for row in self._rows(separator) if len(row.cells) > 1)
            return max(((rows, width) for width, rows in widths.items()), default=(0, 0))

        present = [each for each in SEPARATORS if any(each in line for line in self.lines)]
        scores = {separator: evenness(separator) for separator in present or ","}
        best = max(scores, key=scores.__getitem__)
        return _SPACE if evenness(_SPACE)[0] > 2 * scores[best][0] else best

    def likeliest(self) -> tuple[str, Row] | None:
        """Return the separator and the first row that is mostly filled."""
        separator = self._separator()
        if not (rows := list(self._rows(separator))):
            return None
        fullest = max(row.filled for row in rows)
        full = (row for row in rows if self.is_stated or 2 * row.filled > fullest)
        return separator, next(full, rows[0])


def _looks_like_data(row: Row, below: list[Row]) -> bool:
    """Return whether a row is data. A header would have words above the columns of numbers."""
    cells = [cell.strip() for cell in row.cells]
    if cells == [str(place) for place in range(len(cells))]:
        # pandas numbers the columns that have no names.
        return False
    # The header is repeated wherever files were concatenated.
    others = [each.cells for each in below if len(each.cells) == len(cells)]
    others = [each for each in others if each != row.cells]
    columns = [{cell.strip() for cell in column} - _MISSING for column in zip(*others, strict=True)]
    pairs = [
        (cell, column)
        for cell, column in zip(cells, columns, strict=False)
        if column and cell not in _MISSING
    ]
    if above_numbers := [cell for cell, column in pairs if all(map(_NUMBER.fullmatch, column))]:
        return all(map(_NUMBER.fullmatch, above_numbers))
    return any(map(_NUMBER.fullmatch, cells)) or any(
        cell in column or {text.lower() for text in (cell, *column)} <= _FLAGS
        for cell, column in pairs
    )


def _has_row_names(header: str, separator: str, width: int, below: list[Row]) -> bool:
    """Return whether each row starts with one of R's row names.

    The test is narrow, because a decimal comma also makes every row one value too long.
    """
    if not below or any(len(row.cells) != width + 1 for row in below):
        return False
    firsts = [row.cells[0] for row in below]
    is_quoted = header.count('"') == 2 * width
    return (
        len(set(firsts)) == len(firsts)
        and any(row.cells[-1].strip() for row in below)
        and all(first.isdigit() for first in firsts)
        and (is_quoted or separator in "\t ")
    )
