"""Read fields inside a column of JSON objects by a dotted path, such as `properties.bought`."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from ctpsrl.domain.problem import folded
from ctpsrl.ingest.columns import Wanted
from ctpsrl.ingest.formats.engine import json_pointer

SAMPLE_ROWS = 100
# Objects keyed by ids have unboundedly many fields. A mapping may still name an unlisted one.
_FIELDS_LISTED = 500
_DEPTH_LISTED = 8


class NestedField(NamedTuple):
    """A field inside the objects of `column`, reached by following `keys`."""

    column: str
    keys: tuple[str, ...]

    @property
    def name(self) -> str:
        return ".".join((self.column, *self.keys))

    def value(self, cell: str) -> str:
        """Extract the field's text from one cell, as `values_sql` does in SQL."""
        try:
            value = _parsed(cell)
            for key in self.keys:
                value = value[int(key) if isinstance(value, list) else key]
        except (ValueError, LookupError, TypeError, RecursionError):
            return ""
        text = value if isinstance(value, str) else "" if value is None else json.dumps(value)
        return text.encode(errors="replace").decode()


@lru_cache(maxsize=1)
def _parsed(cell: str) -> Any:
    """Parse a cell. The result is cached because each of its fields is extracted in turn."""
    return json.loads(cell)


def values_sql(cell: str, fields: Iterable[NestedField]) -> str:
    """Return SQL for a list of the fields' values, parsing each object only once."""
    return f"try(json_extract_string({cell}, {_pointers(fields)}))"


def presence_sql(cell: str, fields: Iterable[NestedField]) -> str:
    """Return SQL for a list of flags that tell which of the fields a cell has."""
    return f"try(json_exists({cell}, {_pointers(fields)}))"


def _pointers(fields: Iterable[NestedField]) -> str:
    return f"[{', '.join(json_pointer(field.keys) for field in fields)}]"


def fields_in(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> list[NestedField]:
    """Return the nested fields of some rows, in order of first appearance."""
    found: dict[NestedField, None] = {}
    for row in rows:
        for column, cell in zip(columns, row, strict=True):
            if cell.lstrip().startswith("{") and len(found) < _FIELDS_LISTED:
                with suppress(ValueError, RecursionError):
                    found |= {
                        NestedField(column, keys): None for keys in _paths(json.loads(cell), ())
                    }
    return list(found)[:_FIELDS_LISTED]


def _paths(value: object, above: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if not isinstance(value, dict):
        yield above
    elif len(above) < _DEPTH_LISTED:
        for key, inner in value.items():
            yield from _paths(inner, (*above, key.encode(errors="replace").decode()))


def possible_fields(columns: Sequence[str], wanted: Wanted) -> list[NestedField]:
    """Return the wanted names that are not columns but could be paths into one."""
    dotted = wanted.paths
    present = {folded(column): column for column in columns} if dotted else {}
    fields = []
    for name in dict.fromkeys(name for name in dotted if folded(name) not in present):
        steps = name.split(".")
        for cut in range(len(steps) - 1, 0, -1):
            if (column := present.get(folded(".".join(steps[:cut])))) is not None:
                fields.append(NestedField(column, tuple(steps[cut:])))
                break
    return fields


def with_paths(columns: Sequence[str], wanted: Wanted) -> list[str]:
    """Return the columns followed by the wanted paths that could lead into them."""
    return [*columns, *(field.name for field in possible_fields(columns, wanted))]
