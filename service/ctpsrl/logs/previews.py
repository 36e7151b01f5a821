"""A look at the top of a log, before anyone has said which column is which."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from ctpsrl.logs.cells import open_source
from ctpsrl.logs.delimited import find_header, rows_below
from ctpsrl.logs.options import Format
from ctpsrl.logs.text import as_utf8

_CELL_CHARACTERS = 200


@dataclass(frozen=True)
class Preview:
    columns: list[str]
    rows: list[list[str]]


def preview(path: Path, format: Format, lines: int = 10, charset: str | None = None) -> Preview:
    """The column names and the first rows as text, with long values cut."""
    with TemporaryDirectory(prefix="ctpsrl-") as folder:
        if format == Format.CSV:
            # Not through DuckDB, so that a broken line further down hides nothing.
            text = as_utf8(path, charset, Path(folder))
            header = find_header(text, None)
            columns = header.names
            filled = (row.cells for row in rows_below(text, header) if row.filled)
            rows = [
                (cells + [""] * len(columns))[: len(columns)] for cells in islice(filled, lines)
            ]
        else:
            with open_source(path, format, charset, None, Path(folder)) as source:
                columns = list(source.columns)
                cells = ", ".join(f"coalesce({source.text(i)}, '')" for i in range(len(columns)))
                batches = source.select(f"[{cells}]", f"LIMIT {lines:d}")
                rows = [row for batch in batches for row in batch[0].to_pylist()]
    return Preview(columns, [[cell.strip()[:_CELL_CHARACTERS] for cell in row] for row in rows])
