"""The search for segments: a tree that splits where the sides differ in what decides an action.

Two things do, and each has a chi-squared statistic for a split into the sides L and R:

    policy   Pearson's, of side against action, summed over the confounded datasets
    reward   sum_c (d_c - d)^2 / v_c, over the cells c of a dataset and an action, where
             d_c = mean_L - mean_R has the variance v_c, and d is the weighted mean of the d_c

Taking d away ignores a feature that moves every action's reward alike. Above horizon 1 an action
can lead towards such cases, so there d is 0, and the rewards still to come get the same test.

A split is made if its p-value, times the number of splits tried, is small. These p-values are
approximate, which can cost width but never coverage: the bounds come from other lines.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from ctpsrl.domain.problem import Reward
from ctpsrl.inference.segments.cuts import Bins
from ctpsrl.inference.segments.rows import Batch, Flags, Floats, Integers
from ctpsrl.inference.segments.trees import DEPTH, Split

FALSE_SPLITS = 0.05
_BINS = 32
_CELLS = 256
_NAMED_IN_A_RULE = 6
_LEAST_LINES, _LEAST_SHARE = 30, 0.02
_LEAST_IN_A_CELL = 5


class Later(NamedTuple):
    """(lines,) twice: the rewards of each line's later steps, and the weight of that figure."""

    rewards: Floats
    weights: Floats


@dataclass(frozen=True)
class _Cells:
    """The commonest pairs of a dataset and an action. `sums` is (4, lines): each line's weight,
    and where its reward is known, that times 1, the reward's position and its square. Above
    horizon 1, three more rows have the same of the later rewards."""

    of_line: Integers
    sums: Floats
    # (cells, datasets): which confounded dataset a cell is of.
    membership: Floats

    def histogram(self, bins: Bins, lines: Integers) -> Floats:
        """(sums, bins, cells)"""
        cells = len(self.membership)
        place = bins.of_line[lines] * cells + self.of_line[lines]
        each = [np.bincount(place, row[lines], bins.count * cells) for row in self.sums]
        return np.reshape(each, (len(each), bins.count, cells))


def grow(
    reward: Reward,
    lines: Batch,
    datasets: Integers,
    confounded: Sequence[bool],
    level: float,
    later: Later | None = None,
) -> Split | None:
    """`datasets` is each line's. `level` is about the chance of a split if nothing differs."""
    # Actions are numbered as they first appear, which the order of their labels does not change.
    pairs = datasets * (lines.actions.max() + 1) + lines.actions
    _, first, group = np.unique(pairs, return_index=True, return_inverse=True)
    order = np.lexsort((first, -np.bincount(group, lines.weights)))
    cell, x = np.argsort(order)[group], np.nan_to_num(reward.position(lines.rewards))
    known = lines.weights * ~np.isnan(lines.rewards)
    owner = datasets[first[order[:_CELLS]]]
    sums = [lines.weights, known, known * x, known * x**2]
    sums += [later.weights * later.rewards**power for power in range(3)] if later else []
    statistics = 3 if later else 2
    cells = _Cells(
        cell,
        np.array(sums),
        (owner[:, None] == np.flatnonzero(confounded)).astype(np.float64),
    )
    bins = [Bins.of(column, lines.weights, _BINS) for column in lines.columns]
    least = max(_LEAST_LINES, _LEAST_SHARE * lines.weights.sum())
    varied = [f for f, each in enumerate(bins) if np.ptp(each.of_line)]

    def branch(here: Integers, depth: int) -> Split | None:
        if depth == DEPTH or lines.weights[here].sum() < 2 * least:
            return None
        # Each statistic for each feature, and as many branches as this at each depth.
        best, chosen = math.log(statistics * max(len(varied), 1) * 2**depth / level), None
        for feature in varied:
            histogram = cells.histogram(bins[feature], here)
            for score, left in _candidates(bins[feature], histogram, cells.membership, least):
                if score > best + 1e-9:
                    best, chosen = score, (feature, left, histogram[0].sum(axis=1))
        if chosen is None:
            return None
        feature, left, sizes = chosen
        goes_left = left[bins[feature].of_line[here]]
        return replace(
            _split(feature, bins[feature], left, sizes),
            left=branch(here[goes_left], depth + 1),
            right=branch(here[~goes_left], depth + 1),
        )

    return branch(np.flatnonzero(cell < _CELLS), 0)


