"""A look at the top of a log, before anyone has said which column is which."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ctpsrl.domain.errors import Invalid
from ctpsrl.ingest.columns import Wanted
from ctpsrl.ingest.formats.open_source import with_source
from ctpsrl.ingest.formats.source import Source
from ctpsrl.ingest.formats.unpack import Log, unpack
from ctpsrl.ingest.options import Field, Format, ReadOptions

_CELL_CHARACTERS = 200


@dataclass(frozen=True)
class Preview:
    """`header_line` is 0 for a text with no header, and None for a format that needs none."""

    columns: list[str]
    rows: list[list[str]]
    header_line: int | None


def preview(log: Log, options: ReadOptions, lines: int = 10) -> Preview:
    """The column names and the first rows as text, with long values cut.

    The sheet and the header are those that an import with `options` would find, if there are any.
    """

    def top(source: Source) -> Preview:
        rows = [[cell.strip()[:_CELL_CHARACTERS] for cell in row] for row in source.top(lines)]
        return Preview(source.columns, rows, source.header_line if is_text else None)

    def header_line(source: Source) -> int | None:
        return options.header_line if wanted.missing_from(source.columns) else source.header_line

    wanted = Wanted.of(options, needs_observation=False)
    with TemporaryDirectory(prefix="ctpsrl-") as folder:
        scratch = Path(folder)
        unpacked = unpack(log, options, scratch, wanted)
        is_text, found = unpacked.format == Format.CSV, options.header_line
        if is_text:
            with suppress(Invalid):
                found = with_source(header_line, unpacked, options, wanted, scratch)
        return with_source(top, unpacked, replace(options, header_line=found), None, scratch)


def fields_of(log: Log, options: ReadOptions) -> frozenset[Field]:
    """The fields that a log has. One without an action or a reward is refused."""
    wanted = Wanted.of(options, needs_observation=False)
    with TemporaryDirectory(prefix="ctpsrl-") as folder:
        found = with_source(lambda s: wanted.match(s.columns), log, options, wanted, Path(folder))
    return frozenset(found)
