"""Read Parquet files. Each field of a struct is also a column, named by its dotted path."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid
from ctpsrl.ingest.formats.table import Scan, Table
from ctpsrl.ingest.validation_errors import malformed


class _Column(NamedTuple):
    name: str
    expression: str
    type: pa.DataType


class ParquetTable(Table):
    unit = "row"

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            # PyArrow reads the names, because DuckDB renames a column that occurs twice.
            with pq.ParquetFile(path) as file:
                self._schema = file.schema_arrow.remove_metadata()
                self.rows: int = file.metadata.num_rows
                outer = [_Column(f.name, f"#{n}", f.type) for n, f in enumerate(self._schema, 1)]
                self._columns = [*outer, *(field for each in outer for field in _fields(each))]
        except (pa.ArrowException, OSError, ValueError) as error:
            raise _damaged_file_error() from error
        self.columns = [column.name for column in self._columns]
        self.integer_columns = {c.name for c in self._columns if pa.types.is_integer(c.type)}
        # The columns that hold integers in any part of the log. `reconcile` sets this.
        self.whole_columns: set[str] = set()

    def scan(self, columns: Sequence[int]) -> Scan:
        values = tuple(self._text(self._columns[index]) for index in columns)
        return Scan("read_parquet", "binary_as_string = false", values, schema=self._schema)

    def _text(self, column: _Column) -> str:
        """Return SQL for a column's values as text."""
        value, kind = column.expression, column.type
        if pa.types.is_dictionary(kind):
            kind = kind.value_type
        if pa.types.is_decimal(kind) and kind.scale:
            # As text, a DECIMAL's `2.000` would look like two thousand.
            value, kind = f"{value}::DOUBLE", pa.float64()
        if pa.types.is_nested(kind):
            value = f"try(to_json({value}))"
        elif _is_binary(kind):
            # Older writers store text as bytes. Other bytes are ids, such as hashes.
            blob = f"CASE WHEN typeof({value}) = 'BLOB' THEN {value}::BLOB END"
            return f"coalesce(try(decode({blob})), lower(hex({blob})), {value}::VARCHAR)"
        elif pa.types.is_floating(kind) and column.name in self.whole_columns:
            return f"regexp_replace({value}::VARCHAR, '\\.0$', '')"
        return f"{value}::VARCHAR"

    def repair(self) -> None:
        raise _damaged_file_error()


def reconcile(tables: Sequence[ParquetTable]) -> None:
    """Check the total number of rows, and make all parts spell whole numbers alike.

    pandas stores a part's integers as floats if one is missing, and id 7 must not become 7.0.
    """
    rows = sum(table.rows for table in tables)
    remedy = "Group equal rows, with a count."
    limits.require_within("The number of rows", rows, limits.PARQUET_ROWS, remedy)
    whole = {name for table in tables for name in table.integer_columns}
    for table in tables:
        table.whole_columns = whole


def _fields(column: _Column) -> Iterator[_Column]:
    if pa.types.is_struct(column.type):
        for place, field in enumerate(column.type, 1):
            expression = f"struct_extract_at({column.expression}, {place})"
            inner = _Column(f"{column.name}.{field.name}", expression, field.type)
            yield inner
            yield from _fields(inner)


def _is_binary(kind: pa.DataType) -> bool:
    plain = (pa.binary(), pa.large_binary(), pa.binary_view())
    return kind in plain or bool(pa.types.is_fixed_size_binary(kind))


def _damaged_file_error() -> Invalid:
    return malformed(
        "The log cannot be read as Parquet. It is cut short, damaged or of another format. "
        "Export it again."
    )
