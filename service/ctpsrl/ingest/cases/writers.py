"""Write batches of rows to one file of CSV, Parquet or JSON."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from ctpsrl.ingest.cases.decoder import as_text
from ctpsrl.ingest.formats.engine import Connection, literal
from ctpsrl.ingest.options import Format
from ctpsrl.ingest.stored.export import FIRST_FORMULA, INNER_FORMULA, mark_unless_ascii
from ctpsrl_client.identity import FORMULA_SIGN

# A text file does not say which cells are numbers, and a sign before a number starts no formula.
_SIGNED_NUMBER = r"^ *[+-][0-9.,]*([eE][+-]?[0-9]+)? *%? *$"


class Writer(ABC):
    """A file that is complete once `close` returns. Every batch has the same columns."""

    def __init__(self, path: Path, connection: Connection) -> None:
        self._path, self._connection = path, connection
        self._file = path.open("wb")
        self._is_first = True

    def write(self, batch: pa.RecordBatch, objects: pa.StringArray | None = None) -> None:
        """Write some rows. In JSON, their columns are added to the `objects`, if there are any."""
        self._write(batch, objects)
        self._is_first = False

    @abstractmethod
    def _write(self, batch: pa.RecordBatch, objects: pa.StringArray | None) -> None: ...

    def close(self) -> None:
        self._file.close()

    def _select(self, expression: str, columns: Sequence[pa.Array]) -> pa.StringArray:
        """Evaluate SQL for a text, in which the columns are called c0, c1 and so on."""
        table = pa.table([*map(_for_duckdb, columns)], [f"c{k}" for k in range(len(columns))])
        with self._connection.cursor() as cursor:
            found = cursor.from_arrow(table).project(expression).to_arrow_table()
        return found[0].combine_chunks()


def _for_duckdb(values: pa.Array) -> pa.Array:
    """Spell the values of a type that JSON or DuckDB lacks."""
    kind = values.type
    if kind == pa.float16():
        return values.cast(pa.float32())
    is_native = _is_plain(kind) or pa.types.is_nested(kind)
    return (
        values
        if is_native and not re.search("halffloat|decimal256", str(kind))
        else as_text(values)
    )


def _is_plain(kind: pa.DataType) -> bool:
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    return bool(is_number or kind == pa.bool_())


class _Csv(Writer):
    def _write(self, batch: pa.RecordBatch, objects: pa.StringArray | None) -> None:
        names = _without_formulas(pa.array(batch.schema.names, pa.string())).to_pylist()
        table = pa.table([self._cells(each) for each in batch.columns], names)
        options = pyarrow.csv.WriteOptions(include_header=self._is_first, batch_size=2**13)
        pyarrow.csv.write_csv(table, self._file, options)

    def _cells(self, values: pa.Array) -> pa.Array:
        if _is_plain(values.type):
            return values
        is_nested = pa.types.is_nested(values.type)
        texts = self._select("to_json(c0)::VARCHAR", [values]) if is_nested else as_text(values)
        return _without_formulas(texts)

    def close(self) -> None:
        super().close()
        mark_unless_ascii(self._path)


def _without_formulas(texts: pa.StringArray) -> pa.StringArray:
    """Put `'` wherever a spreadsheet could see the start of a formula, as exports do."""
    data = bytes(texts.buffers()[2] or b"")
    has_inner = any(sign in data for sign in (b";", b"\t", b"\r", b"\n"))
    if has_inner:
        texts = pc.replace_substring_regex(texts, INNER_FORMULA, r"\1'\2")
    elif not _may_start_formula(texts, data):
        return texts
    pattern = FIRST_FORMULA if has_inner else rf"^\s*{FORMULA_SIGN}"
    is_formula = pc.and_not(
        pc.match_substring_regex(texts, pattern), pc.match_substring_regex(texts, _SIGNED_NUMBER)
    )
    if not is_formula.true_count:
        return texts
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", texts, ""), texts)


_FIRST_BYTES = np.isin(np.arange(256), list("=+@- \f\uff1d".encode()))


def _may_start_formula(texts: pa.StringArray, data: bytes) -> bool:
    """Look only at first bytes, which is many times faster than a regular expression."""
    if not data:
        return False
    starts = np.frombuffer(texts.buffers()[1], np.int32, len(texts), 4 * texts.offset)
    return bool(_FIRST_BYTES[np.frombuffer(data, np.uint8).take(starts, mode="clip")].any())


class _Parquet(Writer):
    _writer: pq.ParquetWriter | None = None

    def _write(self, batch: pa.RecordBatch, objects: pa.StringArray | None) -> None:
        if self._writer is None:
            # Predictions seldom repeat, so a dictionary of them would only cost time.
            coded = [each.name for each in batch.schema if not pa.types.is_floating(each.type)]
            self._writer = pq.ParquetWriter(self._file, batch.schema, use_dictionary=coded)
        self._writer.write_batch(batch)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
        super().close()


class _Lines(Writer):
    def _write(self, batch: pa.RecordBatch, objects: pa.StringArray | None) -> None:
        self._file.write(self._joined(batch, objects, "", "\n"))

    def _joined(
        self, batch: pa.RecordBatch, objects: pa.StringArray | None, before: str, after: str
    ) -> memoryview:
        members = []
        for k, field in enumerate(batch.schema):
            value = (
                f"if(isfinite(c{k}), c{k}, NULL)" if pa.types.is_floating(field.type) else f"c{k}"
            )
            key = literal(json.dumps(field.name, ensure_ascii=False) + ":")
            members.append(f"{key}, coalesce(to_json({value})::VARCHAR, 'null')")
        opening, columns = "'{'", batch.columns
        if objects is not None:
            # JSON has line breaks only between values, so they can be removed.
            bare = rf"regexp_replace(c{len(columns)}, '\s*[\r\n]\s*|\s*}}\s*$', '', 'g')"
            opening = f"if(regexp_matches(c{len(columns)}, '^\\{{\\s*}}'), '{{', {bare} || ',')"
            columns = [*columns, objects]
        parts = literal(before), opening, ", ',', ".join(members), literal("}" + after)
        lines = self._select(f"concat({', '.join(parts)})", columns)
        if not len(lines):
            return memoryview(b"")
        ends = np.frombuffer(lines.buffers()[1], np.int32, len(lines) + 1, 4 * lines.offset)
        return memoryview(lines.buffers()[2])[ends[0] : ends[-1]]


class _Items(_Lines):
    """One JSON object, whose `items` are the rows."""

    _has_items = False

    def _write(self, batch: pa.RecordBatch, objects: pa.StringArray | None) -> None:
        if self._is_first:
            self._file.write(b'{"items":[')
        self._file.write(self._joined(batch, objects, ",", "")[not self._has_items :])
        self._has_items |= bool(len(batch))

    def close(self) -> None:
        self._file.write(b"]}")
        super().close()


def writer_for(format: Format, path: Path, connection: Connection) -> Writer:
    kinds = {Format.CSV: _Csv, Format.PARQUET: _Parquet, Format.NDJSON: _Lines, Format.JSON: _Items}
    return kinds[format](path, connection)  # type: ignore[abstract]
