"""Encode columns as inputs for linear models and for trees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ctpsrl.inference.rows import Categories, Column
from ctpsrl.jit import Flags, Floats, Integers

TREE_BINS = 250
# A linear model sees numbers clipped at this quantile, so that one outlier cannot steer it.
_CLIPPED = 0.002
# A category needs this many rows for an indicator of its own.
_MIN_ROWS_NAMED, _MAX_NAMED = 10, 24
_MAX_INDICATORS, _MAX_INDICATOR_VALUES = 400, 12_000_000


@dataclass(frozen=True)
class Design:
    """The inputs of some rows.

    Attributes:
        linear: Standardised numbers and indicators, with shape (rows, inputs).
        binned: Each column's bin, with shape (rows, columns).
        groups: The category of each row, for the columns with too many for indicators.
    """

    linear: Floats
    binned: NDArray[np.uint8]
    groups: Sequence[Integers]

    def __len__(self) -> int:
        return len(self.linear)

    def __getitem__(self, rows: Integers | Flags) -> "Design":
        return Design(self.linear[rows], self.binned[rows], [each[rows] for each in self.groups])


class _Encoded(NamedTuple):
    linear: list[Floats]
    binned: Integers
    group: Integers | None = None


@dataclass(frozen=True)
class _Number:
    edges: Floats
    low: float
    high: float
    median: float
    has_missing: bool

    @classmethod
    def of(cls, column: Floats) -> Self:
        known = np.sort(column[~np.isnan(column)])
        has_missing = len(known) < len(column)
        known = known if len(known) else np.zeros(1)
        edges = np.unique(known)
        if len(edges) > TREE_BINS:
            edges = np.unique(known[np.arange(TREE_BINS) * len(known) // TREE_BINS])
        low, median, high = np.quantile(known, (_CLIPPED, 0.5, 1 - _CLIPPED)).tolist()
        return cls(edges[1:], low, high, median, has_missing)

    def encode(self, column: Floats) -> _Encoded:
        missing = np.isnan(column)
        values = np.where(missing, self.median, np.clip(column, self.low, self.high))
        # Scaling first keeps the squares of very large numbers finite.
        values = values / (max(abs(self.low), abs(self.high)) or 1.0)
        bins = np.where(missing, 0, 1 + np.searchsorted(self.edges, column, "right"))
        return _Encoded([values, *[missing * 1.0] * self.has_missing], bins)


@dataclass(frozen=True)
class _Category:
    values: Sequence[str]
    indicators: Sequence[int]
    is_long: bool

    @classmethod
    def of(cls, column: Categories, max_named: int) -> Self:
        values = column.most_common(np.ones(len(column.codes)), len(column.values))
        rows = np.bincount(column.indices_in(values), minlength=len(values) + 2)
        common = [k for k in np.argsort(-rows, kind="stable") if rows[k] >= _MIN_ROWS_NAMED]
        named, used = common[:max_named], np.count_nonzero(rows)
        # The second of two indicators would repeat the first.
        return cls(values, named[:1] if used == 2 else named, bool(used > len(named)))

    def encode(self, column: Categories) -> _Encoded:
        codes = column.indices_in(self.values)
        bins = np.where(codes > len(self.values), 0, 1 + np.minimum(codes, TREE_BINS))
        indicators = [(codes == code) * 1.0 for code in self.indicators]
        return _Encoded(indicators, bins, codes if self.is_long else None)


class Encoder:
    """Learn an encoding from a sample's columns. It never sees an action or a reward."""

    def __init__(self, columns: Sequence[Column], rows: int) -> None:
        categories = sum(isinstance(column, Categories) for column in columns)
        room = min(_MAX_INDICATORS, _MAX_INDICATOR_VALUES // max(rows, 1)) // max(categories, 1)
        self._codecs = [
            _Category.of(column, min(max(room, 1), _MAX_NAMED))
            if isinstance(column, Categories)
            else _Number.of(column)
            for column in columns
        ]
        inputs = [each for encoded in self._encode(columns) for each in encoded.linear]
        self._kept = [k for k, each in enumerate(inputs) if np.ptp(each) > 0]
        self._means = np.array([inputs[k].mean() for k in self._kept])
        self._deviations = np.array([inputs[k].std() for k in self._kept])
        self.group_sizes = [
            len(codec.values) + 2
            for codec in self._codecs
            if isinstance(codec, _Category) and codec.is_long
        ]

    def _encode(self, columns: Sequence[Column]) -> list[_Encoded]:
        pairs = zip(self._codecs, columns, strict=True)
        return [codec.encode(column) for codec, column in pairs]  # type: ignore[arg-type]

    def __call__(self, columns: Sequence[Column], rows: int) -> Design:
        encoded = self._encode(columns)
        inputs = [each for column in encoded for each in column.linear]
        linear = np.array([inputs[k] for k in self._kept]).reshape(len(self._kept), rows).T
        binned = np.array([each.binned for each in encoded], np.uint8).reshape(len(encoded), rows)
        groups = [each.group for each in encoded if each.group is not None]
        return Design((linear - self._means) / self._deviations, binned.T, groups)
