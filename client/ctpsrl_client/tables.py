"""Conversion of pandas, Polars and Arrow tables. This is imported only when a table is given."""

import json
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

from ctpsrl_client.fields import CATEGORICAL_KEY, folded
from ctpsrl_client.values import plain, text_of

try:
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq
except ModuleNotFoundError as missing:
    missing.add_note("Uploading a table needs PyArrow: pip install pyarrow")
    raise

_GROUP_LINES = 2**18


def write_parquet(table: Any, path: Path) -> None:
    """Write a table as Parquet. Equal tables give equal bytes, so a repeat is detected at once."""
    stream = pa.RecordBatchReader.from_stream(_streamable(table))
    schema = _storable(stream.schema.empty_table()).schema
    with pq.ParquetWriter(path, schema, compression="zstd", store_schema=False) as writer:
        if coded := [field.name for field in stream.schema if pa.types.is_dictionary(field.type)]:
            writer.add_key_value_metadata({CATEGORICAL_KEY: json.dumps(coded)})
        for group in _groups(stream):
            writer.write_table(_storable(group).combine_chunks())


def rows_of(table: Any) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = _storable(pa.table(_streamable(table))).to_pylist()
    return rows


def read_parquet(path: Path) -> pa.Table:
    with pq.ParquetFile(path) as file:
        return file.read()


def arrow_columns(table: Any, wanted: Collection[str]) -> pa.Table:
    """Convert the columns that have a wanted name, or may hold a nested field with such a name.

    The others are emptied, so that an error can list them although they are never read or sent.
    """
    paths = [f"{folded(name)}." for name in wanted]

    def is_wanted(name: str) -> bool:
        return any(path.startswith(folded(name).removeprefix("'") + ".") for path in paths)

    pandas = sys.modules.get("pandas")
    if pandas and isinstance(table, pandas.DataFrame):
        return _from_pandas(table, is_wanted)
    whole = pa.table(_streamable(table))
    columns = (
        column if is_wanted(name) else pa.nulls(len(whole))
        for name, column in zip(whole.column_names, whole.columns, strict=True)
    )
    return pa.Table.from_arrays(list(columns), whole.column_names)


def hides_fields(table: pa.Table, wanted: Collection[str]) -> bool:
    """Return whether a wanted field may be inside a map or JSON text, which only files can hold."""
    paths = list(map(folded, wanted))
    opaque = (f for f in table.schema if not (pa.types.is_struct(f.type) or f.type == pa.null()))
    return any(path.startswith(f"{folded(each.name)}.") for each in opaque for path in paths)


def _streamable(table: Any) -> Any:
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if pandas and isinstance(table, pandas.DataFrame):
        return _from_pandas(table)
    if polars and isinstance(table, polars.DataFrame | polars.LazyFrame):
        frame = table.lazy().collect()
        # Polars would hand Arrow the addresses of Python objects, and integers of a type it lacks.
        foreign = (each for each in frame if re.search(r"\bObject\b|Int128", str(each.dtype)))
        return frame.with_columns(polars.Series(c.name, _texts(c.to_list())) for c in foreign)
    return table


def _from_pandas(frame: Any, is_wanted: Callable[[str], bool] = lambda _: True) -> pa.Table:
    """Convert a DataFrame. pandas' own export fails on mixed types, and garbles `pd.cut` labels."""
    # An index of times is kept even with no name, so that the service can warn of its order.
    names = (
        ["index"]
        if frame.index.name is None and frame.index.dtype.kind == "M"
        else frame.index.names
    )
    columns = [
        (name, frame.index.get_level_values(level))
        for level, name in enumerate(names)
        if name is not None and name not in frame.columns
    ]
    columns += frame.items()
    return pa.Table.from_arrays(
        [
            _pandas_column(column) if is_wanted(_column_name(name)) else pa.nulls(len(frame))
            for name, column in columns
        ],
        [_column_name(name) for name, _ in columns],
    )


def _column_name(name: object) -> str:
    """Flatten a column name, which `groupby().agg()` makes a tuple such as `("reward", "sum")`."""
    return ".".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name)


def _pandas_column(column: Any) -> pa.Array:
    if column.dtype == "category":
        codes = column.array.codes
        values = pa.table([_pandas_column(column.array.categories)], ["v"])["v"].combine_chunks()
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), values)
    try:
        array = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        return _texts(column)
    if isinstance(array.type, pa.BaseExtensionType):
        return _texts(column)
    # Arrow turns a 1 beside 0.5 into 1.0, and a tuple, which is a label, into a list.
    if column.dtype == object and (
        pa.types.is_floating(array.type) or any(type(each) is tuple for each in column)
    ):
        return _texts(column)
    return array


def _texts(values: Iterable[object]) -> pa.Array:
    return pa.array([None if held is None else text_of(held) for held in map(plain, values)], "str")


def _groups(stream: pa.RecordBatchReader) -> Iterator[pa.Table]:
    """Yield row groups of a fixed size, however the table is chunked."""
    waiting, rows = [], 0
    for batch in stream:
        waiting.append(batch)
        rows += len(batch)
        while rows >= _GROUP_LINES:
            table = pa.Table.from_batches(waiting, stream.schema)
            yield table.slice(0, _GROUP_LINES)
            waiting, rows = table.slice(_GROUP_LINES).to_batches(), rows - _GROUP_LINES
    if rows:
        yield pa.Table.from_batches(waiting, stream.schema)


def _storable(table: pa.Table) -> pa.Table:
    return pa.Table.from_arrays(list(map(_storable_column, table.columns)), table.column_names)


def _storable_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        # Arrow cannot take from a dictionary of string views, which is what Polars gives.
        kind = column.type.value_type
        kind = pa.large_string() if pa.types.is_string_view(kind) else kind
        column = column.cast(pa.dictionary(column.type.index_type, kind)).cast(kind)
    if pa.types.is_duration(column.type):
        return pc.divide(column, pa.scalar(timedelta(seconds=1), column.type))
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_nan(column), None, column)
    return column if _fits_parquet(column.type) else pa.chunked_array([_texts(column)])


def _fits_parquet(kind: pa.DataType) -> bool:
    if pa.types.is_decimal256(kind):
        return False  # The service would read it as a float.
    try:
        pq.ParquetWriter(pa.BufferOutputStream(), pa.schema({"column": kind})).close()
    except pa.ArrowNotImplementedError:
        return False
    return True
