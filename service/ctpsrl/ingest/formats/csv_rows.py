"""CSV line by line, with Python's reader.

DuckDB reads the records of a plain file, many times faster. But it cannot say on which line a
record starts, and its lenient modes lose lines in silence. So this reader does whatever needs
judgement or a line's number, and hands DuckDB a plain copy of any file that is not plain.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

from ctpsrl.domain.errors import OverLimit
from ctpsrl.domain.limits import LINE_CHARACTERS
from ctpsrl.ingest.validation_errors import malformed
from ctpsrl.pacing import checkpoint

_LINES_BETWEEN_CHECKPOINTS = 1000

csv.field_size_limit(max(csv.field_size_limit(), LINE_CHARACTERS))


class Dialect(NamedTuple):
    separator: str
    # Spark and R write a quote in a value as \", and Snowflake and Redshift a separator as \,.
    backslash_escapes: bool = False


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def open_text(path: Path) -> TextIO:
    # Universal newlines: a line may end in any of the three ways.
    return path.open(encoding="utf-8")


def lines_of(file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(LINE_CHARACTERS + 1), ""), 1):
        if not number % _LINES_BETWEEN_CHECKPOINTS:
            checkpoint()
        if len(line) > LINE_CHARACTERS:
            raise OverLimit(
                f"Line {number} is over the limit of {LINE_CHARACTERS:,} characters. "
                "Leave out the columns with long text."
            )
        yield line


def rows_of(lines: Iterable[str], dialect: Dialect, first_line: int) -> Iterator[Row]:
    """The records, each with the line on which it starts."""
    separator = dialect.separator
    # Strict, or two stray quotes would swallow the lines between them. Only padding is forgiven.
    padding = re.compile(f'" +(?=[{separator}]|$)')
    lines = (padding.sub('"', line) if '" ' in line else line for line in lines)
    if dialect.backslash_escapes:
        # Any other backslash stands for itself, as in \N.
        literal = re.compile(rf'(\\[\\"\n{separator}])|\\')
        lines = (literal.sub(lambda match: match[1] or "\\\\", line) for line in lines)
    reader = csv.reader(
        lines,
        delimiter=separator,
        escapechar="\\" if dialect.backslash_escapes else None,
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
