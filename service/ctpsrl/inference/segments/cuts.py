"""Divide a feature into bins, with round thresholds near the quantiles of a number."""

import math
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from ctpsrl.inference.rows import Categories, Column
from ctpsrl.jit import Flags, Floats, Integers


def roundest(above: float, up_to: float) -> float:
    """Return the number in (above, up_to] with the fewest digits, preferring one ending in 5."""
    if above < 0 <= up_to:
        return 0.0
    low, high = Decimal(repr(above)), Decimal(repr(up_to))
    first = max(abs(low), abs(high)).adjusted()
    for power in range(first, first - 17, -1):
        for step in (Decimal(5).scaleb(power), Decimal(1).scaleb(power)):
            least, most = math.floor(low / step) + 1, math.floor(high / step)
            if least <= most and above < (found := float((least + most) // 2 * step)):
                return found
    return up_to


def thresholds(numbers: Floats, weights: Floats, parts: int, tolerance: float) -> list[float]:
    """Choose cuts into `parts` equal parts, each within `tolerance` of its quantile if possible."""
    known = ~np.isnan(numbers)
    values, group = np.unique(numbers[known], return_inverse=True)
    spans = [(gap, gap) for gap in range(min(len(values), parts) - 1)]
    if len(values) > parts:
        below = np.cumsum(np.bincount(group, weights[known]))[:-1] / weights[known].sum()
        spans = []
        for quantile in np.arange(1, parts) / parts:
            window = quantile - tolerance, quantile + tolerance
            first, end = np.searchsorted(below, window).tolist()
            if first == end:
                around = {max(first - 1, 0), min(first, len(below) - 1)}
                first = min((abs(below[gap] - quantile), gap) for gap in around)[1]
            spans.append((first, max(first, end - 1)))
    return sorted({roundest(float(values[a]), float(values[b + 1])) for a, b in spans})


def interval_indices(numbers: Floats, cuts: list[float]) -> Integers:
    """Return the number of cuts at or below each number. Missing numbers get the last index."""
    return np.where(np.isnan(numbers), len(cuts) + 1, np.searchsorted(cuts, numbers, "right"))


@dataclass(frozen=True)
class Bins:
    """The bin of each row for one feature.

    Numbers are binned between `cuts`. Text has a bin for each `named` category and one for all the
    others. The last bin is for missing values.
    """

    of_row: Integers
    cuts: list[float]
    named: list[str]

    @classmethod
    def of(cls, column: Column, weights: Floats, limit: int) -> "Bins":
        if isinstance(column, Categories):
            named = column.most_common(weights, limit)
            return cls(column.indices_in(named), [], named)
        cuts = thresholds(column, weights, limit, 0.5 / limit)
        return cls(interval_indices(column, cuts), cuts, [])

    def of_values(self, column: Column) -> Integers:
        """Return the bins of other rows' values."""
        if isinstance(column, Categories):
            return column.indices_in(self.named)
        return interval_indices(column, self.cuts)

    @property
    def count(self) -> int:
        return len(self.cuts) + len(self.named) + 2

    def simple_sets(self) -> Flags:
        """Return the sets of bins to test, as a mask of shape (sets, bins).

        There is one set for the numbers below each cut, or one for each named category. The last
        set is the missing values.
        """
        bins, sets = np.arange(self.count), np.arange(self.count - 2)[:, None]
        return np.vstack([bins == sets if self.named else bins <= sets, bins == self.count - 1])
