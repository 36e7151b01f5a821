"""A look at the top of a log, before anyone has said which column is which."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ctpsrl.logs.columns import Wanted
from ctpsrl.logs.formats.opening import with_source
from ctpsrl.logs.options import Field, Format, ReadOptions

_CELL_CHARACTERS = 200


@dataclass(frozen=True)
class Preview:
    columns: list[str]
    rows: list[list[str]]


def preview(path: Path, format: Format, lines: int = 10, charset: str | None = None) -> Preview:
    """The column names and the first rows as text, with long values cut."""
    with TemporaryDirectory(prefix="ctpsrl-") as folder:
        top = with_source(
            lambda source: Preview(source.columns, source.top(lines)),
            path,
            ReadOptions(format, charset=charset),
            None,
            Path(folder),
        )
    rows = [[cell.strip()[:_CELL_CHARACTERS] for cell in row] for row in top.rows]
    return Preview(top.columns, rows)


def fields_of(path: Path, options: ReadOptions) -> frozenset[Field]:
    """The fields that a log has. One without an action or a reward is refused."""
    wanted = Wanted.of(options, needs_observation=False)
    with TemporaryDirectory(prefix="ctpsrl-") as folder:
        found = with_source(lambda s: wanted.match(s.columns), path, options, wanted, Path(folder))
    return frozenset(found)
