"""The formats that name their own columns: JSON, NDJSON and Parquet."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ctpsrl.errors import Invalid
from ctpsrl.limits import require_within
from ctpsrl.logs.columns import COLUMNS, folded
from ctpsrl.logs.faults import malformed
from ctpsrl.logs.formats.engine import Connection, file_literal, literal
from ctpsrl.logs.formats.source import Source

# Parquet can hold any number of equal rows in a few bytes, so the limit on bytes is not enough.
PARQUET_ROWS = 500_000_000

# The most JSON that is parsed in memory to explain an error.
_PIECE = 2**24


class Json(Source):
    """An array of objects, or one object a line. The columns are the keys of all objects."""

    def __init__(self, connection: Connection, path: Path, *, is_array: bool) -> None:
        super().__init__(connection)
        self._path = path
        self._is_array = is_array
        self.unit = "item" if is_array else "line"
        self._spellings = self._find_keys()
        self.columns = [spellings[0] for spellings in self._spellings]

    def _find_keys(self) -> list[list[str]]:
        """Each column's keys: one object may say `Reward` where another says `reward`."""
        shapes = self.run(
            f"""SELECT CASE WHEN starts_with(json, '{{') THEN json_keys(json) END AS keys,
                    min(ordinality) AS first
                FROM {self._objects} WITH ORDINALITY GROUP BY keys ORDER BY first"""
        )
        spellings: dict[str, dict[str, None]] = {}
        rivals: dict[str, list[str]] = {}
        for shape in (shape for batch in shapes for shape in batch.to_pylist()):
            if shape["keys"] is None:
                line = self.locate([shape["first"] - 1])[shape["first"] - 1]
                raise malformed(f"{self.unit.capitalize()} {line} is no object. {self._form}", line)
            names = [folded(key) for key in shape["keys"]]
            repeats = Counter(names)
            for name, key in zip(names, shape["keys"], strict=True):
                spellings.setdefault(name, {})[key] = None
                if repeats[name] > 1 and name not in rivals:
                    rivals[name] = [key for key in shape["keys"] if folded(key) == name]
            require_within("The number of keys", len(spellings), COLUMNS, "Leave unused ones out.")
        if not spellings:
            raise Invalid("empty_log", f"The log has no lines. {self._form}")
        # Keys that meet in one object are columns apart, which is refused if a field needs them.
        return [
            column
            for name, keys in spellings.items()
            for column in ([[key] for key in rivals[name]] if name in rivals else [list(keys)])
        ]

    @property
    def _form(self) -> str:
        if self._is_array:
            return 'JSON must be one array of objects, as in [{"action": "a", "reward": 1}].'
        return "NDJSON must have one whole object on each line."

    @property
    def _objects(self) -> str:
        layout = "array" if self._is_array else "newline_delimited"
        return f"""read_json_objects({file_literal(self._path)}, format = '{layout}',
            compression = 'uncompressed', hive_partitioning = false)"""

    def table(self, columns: Sequence[int]) -> str:
        keys = [key for column in columns for key in self._spellings[column]]
        pointers = (literal("/" + key.replace("~", "~0").replace("/", "~1")) for key in keys)
        cell = {key: f"cells[{place}]" for place, key in enumerate(keys, 1)}
        texts = (
            f"coalesce({', '.join(map(cell.__getitem__, self._spellings[i]))}) AS c{i}"
            for i in columns
        )
        # One extraction for all keys parses each object once.
        return f"""(SELECT {", ".join(texts)} FROM (
            SELECT json_extract_string(json, [{", ".join(pointers)}]) AS cells FROM {self._objects}
        ))"""

    def failure(self) -> Invalid:
        """DuckDB miscounts lines in its message, so Python's parser finds the place."""
        with self._path.open("rb") as file:
            pieces = iter(partial(file.read if self._is_array else file.readline, _PIECE), b"")
            for line, piece in enumerate(pieces, 1):
                if len(piece) == _PIECE:
                    break
                try:
                    json.loads(piece.rstrip() or "{}")
                except json.JSONDecodeError as fault:
                    line += fault.lineno - 1
                    return malformed(
                        f"Line {line} is not valid JSON at character {fault.colno}: "
                        f"{fault.msg.lower()}. {self._form}",
                        line,
                        fault.doc[fault.pos :].partition("\n")[0],
                    )
                except (ValueError, RecursionError):
                    break
        return malformed(f"The log cannot be read. {self._form}")

    def locate(self, records: Iterable[int]) -> dict[int, int]:
        located = super().locate(records)
        if not self._is_array:
            with self._path.open("rb") as file:
                lines = (number for number, line in enumerate(file, 1) if line.strip())
                for record, line in zip(range(max(located) + 1), lines, strict=False):
                    if record in located:
                        located[record] = line
        return located


class Parquet(Source):
    unit = "row"

    def __init__(self, connection: Connection, path: Path) -> None:
        super().__init__(connection)
        self._path = path
        try:
            # Not DuckDB's names, which hide that a column occurs twice.
            with pq.ParquetFile(path) as file:
                self._schema, rows = file.schema_arrow, file.metadata.num_rows
                self.columns = self._schema.names
        except (pa.ArrowException, OSError, ValueError) as error:
            raise self.failure() from error
        require_within("The number of rows", rows, PARQUET_ROWS, "Group equal rows, with a count.")

    def table(self, columns: Sequence[int]) -> str:
        texts = ", ".join(f"CAST({self._value(index)} AS VARCHAR) AS c{index}" for index in columns)
        return f"""(SELECT {texts} FROM read_parquet({file_literal(self._path)},
            hive_partitioning = false, binary_as_string = true))"""

    def _value(self, column: int) -> str:
        """As text, a DECIMAL's `2.000` would look like two thousand."""
        kind = self._schema.types[column]
        return f"#{column + 1}" + ("::DOUBLE" if pa.types.is_decimal(kind) and kind.scale else "")

    def failure(self) -> Invalid:
        return malformed(
            "The log cannot be read as Parquet. It is cut short, damaged or of another format."
        )
