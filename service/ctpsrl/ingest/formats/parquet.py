"""Read Parquet files. Each field of a struct is also a column, named by its dotted path."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid
from ctpsrl.ingest.formats.table import Scan, Table
from ctpsrl.ingest.validation_errors import malformed
from ctpsrl_client.fields import CATEGORICAL_KEY

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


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
                self.categorical = _categorical(file.metadata.metadata or {})
                self._schema = file.schema_arrow.remove_metadata()
                self.rows: int = file.metadata.num_rows
                outer = [_Column(f.name, f"#{n}", f.type) for n, f in enumerate(self._schema, 1)]
                self._columns = [*outer, *(field for each in outer for field in _fields(each))]
        except (pa.ArrowException, OSError, ValueError) as error:
            raise _damaged_file_error() from error
        self.columns = [column.name for column in self._columns]

    @property
    def own_columns(self) -> int:
        return len(self._schema)

    def scan(self, columns: Sequence[int]) -> Scan:
        values = tuple(self._text(self._columns[index]) for index in columns)
        return Scan("read_parquet", "binary_as_string = false", values, schema=self._schema)

    def _text(self, column: _Column) -> str:
        """Return SQL for a column's values as text."""
        value, kind = column.expression, column.type
        if pa.types.is_dictionary(kind):
            kind = kind.value_type
        if pa.types.is_decimal(kind) and kind.scale:
            # As text, `2.000` would look like two thousand. As a double, a long id loses digits.
            whole = f"trunc({value})"
            return f"if({whole} = {value}, {whole}::VARCHAR, {value}::DOUBLE::VARCHAR)"
        if pa.types.is_duration(kind):
            value = f"({value} / {_PER_SECOND[kind.unit]})"
        if pa.types.is_nested(kind):
            value = f"try(to_json({value}))"
        elif _is_binary(kind):
            # Older writers store text as bytes. Other bytes are ids, such as hashes.
            blob = f"CASE WHEN typeof({value}) = 'BLOB' THEN {value}::BLOB END"
            return f"coalesce(try(decode({blob})), lower(hex({blob})), {value}::VARCHAR)"
        return f"{value}::VARCHAR"

    def repair(self) -> None:
        raise _damaged_file_error()


def require_few_rows(tables: Sequence[ParquetTable]) -> None:
    rows = sum(table.rows for table in tables)
    remedy = "Group equal rows, with a count."
    limits.require_within("The number of rows", rows, limits.PARQUET_ROWS, remedy)


def _categorical(metadata: Mapping[bytes, bytes]) -> frozenset[str]:
    """Return the columns that the client or pandas noted as categories, a type Parquet lacks."""
    try:
        by_pandas = json.loads(metadata.get(b"pandas", b"{}")).get("columns", ())
        names = [each["name"] for each in by_pandas if each["pandas_type"] == "categorical"]
        return frozenset([*names, *json.loads(metadata.get(CATEGORICAL_KEY.encode(), b"[]"))])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return frozenset()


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
