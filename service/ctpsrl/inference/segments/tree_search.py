"""Grow a tree of segments, splitting where the two sides differ in a way that matters to decisions.

Each candidate split into the sides L and R gets two chi-squared statistics:

    policy   Pearson's, of side against action, summed over the confounded datasets
    reward   sum_c (d_c - d)^2 / v_c, over the cells c of a dataset and an action, where
             d_c = mean_L - mean_R has the variance v_c, and d is the weighted mean of the d_c

Subtracting d ignores a feature that shifts every action's reward equally. Above horizon 1 such a
feature does matter, because an action can lead to better contexts. So d is 0 there, and the rewards
of later steps get the same test.

A split is made if its p-value is small after a Bonferroni correction. The p-values are approximate.
That can make the bounds wider but never invalid, because they use other rows.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from ctpsrl.domain.problem import Reward
from ctpsrl.inference.rows import RowBatch
from ctpsrl.inference.segments.cuts import Bins
from ctpsrl.inference.segments.trees import MAX_DEPTH, Split
from ctpsrl.jit import Flags, Floats, Integers

FALSE_SPLIT_RATE = 0.05
_BINS = 32
_MAX_CELLS = 256
_MAX_CATEGORIES_IN_RULE = 6
_MIN_ROWS, _MIN_SHARE = 30, 0.02
_MIN_ROWS_IN_CELL = 5


class FutureRewards(NamedTuple):
    """The sum of the rewards of each row's later steps, and the weight to give that sum."""

    rewards: Floats
    weights: Floats


@dataclass(frozen=True)
class _Cells:
    """The most common combinations of a dataset and an action, and the cell of each row.

    `sums` has shape (4, rows). It holds each row's weight w and then, where the reward is known, w,
    w x and w x^2 for the reward's position x. Above horizon 1, the last three are repeated for the
    future rewards.
    """

    of_row: Integers
    sums: Floats
    # Of shape (cells, confounded datasets): 1 where the cell belongs to the dataset.
    membership: Floats

    def histogram(self, bins: Bins, rows: Integers) -> Floats:
        """Total `sums` for some rows, into an array of shape (sums, bins, cells)."""
        cells = len(self.membership)
        place = bins.of_row[rows] * cells + self.of_row[rows]
        each = [np.bincount(place, row[rows], bins.count * cells) for row in self.sums]
        return np.reshape(each, (len(each), bins.count, cells))


def grow(
    reward: Reward,
    rows: RowBatch,
    datasets: Integers,
    confounded: Sequence[bool],
    level: float,
    future: FutureRewards | None = None,
) -> Split | None:
    """Grow the tree for the rows at one label, or return None if no split is significant.

    `datasets` has the index of each row's dataset. `level` is approximately the probability of
    making a split when nothing differs.
    """
    # Ties are broken by first appearance, so that the order of the action labels does not matter.
    pairs = datasets * (rows.actions.max() + 1) + rows.actions
    _, first, group = np.unique(pairs, return_index=True, return_inverse=True)
    order = np.lexsort((first, -np.bincount(group, rows.weights)))
    cell, x = np.argsort(order)[group], np.nan_to_num(reward.position(rows.rewards))
    known = rows.weights * ~np.isnan(rows.rewards)
    owner = datasets[first[order[:_MAX_CELLS]]]
    sums = [rows.weights, known, known * x, known * x**2]
    sums += [future.weights * future.rewards**power for power in range(3)] if future else []
    statistics = 3 if future else 2
    membership = (owner[:, None] == np.flatnonzero(confounded)).astype(np.float64)
    cells = _Cells(cell, np.array(sums), membership)
    bins = [Bins.of(column, rows.weights, _BINS) for column in rows.features]
    min_rows = max(_MIN_ROWS, _MIN_SHARE * rows.weights.sum())
    varied = [f for f, each in enumerate(bins) if np.ptp(each.of_row)]

    def branch(members: Integers, depth: int) -> Split | None:
        if depth == MAX_DEPTH or rows.weights[members].sum() < 2 * min_rows:
            return None
        # A Bonferroni correction for the statistics, the features and the nodes at this depth.
        best, chosen = math.log(statistics * max(len(varied), 1) * 2**depth / level), None
        for feature in varied:
            histogram = cells.histogram(bins[feature], members)
            for score, left in _candidates(bins[feature], histogram, cells.membership, min_rows):
                if score > best + 1e-9:
                    best, chosen = score, (feature, left, histogram[0].sum(axis=1))
        if chosen is None:
            return None
        feature, left, sizes = chosen
        goes_left = left[bins[feature].of_row[members]]
        return replace(
            _split(feature, bins[feature], left, sizes),
            left=branch(members[goes_left], depth + 1),
            right=branch(members[~goes_left], depth + 1),
        )

    return branch(np.flatnonzero(cell < _MAX_CELLS), 0)


