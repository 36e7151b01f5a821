"""Read JSON files: an array of objects, or one object per line (NDJSON)."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.limits import require_within
from ctpsrl.domain.problem import folded
from ctpsrl.ingest.columns import COLUMNS, Wanted
from ctpsrl.ingest.formats.engine import Connection, UnreadableError, json_pointer, read
from ctpsrl.ingest.formats.nested import with_paths
from ctpsrl.ingest.formats.table import Scan, Table
from ctpsrl.ingest.validation_errors import malformed

# The most JSON that is held in memory to explain or repair an error.
_BLOCK_BYTES = 2**24
# Finds unpaired UTF-16 surrogates. Escaped backslashes and complete surrogate pairs are matched
# too, so that neither is mistaken for one.
_ESCAPE = re.compile(
    rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(?P<lone>\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE
)
_WRAPPERS = ("data", "rows", "records", "results", "items", "events")
_ONE_ARRAY = 'JSON must be one array of objects, as in [{"action": "a", "reward": 1}].'
_ONE_PER_LINE = (
    "NDJSON must have one whole object on each line, for each decision, as jq -c and pandas' "
    'to_json(orient="records", lines=True) write it.'
)


class JsonTable(Table):
    """A JSON file, whose columns are the keys of all its objects."""

    def __init__(self, connection: Connection, path: Path, copy: Path, *, is_array: bool) -> None:
        self.path = path
        self._connection, self._copy = connection, copy
        self._is_array = is_array
        self.unit, self._expected = ("item", _ONE_ARRAY) if is_array else ("line", _ONE_PER_LINE)
        while True:
            try:
                self._spellings = self._find_keys()
                break
            except UnreadableError:
                self.repair()
        self.columns = [spellings[0] for spellings in self._spellings]

    def _find_keys(self) -> list[list[str]]:
        """Return the spellings of each column's key, such as `Reward` and `reward`."""
        objects = self._scan((), None).rows([self.path])
        shapes = read(
            self._connection,
            f"""SELECT CASE WHEN starts_with(json, '{{') THEN json_keys(json) END AS keys,
                    min(ordinality) AS first, count(*) AS objects
                FROM {objects} WITH ORDINALITY GROUP BY keys ORDER BY first""",
        )
        spellings: dict[str, dict[str, None]] = {}
        clashes: dict[str, list[str]] = {}
        self._objects = 0
        for shape in (shape for batch in shapes for shape in batch.to_pylist()):
            if shape["keys"] is None:
                [line] = self.locate([shape["first"] - 1]).values()
                place = f"{self.unit.capitalize()} {line}"
                raise malformed(f"{place} is not an object. {self._expected}", line)
            self._objects += shape["objects"]
            names = [folded(key) for key in shape["keys"]]
            repeats = Counter(names)
            for name, key in zip(names, shape["keys"], strict=True):
                spellings.setdefault(name, {})[key] = None
                if repeats[name] > 1 and name not in clashes:
                    clashes[name] = [key for key in shape["keys"] if folded(key) == name]
            require_within("The number of keys", len(spellings), COLUMNS, "Leave unused ones out.")
        # Two spellings within one object stay separate columns, and so are reported as ambiguous.
        return [
            column
            for name, keys in spellings.items()
            for column in ([[key] for key in clashes[name]] if name in clashes else [list(keys)])
        ]

    def refuse_table_in_one_object(self, wanted: Wanted | None) -> None:
        """Refuse a whole table in one object, which is what pandas and many APIs write."""
        if self._objects != 1 or self._is_array:
            return
        with self.path.open("rb") as file:
            try:
                whole = json.loads(file.read(_BLOCK_BYTES))
            except (ValueError, RecursionError):
                return
        shapes = {_shape(value) for value in whole.values()}
        by_column = len(whole) > 1 and len(shapes) == 1 and None not in shapes
        wrapped = any(isinstance(whole.get(key), list) for key in _WRAPPERS)
        if by_column or (
            wrapped and wanted and wanted.missing_from(with_paths(self.columns, wanted))
        ):
            raise malformed(f"The file is one object that holds a whole table. {_ONE_PER_LINE}")

    def scan(self, columns: Sequence[int]) -> Scan:
        keys = list(dict.fromkeys(key for column in columns for key in self._spellings[column]))
        cell = {key: f"cells[{place}]" for place, key in enumerate(keys, 1)}
        values = (
            f"coalesce({', '.join(map(cell.__getitem__, self._spellings[i]))})" for i in columns
        )
        # One extraction for all keys parses each object once.
        pointers = ", ".join(json_pointer([key]) for key in keys)
        extraction = f"json_extract_string(json, [{pointers}]) AS cells" if keys else None
        return self._scan(tuple(values), extraction)

    def top(self, count: int) -> list[list[str]]:
        """Return the first records, read as whole objects because a query by key is quadratic."""
        objects = f"(SELECT json FROM {self._scan((), None).rows([self.path])} LIMIT {count:d})"
        query = f"SELECT json_keys(json), json_extract_string(json, '$.*') FROM {objects}"
        places = {key: place for place, keys in enumerate(self._spellings) for key in keys}
        rows = []
        for batch in read(self._connection, query):
            for keys, values in zip(batch[0].to_pylist(), batch[1].to_pylist(), strict=True):
                rows.append(row := [""] * len(self.columns))
                for key, value in zip(keys, values, strict=True):
                    if (place := places.get(key)) is not None:
                        row[place] = row[place] or value or ""
        return rows

    def _scan(self, values: tuple[str, ...], extraction: str | None) -> Scan:
        layout = "array" if self._is_array else "newline_delimited"
        arguments = f"format = '{layout}', compression = 'uncompressed'"
        return Scan("read_json_objects", arguments, values, extraction)

    def repair(self) -> None:
        """Replace what DuckDB rejects: unpaired surrogates, and lines that end with CR alone."""
        if self.path == self._copy:
            raise self._syntax_error()
        surrogates = line_ends = False
        with self.path.open("rb") as source, self._copy.open("wb") as target:
            while block := source.read(_BLOCK_BYTES) + source.readline(_BLOCK_BYTES):
                whole = _ESCAPE.sub(lambda match: rb"\ufffd" if match["lone"] else match[0], block)
                lines = re.sub(rb"\r(?!\n)", b"\n", whole)
                surrogates |= whole != block
                line_ends |= lines != whole
                target.write(lines)
        if not (surrogates or line_ends):
            raise self._syntax_error()
        self.path = self._copy
        if surrogates:
            self.warnings += ("Half of a surrogate pair, as in a cut emoji, was read as U+FFFD.",)

    def _syntax_error(self) -> Invalid:
        """Locate the error with Python's parser, because DuckDB's line numbers are wrong."""
        with self.path.open("rb") as file:
            blocks = iter(
                partial(file.read if self._is_array else file.readline, _BLOCK_BYTES), b""
            )
            for line, block in enumerate(blocks, 1):
                if len(block) == _BLOCK_BYTES:
                    break
                try:
                    json.loads(block.rstrip() or "{}")
                except json.JSONDecodeError as error:
                    line += error.lineno - 1
                    return malformed(
                        f"Line {line} is not valid JSON at character {error.colno}: "
                        f"{error.msg.lower()}. {self._expected}",
                        line,
                        error.doc[error.pos :].partition("\n")[0],
                    )
                except (ValueError, RecursionError):
                    break
        return malformed(f"The log cannot be read. {self._expected}")

    def locate(self, records: Iterable[int]) -> dict[int, int]:
        located = super().locate(records)
        if not self._is_array:
            with self.path.open("rb") as file:
                lines = (number for number, line in enumerate(file, 1) if line.strip())
                for record, line in zip(range(max(located) + 1), lines, strict=False):
                    if record in located:
                        located[record] = line
        return located


def _shape(value: object) -> object:
    if isinstance(value, dict):
        return tuple(value)
    return len(value) if isinstance(value, list) else None
