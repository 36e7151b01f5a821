"""A look at the top of a log, before anyone has said which column is which."""

from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from ctpsrl.logs.columns import Wanted
from ctpsrl.logs.formats.csv_rows import find_header, rows_below
from ctpsrl.logs.formats.opening import with_source
from ctpsrl.logs.formats.source import Source
from ctpsrl.logs.formats.text import as_utf8
from ctpsrl.logs.options import Field, Format, ReadOptions

_CELL_CHARACTERS = 200


@dataclass(frozen=True)
class Preview:
    columns: list[str]
    rows: list[list[str]]


def preview(path: Path, format: Format, lines: int = 10, charset: str | None = None) -> Preview:
    """The column names and the first rows as text, with long values cut."""
    with TemporaryDirectory(prefix="ctpsrl-") as folder:
        if format == Format.CSV:
            top = _top_of_csv(as_utf8(path, charset, Path(folder)), lines)
        else:
            options = ReadOptions(format, charset=charset)
            top = with_source(partial(_top, lines=lines), path, options, None, Path(folder))
    rows = [[cell.strip()[:_CELL_CHARACTERS] for cell in row] for row in top.rows]
    return Preview(top.columns, rows)


def fields_of(path: Path, options: ReadOptions) -> frozenset[Field]:
    """The fields that a log has. One without an action or a reward is refused."""
    wanted = Wanted.of(options, needs_observation=False)
    with TemporaryDirectory(prefix="ctpsrl-") as folder:
        found = with_source(lambda s: wanted.match(s.columns), path, options, wanted, Path(folder))
    return frozenset(found)


def _top_of_csv(path: Path, lines: int) -> Preview:
    """Not through DuckDB, so that a broken line further down hides nothing."""
    header = find_header(path, None)
    width = len(header.names)
    rows = ((row.cells + [""] * width)[:width] for row in rows_below(path, header) if row.filled)
    return Preview(header.names, list(islice(rows, lines)))


def _top(source: Source, lines: int) -> Preview:
    columns = range(len(source.columns))
    cells = ", ".join(f"coalesce(c{index}, '')" for index in columns)
    batches = source.run(f"SELECT [{cells}] FROM {source.table(columns)} LIMIT {lines:d}")
    return Preview(list(source.columns), [row for batch in batches for row in batch[0].to_pylist()])