def _split(feature: int, bins: Bins, left: Flags, sizes: Floats) -> Split:
    """Build a split. If no row here lacks the feature, missing values go to the larger side."""
    missing_left = bool(left[-1] if sizes[-1] else sizes[left].sum() > sizes[~left].sum())
    chosen = np.flatnonzero(left[:-1]).tolist()
    if bins.cuts and chosen:
        return Split(feature, bins.cuts[chosen[-1]], missing_left)
    split = Split(feature, tuple(sorted(bins.named[index] for index in chosen)), missing_left)
    others = set(bins.named).difference(bins.named[index] for index in chosen)
    return replace(split, unlike=tuple(sorted(filter(split.takes_left, others))))


def _candidates(
    bins: Bins, histogram: Floats, membership: Floats, min_rows: float
) -> Iterator[tuple[float, Flags]]:
    """Yield the best set of bins for each length of rule, with -log of its corrected p-value."""
    sets, sizes = bins.simple_sets(), histogram[0].sum(axis=1)
    if bins.named:
        singles = sets[sets @ sizes > 0]
        chosen = np.zeros(bins.count, bool)
        for size in range(1, min(_MAX_CATEGORIES_IN_RULE, len(singles)) + 1):
            wider = singles[~(singles & chosen).any(axis=1)] | chosen
            scores = _scores(wider, histogram, membership)
            chosen = wider[np.argmax(scores)]
            if min_rows <= chosen @ sizes <= sizes.sum() - min_rows:
                yield float(scores.max()) - math.log(math.comb(len(singles), size) * size), chosen
        return
    if sizes[-1]:
        sets = np.vstack([sets[-1:], sets[:-1], sets[:-1] | sets[-1]])
    sets = sets[(min_rows <= sets @ sizes) & (sets @ sizes <= sizes.sum() - min_rows)]
    if len(sets):
        scores = _scores(sets, histogram, membership)
        yield float(scores.max()) - math.log(len(sets)), sets[np.argmax(scores)]


def _scores(sets: Flags, histogram: Floats, membership: Floats) -> Floats:
    """Return -log of the smallest p-value of each candidate set."""
    left, right = sets @ histogram, ~sets @ histogram
    is_episodic = len(histogram) > 4
    statistics = [_policy_statistic(left[0], right[0], membership)]
    for first in range(1, len(histogram), 3):
        sides = left[first : first + 3], right[first : first + 3]
        statistics.append(_reward_statistic(*sides, is_episodic))
    return np.asarray(np.max([_minus_log_p_value(*each) for each in statistics], axis=0))


def _policy_statistic(left: Floats, right: Floats, membership: Floats) -> tuple[Floats, Floats]:
    """Return the statistic for the choice of action, and its degrees of freedom."""
    rows = left + right
    share = ((left @ membership) / np.maximum(rows @ membership, 1)) @ membership.T
    is_large = np.minimum(share, 1 - share) * rows >= _MIN_ROWS_IN_CELL
    terms = (left - share * rows) ** 2 / np.where(is_large, share * (1 - share) * rows, np.inf)
    # A dataset's actions have one constraint among them, unless some were too rare to count.
    is_whole = (~is_large * rows) @ membership == 0
    constraints = (is_whole & (is_large @ membership > 0)).sum(axis=1)
    return terms.sum(axis=1), is_large.sum(axis=1) - constraints


def _reward_statistic(left: Floats, right: Floats, is_episodic: bool) -> tuple[Floats, Floats]:
    """Return the statistic for the mean rewards, and its degrees of freedom."""

    def moments(sums: Floats) -> tuple[Floats, Floats]:
        _, mean, square = sums / np.maximum(sums[0], 1)
        return mean, np.maximum(square - mean**2, 0)

    both = left + right
    # Add one row's share of the overall variance, so that no cell has a variance of 0.
    overall = moments(both.sum(axis=2, keepdims=True))[1] + 1e-12
    spread = moments(both)[1] + overall / (both[0] + 1)
    (mean_l, spread_l), (mean_r, spread_r) = moments(left), moments(right)
    # Use the greater variance, so that one rare reward on a small side is not significant.
    variance = np.maximum(spread, spread_l) / np.maximum(left[0], 1)
    variance += np.maximum(spread, spread_r) / np.maximum(right[0], 1)
    is_large = np.minimum(left[0], right[0]) >= _MIN_ROWS_IN_CELL
    precision, difference = is_large / variance, mean_l - mean_r
    if is_episodic:
        return (precision * difference**2).sum(axis=1), is_large.sum(axis=1)
    common = (precision * difference).sum(axis=1) / np.maximum(precision.sum(axis=1), 1e-300)
    return (precision * (difference - common[:, None]) ** 2).sum(axis=1), is_large.sum(axis=1) - 1


def _minus_log_p_value(statistic: Floats, degrees_of_freedom: Floats) -> Floats:
    """Compute -log P(chi-squared > statistic) by Wilson and Hilferty, which cannot underflow."""
    k = np.maximum(degrees_of_freedom, 1)
    z = (np.cbrt(statistic / k) - 1 + 2 / (9 * k)) / np.sqrt(2 / (9 * k))
    return np.where(degrees_of_freedom > 0, -log_ndtr(-z), 0.0)
