"""The actions that a stored policy gives to a table of cases."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, TypedDict, overload

from ctpsrl_client.answers import Library, frame_library
from ctpsrl_client.fields import folded

SUMMARY_HEADER = "Assignment-Summary"

_ITEMS_AT_ONCE, _ITEMS_SHOWN = 4096, 3


class Assignment(TypedDict):
    """`action` is None for today's decision, and a value is None if its action is unavailable."""

    action: str | None
    values: dict[str, float | None]


class AssignmentSummary(TypedDict):
    """`counts` are the cases that got each action, and `unchanged` are left to today's decision."""

    rows: int
    counts: dict[str, int]
    unchanged: int
    action_column: str
    out_of_date: bool
    over_limit: bool
    warnings: list[str]


def added_columns(actions: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Return the names of the columns for the action and the values, none of which is `taken`."""
    names, own = ["action", *(f"value_{action}" for action in actions)], set(map(folded, taken))
    while not own.isdisjoint(map(folded, names)):
        names = [f"assigned_{name}" for name in names]
    return names


class Assignments(Sequence[Assignment]):
    """One item for each case, in order. They are held as columns until they are asked for.

    Attributes:
        summary: How many cases got each action, and any warnings.
    """

    def __init__(
        self, columns: Sequence[Any], summary: AssignmentSummary, index: Any = None
    ) -> None:
        """`columns` are lists or Arrow arrays: the actions, and then each action's values."""
        self._columns, self._index, self.summary = columns, index, summary

    @classmethod
    def of_items(cls, items: Sequence[Mapping[str, Any]], summary: AssignmentSummary) -> Self:
        values = ([item["values"][action] for item in items] for action in summary["counts"])
        return cls([[item["action"] for item in items], *values], summary)

    def with_index(self, index: Any) -> Self:
        """Return the same items, with a pandas index for `to_frame`."""
        return type(self)(self._columns, self.summary, index)

    def __len__(self) -> int:
        return len(self._columns[0])

    @overload
    def __getitem__(self, which: int) -> Assignment: ...
    @overload
    def __getitem__(self, which: slice) -> list[Assignment]: ...
    def __getitem__(self, which: int | slice) -> Assignment | list[Assignment]:
        rows = range(len(self))[which]
        if isinstance(rows, int):
            return self[rows : rows + 1][0]
        if rows.step != 1:
            return [self[row] for row in rows]
        parts = (each[rows.start : max(rows.stop, rows.start)] for each in self._columns)
        lists = (part if isinstance(part, list) else part.to_pylist() for part in parts)
        labels = self.summary["counts"]
        return [
            {"action": action, "values": dict(zip(labels, values, strict=True))}
            for action, *values in zip(*lists, strict=True)
        ]

    def __iter__(self) -> Iterator[Assignment]:
        for start in range(0, len(self), _ITEMS_AT_ONCE):
            yield from self[start : start + _ITEMS_AT_ONCE]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | Assignments):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        more = [f"... and {len(self) - _ITEMS_SHOWN:,} more"] * (len(self) > _ITEMS_SHOWN)
        return "[" + ",\n ".join([*map(repr, self[:_ITEMS_SHOWN]), *more]) + "]"

    def to_frame(self, library: Library = "pandas") -> Any:
        """Return a pandas, Polars or PyArrow table, with `action` and each `value_ACTION`.

        If the cases were a pandas DataFrame, a pandas result has the same index.
        """
        module, names = frame_library(library), added_columns(self.summary["counts"])
        columns = dict(zip(names, self._columns, strict=True))
        if library == "pyarrow":
            return module.table(columns)
        if library == "polars":
            return module.DataFrame(columns)
        if isinstance(self._columns[0], list):
            frame = module.DataFrame(columns).astype(dict.fromkeys(names[1:], float))
        else:
            frame = frame_library("pyarrow").table(columns).to_pandas()
        return frame if self._index is None else frame.set_axis(self._index)
