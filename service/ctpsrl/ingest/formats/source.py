"""Present a log of any format, in any number of parts, as one table of text."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress, groupby

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctpsrl.domain import limits
from ctpsrl.ingest.formats import engine, nested
from ctpsrl.ingest.formats.nested import NestedField
from ctpsrl.ingest.formats.table import Scan, Table
from ctpsrl.ingest.validation_errors import Place, counted, naming_file, shown_file

_WARNINGS_SHOWN = 5


@dataclass(frozen=True)
class OpenPart:
    """A part of a log, with the origin of each of the log's columns. Any other column is empty."""

    # The name is None if the log is a single file.
    name: str | None
    table: Table
    # Maps a column's index in the log to its index in this part's table.
    places: Mapping[int, int]
    # Maps a column's index in the log to the value that this part's Hive partition gives it.
    constants: Mapping[int, str | None]


class Source:
    """A log's table. Its records are numbered from 0 through all the parts, in order."""

    def __init__(
        self,
        connection: engine.Connection,
        parts: Sequence[OpenPart],
        columns: Sequence[str],
        warnings: Sequence[str],
    ) -> None:
        self.connection = connection
        self.columns = list(columns)
        self.parts = [part.name or "" for part in parts]
        first = parts[0].table
        self.unit, self.decimal_mark = first.unit, first.decimal_mark
        self.has_header = any(part.table.has_header for part in parts)
        self.categorical = frozenset[str]().union(*(part.table.categorical for part in parts))
        self.header_line = first.header_line
        self.open_parts = parts
        self._warnings = warnings
        # Maps a nested field's index to the index of the column that holds it, and its path.
        self._nested: dict[int, tuple[int, NestedField]] = {}
        self._columns_read: set[int] = set()
        self._blank_bits: NDArray[np.uint8] | None = None

    @property
    def warnings(self) -> list[str]:
        """The distinct warnings, each naming the first part that it applies to."""
        parts_by_warning: dict[str, list[str | None]] = {}
        for part in self.open_parts:
            for warning in part.table.warnings:
                parts_by_warning.setdefault(warning, []).append(part.name)
        own = [_name_parts(warning, names) for warning, names in parts_by_warning.items()]
        if len(own) > _WARNINGS_SHOWN:
            own[_WARNINGS_SHOWN:] = [
                f"Other parts have {len(own) - _WARNINGS_SHOWN:,} more warnings."
            ]
        return [*self._warnings, *own]

    def add_nested(self, field: NestedField) -> None:
        """Add a nested field as a column."""
        self._nested[len(self.columns)] = self._resolve(field)
        self.columns.append(field.name)

    def add_nested_if_present(self, fields: Sequence[NestedField]) -> None:
        """Add each field that any record has, stopping a column's scan once all are found."""
        by_column: dict[int, dict[NestedField, NestedField]] = {}
        for field in fields:
            index, rooted = self._resolve(field)
            by_column.setdefault(index, {})[field] = rooted
        for index, own in by_column.items():
            flags = nested.presence_sql(f"c{index}", own.values())
            query = f"SELECT {flags} AS flags FROM {self.table([index])} WHERE true IN flags"
            found = np.zeros(len(own), np.bool_)
            for batch in self.run(query, len(own)):
                found |= np.asarray(batch[0].flatten(), np.bool_).reshape(-1, len(own)).any(axis=0)
                if found.all():
                    break
            for field in compress(own, found):
                self.add_nested(field)

    def _resolve(self, field: NestedField) -> tuple[int, NestedField]:
        """Return the top-level column that holds a field, and the field's full path within it."""
        index = self.columns.index(field.column)
        if index not in self._nested:
            return index, field
        index, outer = self._nested[index]
        return index, NestedField(outer.column, outer.keys + field.keys)

    def parts_without(self, columns: Sequence[int]) -> list[str]:
        """Return the names of the parts that have none of these columns."""
        flat = self._outer_columns(columns)
        return [p.name or "" for p in self.open_parts if flat.isdisjoint({*p.places, *p.constants})]

    def _outer_columns(self, columns: Sequence[int]) -> set[int]:
        return {self._nested[index][0] if index in self._nested else index for index in columns}

    def table(self, columns: Sequence[int], parts: Sequence[OpenPart] = ()) -> str:
        """Return SQL for the records of `parts`, or of all. Column `i` is text and named `ci`."""
        flat = sorted(self._outer_columns(columns))
        self._columns_read.update(flat)

        def scan(part: OpenPart) -> Scan:
            own = [index for index in flat if index in part.places]
            found = part.table.scan([part.places[index] for index in own])
            values = dict(zip(own, found.values, strict=True))
            return replace(found, values=tuple(values.get(index, "") for index in flat))

        def select(scan: Scan, run: Sequence[OpenPart]) -> str:
            return ", ".join(
                f"{value or _partition_value(index, run)} AS c{index}"
                for index, value in zip(flat, scan.values, strict=True)
            )

        texts, rows = [], _union(parts or self.open_parts, scan, select)
        inside: dict[int, list[NestedField]] = {}
        for index in columns:
            if index in self._nested:
                outer, field = self._nested[index]
                inside.setdefault(outer, []).append(field)
                texts.append(f"in{outer}[{len(inside[outer])}] AS c{index}")
            else:
                texts.append(f"c{index}")
        if inside:
            lists = (
                f"{nested.values_sql(f'c{i}', fields)} AS in{i}" for i, fields in inside.items()
            )
            rows = f"(SELECT *, {', '.join(lists)} FROM {rows})"
        return f"(SELECT {', '.join(texts)} FROM {rows})"

    def objects(self) -> str:
        """Return SQL for the whole records of a log whose parts are all JSON."""
        return _union(self.open_parts, lambda p: p.table.scan([]), lambda *_: "json")

    def run(self, query: str, features: int = 0) -> Iterator[pa.RecordBatch]:
        """Stream the result of a query over `table`."""
        return engine.read(self.connection, query, features)

    def top(self, count: int) -> list[list[str]]:
        """Return the first records with all their columns, even if a later line is broken."""
        rows: list[list[str]] = []
        for part in self.open_parts:
            if len(rows) < count:
                with naming_file(part.name):
                    rows += self._top_of(part, count - len(rows))
        return rows

    def _top_of(self, part: OpenPart, count: int) -> list[list[str]]:
        flat = range(len(self.columns) - len(self._nested))
        if (own := part.table.top(count)) is None:
            cells = ", ".join(f"coalesce(c{index}, '')" for index in flat)
            query = f"SELECT [{cells}] FROM {self.table(flat, [part])} LIMIT {count:d}"
            rows = [row for batch in self.run(query) for row in batch[0].to_pylist()]
        else:
            rows = [
                [
                    row[part.places[i]] if i in part.places else part.constants.get(i) or ""
                    for i in flat
                ]
                for row in own
            ]
        inside = self._nested.values()
        return [[*row, *(field.value(row[index]) for index, field in inside)] for row in rows]

    def locate(self, records: Iterable[int]) -> dict[int, Place]:
        """Map record numbers to the files and lines where the user finds them."""
        ordered = sorted(set(records))
        places: dict[int, Place] = {}
        start = 0
        for part in self.open_parts:
            if len(places) == len(ordered):
                break
            end = ordered[-1] + 1 if part is self.open_parts[-1] else start + self._count(part)
            if own := [record - start for record in ordered if start <= record < end]:
                lines = part.table.locate(own)
                places |= {start + record: Place(lines[record], part.name) for record in own}
            start = end
        return places

    def _count(self, part: OpenPart) -> int:
        """Count a part's records, parsing every column read so far so that its errors recur."""
        table = part.table
        columns = [part.places[index] for index in self._columns_read if index in part.places]
        scan = table.scan(columns or [0])
        query = (
            f"SELECT count(*), sum(hash({', '.join(scan.values)})) FROM {scan.rows([table.path])}"
        )
        return sum(int(batch[0][0].as_py()) for batch in self.run(query))

    def are_blank(self, records: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Return which of these records have nothing but spaces in all their columns."""
        if self._blank_bits is None:
            # This takes a separate pass, so that the main pass can skip unused columns.
            self._columns_read.update(range(len(self.columns)))
            blanks = _union(
                self.open_parts, lambda p: p.table.blank_scan(), lambda s, _: s.values[0]
            )
            batches = self.run(f"FROM {blanks}")
            self._blank_bits = np.packbits(np.concatenate([np.asarray(b[0]) for b in batches]))
        return (self._blank_bits[records // 8] >> (7 - records % 8) & 1).astype(np.bool_)

    def repair(self) -> bool:
        """Repair or refuse each part that DuckDB cannot read. Return whether any was repaired."""
        self._blank_bits = None
        repaired = False
        for part in self.open_parts:
            try:
                self._count(part)
            except engine.UnreadableError:
                with naming_file(part.name):
                    part.table.repair()
                repaired = True
        return repaired


def _union(
    parts: Sequence[OpenPart],
    scan_of: Callable[[OpenPart], Scan],
    select: Callable[[Scan, Sequence[OpenPart]], str],
) -> str:
    """Combine one query for each run of parts with equal scans. DuckDB keeps their order."""
    runs = [(scan, list(run)) for scan, run in groupby(parts, scan_of)]
    limits.require_within(
        "The number of changes of columns or types from one part to the next",
        len(runs) - 1,
        limits.LAYOUT_CHANGES,
        "Export the parts again, in one job.",
    )
    queries = (
        f"SELECT {select(scan, run)} FROM {scan.rows(part.table.path for part in run)}"
        for scan, run in runs
    )
    return f"({' UNION ALL '.join(queries)})"


def _partition_value(column: int, parts: Sequence[OpenPart]) -> str:
    values = [part.constants.get(column) for part in parts]
    texts = ", ".join("NULL" if value is None else engine.literal(value) for value in values)
    return f"([{texts}]::VARCHAR[])[file_index::BIGINT + 1]"


def _name_parts(warning: str, names: Sequence[str | None]) -> str:
    if names[0] is None:
        return warning
    others = f" and {counted(len(names) - 1, 'other part')}" if len(names) > 1 else ""
    return f"In {shown_file(names[0])}{others}: " + warning
