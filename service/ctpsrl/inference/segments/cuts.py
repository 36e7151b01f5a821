"""Round thresholds near a number's quantiles, and the bins that a feature falls in."""

import math
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from ctpsrl.inference.segments.rows import Categories, Column, Flags, Floats, Integers


def roundest(above: float, up_to: float) -> float:
    """The number in (above, up_to] with the fewest digits, a last digit of 5 counting as half."""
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


def thresholds(numbers: Floats, weights: Floats, parts: int, leeway: float) -> list[float]:
    """Cuts into about equal `parts`, each off its quantile by `leeway` at most, if ties allow."""
    known = ~np.isnan(numbers)
    values, group = np.unique(numbers[known], return_inverse=True)
    spans = [(gap, gap) for gap in range(min(len(values), parts) - 1)]
    if len(values) > parts:
        below = np.cumsum(np.bincount(group, weights[known]))[:-1] / weights[known].sum()
        spans = []
        for quantile in np.arange(1, parts) / parts:
            first, end = np.searchsorted(below, (quantile - leeway, quantile + leeway)).tolist()
            if first == end:
                around = {max(first - 1, 0), min(first, len(below) - 1)}
                first = min((abs(below[gap] - quantile), gap) for gap in around)[1]
            spans.append((first, max(first, end - 1)))
    return sorted({roundest(float(values[a]), float(values[b + 1])) for a, b in spans})


def intervals_of(numbers: Floats, cuts: list[float]) -> Integers:
    """How many cuts each number has reached. A missing one has the bin after the highest."""
    return np.where(np.isnan(numbers), len(cuts) + 1, np.searchsorted(cuts, numbers, "right"))


@dataclass(frozen=True)
class Bins:
    """Each line's bin: between `cuts`, or one of the `named` categories and then any other.
    The last bin is for a missing value."""

    of_line: Integers
    cuts: list[float]
    named: list[str]

    @classmethod
    def of(cls, column: Column, weights: Floats, most: int) -> "Bins":
        if isinstance(column, Categories):
            named = column.commonest(weights, most)
            return cls(column.places(named), [], named)
        cuts = thresholds(column, weights, most, 0.5 / most)
        return cls(intervals_of(column, cuts), cuts, [])

    @property
    def count(self) -> int:
        return len(self.cuts) + len(self.named) + 2

    def simple_sets(self) -> Flags:
        """(sets, bins): below each cut, or each named category; and last, missing."""
        bins, sets = np.arange(self.count), np.arange(self.count - 2)[:, None]
        return np.vstack([bins == sets if self.named else bins <= sets, bins == self.count - 1])