def _split(feature: int, bins: Bins, left: Flags, sizes: Floats) -> Split:
    """If no line here lacks the feature, a case that does goes with the greater number."""
    missing_left = bool(left[-1] if sizes[-1] else sizes[left].sum() > sizes[~left].sum())
    chosen = np.flatnonzero(left[:-1]).tolist()
    if bins.cuts and chosen:
        return Split(feature, bins.cuts[chosen[-1]], missing_left)
    return Split(feature, tuple(sorted(bins.named[index] for index in chosen)), missing_left)


def _candidates(
    bins: Bins, histogram: Floats, membership: Floats, least: float
) -> Iterator[tuple[float, Flags]]:
    """The best set of bins of each size of rule, with -log(p-value x sets like it)."""
    sets, sizes = bins.simple_sets(), histogram[0].sum(axis=1)
    if bins.named:
        singles = sets[sets @ sizes > 0]
        chosen = np.zeros(bins.count, bool)
        for size in range(1, min(_NAMED_IN_A_RULE, len(singles)) + 1):
            wider = singles[~(singles & chosen).any(axis=1)] | chosen
            scores = _scores(wider, histogram, membership)
            chosen = wider[np.argmax(scores)]
            if least <= chosen @ sizes <= sizes.sum() - least:
                yield float(scores.max()) - math.log(math.comb(len(singles), size) * size), chosen
        return
    if sizes[-1]:
        sets = np.vstack([sets[-1:], sets[:-1], sets[:-1] | sets[-1]])
    sets = sets[(least <= sets @ sizes) & (sets @ sizes <= sizes.sum() - least)]
    if len(sets):
        scores = _scores(sets, histogram, membership)
        yield float(scores.max()) - math.log(len(sets)), sets[np.argmax(scores)]


def _scores(sets: Flags, histogram: Floats, membership: Floats) -> Floats:
    """(sets,) -log of the least p-value."""
    left, right = sets @ histogram, ~sets @ histogram
    is_episodic = len(histogram) > 4
    statistics = [_policy_statistic(left[0], right[0], membership)]
    for first in range(1, len(histogram), 3):
        sides = left[first : first + 3], right[first : first + 3]
        statistics.append(_reward_statistic(*sides, is_episodic))
    return np.asarray(np.max([_surprise(*each) for each in statistics], axis=0))


def _policy_statistic(left: Floats, right: Floats, membership: Floats) -> tuple[Floats, Floats]:
    lines = left + right
    share = ((left @ membership) / np.maximum(lines @ membership, 1)) @ membership.T
    counts = np.minimum(share, 1 - share) * lines >= _LEAST_IN_A_CELL
    terms = (left - share * lines) ** 2 / np.where(counts, share * (1 - share) * lines, np.inf)
    # A dataset's actions have one constraint among them, unless some were too rare to count.
    is_whole = (~counts * lines) @ membership == 0
    constraints = (is_whole & (counts @ membership > 0)).sum(axis=1)
    return terms.sum(axis=1), counts.sum(axis=1) - constraints


def _reward_statistic(left: Floats, right: Floats, is_episodic: bool) -> tuple[Floats, Floats]:
    def moments(sums: Floats) -> tuple[Floats, Floats]:
        _, mean, square = sums / np.maximum(sums[0], 1)
        return mean, np.maximum(square - mean**2, 0)

    both = left + right
    # One line's worth of the overall spread, so that a cell with no reward yet is not exact.
    spread = moments(both)[1] + (moments(both.sum(axis=2, keepdims=True))[1] + 1e-12) / (
        both[0] + 1
    )
    (mean_l, spread_l), (mean_r, spread_r) = moments(left), moments(right)
    # With the greater spread, one rare reward on a small side is no surprise.
    variance = np.maximum(spread, spread_l) / np.maximum(left[0], 1)
    variance += np.maximum(spread, spread_r) / np.maximum(right[0], 1)
    counts = np.minimum(left[0], right[0]) >= _LEAST_IN_A_CELL
    precision, difference = counts / variance, mean_l - mean_r
    if is_episodic:
        return (precision * difference**2).sum(axis=1), counts.sum(axis=1)
    common = (precision * difference).sum(axis=1) / np.maximum(precision.sum(axis=1), 1e-300)
    return (precision * (difference - common[:, None]) ** 2).sum(axis=1), counts.sum(axis=1) - 1


def _surprise(statistic: Floats, freedom: Floats) -> Floats:
    """-log P(chi-squared > statistic), by Wilson and Hilferty's cube root. It cannot underflow."""
    k = np.maximum(freedom, 1)
    z = (np.cbrt(statistic / k) - 1 + 2 / (9 * k)) / np.sqrt(2 / (9 * k))
    return np.where(freedom > 0, -log_ndtr(-z), 0.0)
