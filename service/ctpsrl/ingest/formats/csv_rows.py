"""Read CSV with Python's `csv` module, for the jobs that DuckDB cannot do safely.

DuckDB reads the rows of a regular file. However, it does not report the line on which a row starts,
and its lenient mode silently drops extra values and merges the rows after a stray quote. This
module is therefore used to find the header, to locate errors, and to rewrite an irregular file.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

from ctpsrl.domain.errors import OverLimit
from ctpsrl.domain.limits import LINE_CHARACTERS
from ctpsrl.ingest.validation_errors import malformed

csv.field_size_limit(max(csv.field_size_limit(), LINE_CHARACTERS))


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def open_text(path: Path) -> TextIO:
    # Universal newlines: a line may end in any of the three ways.
    return path.open(encoding="utf-8")


def read_lines(file: TextIO) -> Iterator[str]:
    """Yield the lines of a file, refusing one that is too long."""
    for number, line in enumerate(iter(lambda: file.readline(LINE_CHARACTERS + 1), ""), 1):
        if len(line) > LINE_CHARACTERS:
            raise OverLimit(
                f"Line {number} is over the limit of {LINE_CHARACTERS:,} characters. "
                "Leave out the columns with long text."
            )
        yield line


def parse_rows(
    lines: Iterable[str], separator: str, first_line: int, backslash_escapes: bool
) -> Iterator[Row]:
    """Yield the rows, each with the number of the line on which it starts.

    `backslash_escapes` is for Spark, R, Snowflake and Redshift, which put a backslash before a
    quote or a separator inside a value.
    """
    # The reader is strict, or two stray quotes would swallow the lines between them. Spaces after
    # a closing quote are harmless, so they are removed first.
    padding = re.compile(f'" +(?=[{separator}]|$)')
    lines = (padding.sub('"', line) if '" ' in line else line for line in lines)
    if backslash_escapes:
        # Any other backslash stands for itself, as in \N.
        literal = re.compile(rf'(\\[\\"\n{separator}])|\\')
        lines = (literal.sub(lambda match: match[1] or "\\\\", line) for line in lines)
    reader = csv.reader(
        lines,
        delimiter=separator,
        escapechar="\\" if backslash_escapes else None,
        skipinitialspace=True,
        strict=True,
    )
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
