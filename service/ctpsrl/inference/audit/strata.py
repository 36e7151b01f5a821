"""Divide a log into strata within which each action had one share.

The strata start as the observation labels. Each is then divided by one column after another. A
column has up to 256 bins, and a run of bins is split from the rest while its shares differ
significantly, as in circular binary segmentation. That finds a step, a ramp or a weekly pattern.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np

from ctpsrl.inference.audit.dependence import distinct_tests, log_p_value
from ctpsrl.inference.audit.sampling import Tally, places_in
from ctpsrl.inference.rows import Categories, Column, RowBatch
from ctpsrl.inference.segments.cuts import Bins
from ctpsrl.inference.segments.randomisation import bernstein_exponent
from ctpsrl.jit import Flags, Floats, Integers

_BINS = 256
_MIN_ROWS = 30
# Once a column is known to matter, a needless split costs little and a missed one leaves bias.
LAX_LEVEL = 0.5
# The union bound over overlapping runs is loose, so a steady split is divided far less often.
LEVEL_OF_PERIODS = 0.04

ColumnOf = Callable[[RowBatch], Column]


def feature_column(feature: int) -> ColumnOf:
    return lambda batch: batch.features[feature]


def time_column(batch: RowBatch) -> Floats:
    return np.full(len(batch), np.nan) if batch.times is None else batch.times


@dataclass(frozen=True)
class _Division:
    """The new stratum for each of the ascending `keys`, which combine a stratum and a bin."""

    column_of: ColumnOf
    bins: Bins
    keys: Integers
    strata: Integers


@dataclass(frozen=True)
class Strata:
    """Strata, with the label that each lies within."""

    labels: Integers
    divisions: tuple[_Division, ...] = ()

    @classmethod
    def of_labels(cls, count: int) -> Self:
        return cls(np.arange(count))

    def of_rows(self, batch: RowBatch) -> Integers:
        strata = batch.observations
        for each in self.divisions:
            keys = strata * each.bins.count + each.bins.of_values(each.column_of(batch))
            strata = each.strata[places_in(each.keys, keys)]
        return strata

    def divided(
        self,
        column_of: ColumnOf,
        sample: RowBatch,
        batches: Iterable[RowBatch],
        level: float = math.inf,
    ) -> "Strata":
        """Divide the strata by a column. The `sample` sets the bins, and all rows are counted.

        `level` bounds the probability of dividing anything if the column does not matter. By
        default each stratum is divided wherever the evidence is strongest.
        """
        column, tally = column_of(sample), Tally(1)
        bins, width = Bins.of(column, sample.weights, _BINS), 2**16
        for batch in batches:
            keys = self.of_rows(batch) * bins.count + bins.of_values(column_of(batch))
            tally.add(keys * width + batch.actions, batch.weights)
        cells, weights = tally.result()
        keys, place = np.unique(cells // width, return_inverse=True)
        starts = np.unique(cells // width // bins.count, return_index=True)[1]
        is_large = np.add.reduceat(weights[:, 0], starts) >= _MIN_ROWS
        level /= 1 if level >= LAX_LEVEL else max(is_large.sum(), 1)
        groups, ends = np.zeros(len(keys), np.int64), [*starts[1:], len(cells)]
        for k in np.flatnonzero(is_large):
            own = slice(starts[k], ends[k])
            actions, action = np.unique(cells[own] % width, return_inverse=True)
            rows = place[own] - place[own][0]
            table = np.zeros((rows[-1] + 1, len(actions)))
            table[rows, action] = weights[own, 0]
            groups[place[own]] = _groups(table, not isinstance(column, Categories), level)[rows]
        new, strata = np.unique(keys // bins.count * bins.count + groups, return_inverse=True)
        division = _Division(column_of, bins, keys, strata)
        return Strata(self.labels[new // bins.count], (*self.divisions, division))


def steady_periods(rows: RowBatch, level: float = LEVEL_OF_PERIODS) -> Integers:
    """Number stretches of time in which the shares of all the rows together did not change.

    The moment of a change is known only to within a bin, so there each moment stands alone.
    """
    pooled = replace(rows, observations=np.zeros(len(rows), np.int64))
    if rows.times is None:
        return pooled.observations
    [division] = Strata.of_labels(1).divided(time_column, pooled, [pooled], level).divisions
    changes = np.diff(division.strata) != 0
    near_bins = division.keys[np.append(changes, False) | np.append(False, changes)]
    moments, moment = np.unique(rows.times, return_inverse=True)
    is_near = np.isin(division.bins.of_values(moments), near_bins)
    return np.asarray((is_near | np.append(False, is_near[:-1])).cumsum()[moment])


def shares_differ(table: Floats, level: float) -> bool:
    """Return whether the shares change significantly along counts of shape (bins, actions)."""
    return _split(table, True, level) is not None


def _groups(table: Floats, is_ordered: bool, level: float) -> Integers:
    """Number the groups of bins whose shares are alike, from counts of shape (bins, actions)."""
    groups, waiting = np.zeros(len(table), np.int64), [(np.arange(len(table)), level)]
    while waiting:
        members, level = waiting.pop()
        if (inside := _split(table[members], is_ordered, level)) is not None:
            groups[members[inside]] = groups.max() + 1
            waiting += [(members[inside], LAX_LEVEL), (members[~inside], LAX_LEVEL)]
    return groups


def _split(table: Floats, is_ordered: bool, level: float) -> Flags | None:
    """Return the run of bins that differs most from the others, if that is significant."""
    n, actions = table.sum(), int(np.count_nonzero(table.sum(axis=0)))
    if len(table) < 2 or actions < 2 or n < _MIN_ROWS:
        return None
    shares, sizes, order = table.sum(axis=0) / n, table.sum(axis=1), np.arange(len(table))
    if not is_ordered:
        off = table / sizes[:, None] - shares
        order = np.argsort(off[:, (sizes @ off**2).argmax()], kind="stable")
    below = np.vstack([np.zeros(len(shares)), table[order].cumsum(axis=0)])
    found = []
    for starts, ends in _runs(len(table)):
        seen = below[ends] - below[starts]
        m = seen.sum(axis=1, keepdims=True)
        exponents = bernstein_exponent(
            seen, m * shares, m * (n - m) / (n - 1) * shares * (1 - shares)
        )
        best = int(exponents.max(axis=1).argmax())
        log_p = log_p_value(exponents, 2 * len(starts) * distinct_tests(actions))
        found.append((log_p, starts[best], ends[best]))
    log_p, start, end = min(found)
    return np.isin(np.arange(len(table)), order[start:end]) if log_p < math.log(level) else None


@cache
def _runs(bins: int) -> list[tuple[Integers, Integers]]:
    """Return the starts and ends of the runs from the first bin, and of runs of 2^k bins."""
    lengths = (2**k for k in range((bins - 1).bit_length()))
    inner = np.array([(start, start + n) for n in lengths for start in range(bins - n + 1)])
    return [(np.zeros(bins - 1, np.int64), np.arange(1, bins)), (inner[:, 0], inner[:, 1])]
