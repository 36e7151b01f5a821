"""Preview the first rows of a log, before its columns have been mapped to fields."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import Feature, Metric
from ctpsrl.ingest.columns import Wanted
from ctpsrl.ingest.formats.open_source import with_source
from ctpsrl.ingest.formats.source import Source
from ctpsrl.ingest.formats.unpack import Log, unpack
from ctpsrl.ingest.options import Field, Format, ReadOptions

T = TypeVar("T")
_CELL_CHARACTERS = 200


@dataclass(frozen=True)
class Preview:
    """The top of a log. `header_line` is 0 for CSV with no header, and None for other formats."""

    columns: list[str]
    rows: list[list[str]]
    header_line: int | None


def preview(log: Log, options: ReadOptions, lines: int = 10) -> Preview:
    """Return the column names and the first rows as text, with long values shortened.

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
    """Return the fields that a log has, and refuse one without an action or a reward."""
    return frozenset(
        inspect_log(log, options, lambda source, wanted, _: wanted.match(source.columns))
    )


def metrics_in(log: Log, options: ReadOptions, metrics: tuple[Metric, ...]) -> set[str]:
    """Return the names of the metrics for which a log, or its log of rewards, has a column."""
    wanted = replace(Wanted.of(options, needs_observation=False), metrics=metrics)
    tables = [(log, options, wanted)]
    if options.rewards:
        own = replace(options, format=None, sheet=None, header_line=None)
        tables.append(
            (list(options.rewards), own, replace(Wanted.of_rewards(own), metrics=metrics))
        )
    with TemporaryDirectory(prefix="ctpsrl-") as folder:
        columns = [with_source(lambda source: source.columns, *t, Path(folder)) for t in tables]
    return {m.name for each in columns for m, own in wanted.match_metrics(each).items() if own}


def inspect_log(
    log: Log,
    options: ReadOptions,
    use: Callable[[Source, Wanted, Path], T],
    features: tuple[Feature, ...] = (),
) -> T:
    """Open a log, and call `use` with it, its wanted columns and a temporary folder."""
    wanted = Wanted.of(options, needs_observation=False, features=features)
    with TemporaryDirectory(prefix="ctpsrl-") as folder:
        scratch = Path(folder)
        return with_source(
            lambda source: use(source, wanted, scratch), log, options, wanted, scratch
        )
