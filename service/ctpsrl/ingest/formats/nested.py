"""Fields inside a column of JSON objects, named by a dotted path such as `properties.bought`."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from ctpsrl.domain.problem import folded
from ctpsrl.ingest.columns import Wanted
from ctpsrl.ingest.formats.engine import json_pointer

SAMPLE_LINES = 100
# Objects that are keyed by ids have no end of fields. A mapping may name one that is not listed.
_FIELDS_LISTED = 500
_DEPTH_LISTED = 8


class Nested(NamedTuple):
    """`keys` lead from the object in `column` to a value."""

    column: str
    keys: tuple[str, ...]

    @property
    def name(self) -> str:
        return ".".join((self.column, *self.keys))

    def value(self, cell: str) -> str:
        """What `texts` gives, for a preview."""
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
    """A cell is asked for each of its fields in turn."""
    return json.loads(cell)


def texts(cell: str, fields: Iterable[Nested]) -> str:
    """SQL for a list of the fields' texts. One extraction for all parses each object once."""
    return f"try(json_extract_string({cell}, {_pointers(fields)}))"


def presence(cell: str, fields: Iterable[Nested]) -> str:
    """SQL for a list of whether the cell has each field."""
    return f"try(json_exists({cell}, {_pointers(fields)}))"


def _pointers(fields: Iterable[Nested]) -> str:
    return f"[{', '.join(json_pointer(field.keys) for field in fields)}]"


def fields_in(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> list[Nested]:
    """The nested fields of some rows, in the order of their first appearance."""
    found: dict[Nested, None] = {}
    for row in rows:
        for column, cell in zip(columns, row, strict=True):
            if cell.lstrip().startswith("{") and len(found) < _FIELDS_LISTED:
                with suppress(ValueError, RecursionError):
                    found |= {Nested(column, keys): None for keys in _paths(json.loads(cell), ())}
    return list(found)[:_FIELDS_LISTED]


def _paths(value: object, above: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if not isinstance(value, dict):
        yield above
    elif len(above) < _DEPTH_LISTED:
        for key, inner in value.items():
            yield from _paths(inner, (*above, key.encode(errors="replace").decode()))


def possible_fields(columns: Sequence[str], wanted: Wanted) -> list[Nested]:
    """The wanted names that are no column, but could be a path into one."""
    dotted = wanted.paths
    present = {folded(column): column for column in columns} if dotted else {}
    fields = []
    for name in dict.fromkeys(name for name in dotted if folded(name) not in present):
        steps = name.split(".")
        for cut in range(len(steps) - 1, 0, -1):
            if (column := present.get(folded(".".join(steps[:cut])))) is not None:
                fields.append(Nested(column, tuple(steps[cut:])))
                break
    return fields


def with_paths(columns: Sequence[str], wanted: Wanted) -> list[str]:
    return [*columns, *(field.name for field in possible_fields(columns, wanted))]
