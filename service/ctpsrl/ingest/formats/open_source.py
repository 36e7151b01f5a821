"""Open the files of a log as a `Source`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp
from typing import TypeVar

from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import folded
from ctpsrl.ingest.columns import Wanted
from ctpsrl.ingest.formats import engine, nested, parquet
from ctpsrl.ingest.formats.alignment import align
from ctpsrl.ingest.formats.csv_header import find_header
from ctpsrl.ingest.formats.delimited import CsvTable
from ctpsrl.ingest.formats.json_objects import JsonTable
from ctpsrl.ingest.formats.source import Source
from ctpsrl.ingest.formats.table import Table
from ctpsrl.ingest.formats.text import to_utf8
from ctpsrl.ingest.formats.unpack import Log, Part, Unpacked, unpack
from ctpsrl.ingest.options import Format, ReadOptions
from ctpsrl.ingest.validation_errors import listed, malformed, naming_file, shown
from ctpsrl_client.messages import Message, Option, give

T = TypeVar("T")


def with_source(
    use: Callable[[Source], T],
    log: Log,
    options: ReadOptions,
    wanted: Wanted | None,
    scratch: Path,
) -> T:
    """Open a log and return `use(source)`. If a part needs repair, `use` runs again afterwards."""
    unpacked = unpack(log, options, scratch, wanted)
    is_text = all(part.format != Format.PARQUET for part in unpacked.parts)
    size = sum(part.path.stat().st_size for part in unpacked.parts)
    folder = Path(mkdtemp(dir=scratch))
    is_small = is_text and size <= engine.SMALL_BYTES
    features = len(wanted.features) if wanted else 0
    with engine.connect(folder, small=is_small, features=features) as connection:
        source = _open(connection, unpacked, options, wanted, folder)
        while True:
            try:
                _add_wanted_fields(source, wanted)
                if wanted is not None and not source.has_header:
                    _require_columns_by_position(source, wanted)
                return use(source)
            except engine.UnreadableError:
                # If this log needed no repair, the error came from a log that the caller has open.
                if not source.repair():
                    raise


def _open(
    connection: engine.Connection,
    log: Unpacked,
    options: ReadOptions,
    wanted: Wanted | None,
    folder: Path,
) -> Source:
    def table_of(part: Part, copy: Path) -> Table | None:
        if part.format == Format.PARQUET:
            return parquet.ParquetTable(part.path)
        text, warnings = to_utf8(
            part.path, part.charset or options.charset, copy.with_suffix(".utf8")
        )
        table: Table
        if part.format != Format.CSV:
            table = JsonTable(connection, text, copy, is_array=part.format == Format.JSON)
        elif header := find_header(text, _wanted_in_header(part, wanted), options.header_line):
            table = CsvTable(text, header, copy)
        else:
            return None
        table.warnings = (*warnings, *table.warnings)
        return table

    with_names = len(log.parts) > 1
    opened, widths = [], 0
    for place, part in enumerate(log.parts):
        with naming_file(part.name if with_names else None):
            table = table_of(part, folder / str(place))
        if table is not None and table.columns:
            opened.append((part, table))
            widths += len(table.columns)
            remedy = "Export fewer parts, or leave unused columns out."
            limits.require_within("Parts times columns", widths, limits.PART_COLUMNS, remedy)
    if not opened:
        if log.format == Format.CSV:
            raise malformed("The log is empty: it has no header line.")
        raise Invalid("empty_log", "The log has no lines.")
    if len(opened) == 1 and isinstance(only := opened[0][1], JsonTable):
        only.refuse_table_in_one_object(wanted)
    parquet.require_few_rows(
        [table for _, table in opened if isinstance(table, parquet.ParquetTable)]
    )
    columns, parts = align(opened, wanted, with_names=with_names)
    return Source(connection, parts, columns, log.warnings)


def _wanted_in_header(part: Part, wanted: Wanted | None) -> Wanted | None:
    """Return the wanted columns, less those that the part's Hive partitions supply."""
    if wanted is None or not part.partitions:
        return wanted
    given = set(map(folded, part.partitions))
    names = {
        field: tuple(name for name in names if folded(name) not in given)
        for field, names in wanted.names.items()
    }
    return replace(wanted, names=names)


def _add_wanted_fields(source: Source, wanted: Wanted | None) -> None:
    """Add nested fields as columns, unless the top-level columns have all that is wanted."""
    columns = source.columns
    if wanted and not wanted.missing_from(columns) and not wanted.may_nest(columns):
        return
    add_nested_fields(source, source.top(nested.SAMPLE_ROWS))
    # A rare field, such as a purchase, may be absent from the sample.
    if wanted:
        source.add_nested_if_present(nested.possible_fields(source.columns, wanted))


def add_nested_fields(source: Source, top: list[list[str]]) -> bool:
    """Add the fields that are nested in the first rows as columns. Return whether any is new."""
    present, before = set(map(folded, source.columns)), len(source.columns)
    for field in nested.fields_in(source.columns, top[: nested.SAMPLE_ROWS]):
        if folded(field.name) not in present and field.name not in source.columns:
            source.add_nested(field)
    return len(source.columns) > before


def _require_columns_by_position(source: Source, wanted: Wanted) -> None:
    """Refuse a log with no header unless its columns are mapped by position."""
    if missing := wanted.missing_from(source.columns):
        detail = Message(
            "The log has no column {missing}, as it has no header: its first line is {first}. "
            "Export it with a header, or map its columns by position, as in {mapping}. If that "
            "line is the header, {fix}.",
            missing=" or ".join(map(shown, missing)),
            first=listed([cell for row in source.top(1) for cell in row]),
            mapping=Option("map", "action", "column2"),
            fix=give("header_line", 1),
        )
        raise Invalid("missing_columns", detail, missing=missing, columns=source.columns)
