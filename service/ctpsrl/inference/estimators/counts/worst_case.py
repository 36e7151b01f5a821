"""Bound the mean value of an action's outcome from below, from one dataset and a limit on its bias.

Rows that took another action get the value `impute(w)` of the sensitivity model, where w is the
value of an outcome. With n rows at the observation and any centre c, the bound is

    c + (1 / n) sum over the action's rows of [(w - c) + inverse_odds (impute(w) - c)]
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ctpsrl.inference.arrays import group_sums, ratio
from ctpsrl.inference.comparison.cells import Cells
from ctpsrl.inference.estimators.counts.influence import Influence
from ctpsrl.inference.sensitivity import Imputation, is_clear_shortfall, threshold_quantile
from ctpsrl.jit import Floats, Integers


class CriticalValues(NamedTuple):
    """Two critical values in standard errors: for the interval, and for data-driven choices.

    The second is larger, because choices that follow noise add up to a bias over many pairs.
    """

    interval: float
    choice: float


class OutcomeValues:
    """The value of each outcome. The unknown outcome is numbered last, and gets the worst value."""

    def __init__(self, values: Floats) -> None:
        self.order = np.argsort(values, kind="stable")
        self.worst, self.best = int(self.order[0]), int(self.order[-1])
        self.least, self.most = float(values[self.worst]), float(values[self.best])
        self.known, self.span = values, self.most - self.least
        self.values = np.append(values, self.least)

    @cached_property
    def rank(self) -> Integers:
        return np.append(np.argsort(self.order), 0)

    def fold_unknown(self, weights: Floats) -> Floats:
        """Add the unknown outcome's weight to the worst outcome's, and drop it."""
        weights[self.worst] += weights[-1]
        return weights[:-1]


class WorstCase:
    """Compute `values`, the lower bound for each pair of `cells`."""

    def __init__(
        self, cells: Cells, outcomes: OutcomeValues, gamma: float, critical: CriticalValues
    ) -> None:
        self._cells, self._outcomes, self._gamma = cells, outcomes, gamma
        self._w = outcomes.values[cells.outcome]
        self._threshold_outcome = np.full(len(cells.pairs), outcomes.worst)
        if is_limited := 1 < gamma < math.inf and cells.sum_inverse_odds.any():
            ranks = _threshold_ranks(cells, outcomes, gamma, critical)
            self._threshold_outcome = outcomes.order[ranks]
        self._imputed = Imputation(outcomes.values[self._threshold_outcome], gamma)
        if is_limited and cells.excess_spread.any():
            self._use_spread(critical)
        imputed = self._imputed_sums()
        self._centre = c = self._centres(imputed, critical)
        own = cells.by_pair(cells.count * self._w) - cells.rows * c
        own = own + imputed - cells.sum_inverse_odds * c
        self.values = c + own * cells.per_visit

    def _imputed_sums(self) -> Floats:
        cells = self._cells
        return cells.by_pair(cells.inverse_odds * self._imputed(self._w, cells.pair_index))

    def _terms(self) -> tuple[Floats, Floats]:
        """Return w - c and impute(w) - c for each cell."""
        pairs = self._cells.pair_index
        return self._w - self._centre[pairs], self._imputed(self._w, pairs) - self._centre[pairs]

    def _use_spread(self, critical: CriticalValues) -> None:
        """Tighten the bound where rewards vary little, which the counts alone cannot show."""
        cells, w, span, n = self._cells, self._w, self._outcomes.span, self._cells.effective_rows
        mean = ratio(cells.by_pair(cells.inverse_odds * w), cells.sum_inverse_odds)
        squares = cells.by_pair(cells.inverse_odds * (w - mean[cells.pair_index]) ** 2) / span**2
        variance = np.maximum(ratio(squares - cells.excess_spread[1], cells.sum_inverse_odds), 0)
        # An upper confidence limit for the deviation, as for a Poisson count of extreme rows.
        per_row = ratio(np.ones_like(n), n, 1.0) * (critical.choice > 0)
        spread = np.sqrt(variance + per_row) + critical.choice * np.sqrt(per_row) / 2
        by_ends = ratio(self._imputed_sums(), cells.sum_inverse_odds)
        self._imputed.use_deviation(span * spread, np.where(n > 0, mean - by_ends, -math.inf))

    def _centres(self, imputed: Floats, critical: CriticalValues) -> Floats:
        """Choose each pair's centre c, which is the value of rows that no weight represents.

        Without logged propensities there are no such rows, unless the pair has no rows at all.
        """
        cells, least = self._cells, self._outcomes.least
        own = ratio(imputed, cells.sum_inverse_odds, least)
        if not cells.has_propensities or not cells.sum_inverse_odds.any():
            return own
        # A pair's own mean has the bias of a ratio, which would add up over many small pairs.
        n, informed = cells.effective_rows, np.count_nonzero(cells.sum_inverse_odds)
        overall = imputed.sum() / cells.sum_inverse_odds.sum()
        shrunk = (n * own + informed * overall) / (n + informed)
        shortfall = (cells.pair_visits - cells.rows - cells.sum_inverse_odds) * (cells.rows > 0)
        noise = cells.sum_inverse_odds + cells.by_pair(cells.squared_inverse_odds)
        heaviest = (1 + cells.max_inverse_odds) ** 2
        is_off = is_clear_shortfall(np.abs(shortfall), noise + heaviest, critical.choice)
        lacks = (is_off & (shortfall > 0)) | (n == 0)
        lacks |= is_clear_shortfall(shortfall.sum(), noise.sum() + heaviest.max(), critical.choice)
        return np.where(lacks, least, np.where(is_off, own, shrunk))

    def variance(self) -> Floats:
        """Overestimate the variance of `values`, by adding one row that spans the whole range."""
        cells, squares = self._cells, self._cells.sum_squares(*self._terms())
        about = squares - cells.pair_visits * (self.values - self._centre) ** 2
        widest = self._outcomes.span + cells.max_inverse_odds * self._imputed_range()
        return np.asarray((np.maximum(about, 0) + widest**2) * cells.per_visit**2)

    def _imputed_range(self) -> Floats:
        return self._imputed(self._outcomes.most) - self._imputed(self._outcomes.least)

    def add_influence(self, weights: Floats, influence: Influence, is_rewards: bool) -> Floats:
        """Add each row's influence on `weights @ values` to `influence`.

        For transitions, return the derivative of that sum with respect to each outcome's value.
        """
        cells, outcomes, c = self._cells, self._outcomes, self._centre
        each, pairs, span = weights * cells.per_visit, cells.source_pair, outcomes.span
        shared = each * (c - self.values)
        influence.shared += group_sums(cells.observation, shared, len(cells.visits))
        direct, through_odds = self._terms()
        influence.direct[cells.source_cell] += each[cells.pair_index] * direct
        influence.through_odds[cells.source_cell] += each[cells.pair_index] * through_odds
        imputed_loss = cells.max_inverse_odds * np.minimum(self._imputed(outcomes.least) - c, 0)
        influence.worst[pairs] += each * (outcomes.least - c + imputed_loss)
        # Without logged propensities, the odds and the centre are fitted to the pair's own rows.
        is_fitted = not cells.has_propensities and self._gamma < math.inf
        widest = cells.max_inverse_odds * self._imputed_range() + span
        influence.unseen_range[pairs] += each * widest * ((cells.pair_visits < 2) | is_fitted)
        if is_rewards:
            low, high = outcomes.known[[0, -1]]
            influence.slopes[0, pairs] += each * (high - low)
            influence.slopes[1, pairs] += each * (self._imputed(high) - self._imputed(low))
            influence.at_stake[int(high < low), pairs] += each * span
            return np.empty(0)
        return self._slopes(weights)

    def _slopes(self, weights: Floats) -> Floats:
        """Return the worst case's distribution of outcomes, as a weighted sum over the pairs."""
        cells, outcomes, pair_index = self._cells, self._outcomes, self._cells.pair_index
        others = ratio(cells.pair_visits - cells.rows, cells.sum_inverse_odds)
        imputed = cells.inverse_odds * others[pair_index] * self._imputed.slope(self._w, pair_index)
        probability = (cells.count + imputed) * cells.per_visit[pair_index]
        rest_at = np.where(cells.sum_inverse_odds > 0, self._threshold_outcome, outcomes.worst)
        rest = group_sums(rest_at, weights * (1 - cells.by_pair(probability)), len(outcomes.values))
        seen = group_sums(cells.outcome, weights[pair_index] * probability, len(outcomes.values))
        return outcomes.fold_unknown(rest + seen)


def _threshold_ranks(
    cells: Cells, outcomes: OutcomeValues, gamma: float, critical: CriticalValues
) -> Integers:
    """Choose each pair's threshold, as a rank among the outcomes.

    Any threshold is valid, but a pair's own quantile would overfit. So each pair uses the quantile
    of all pairs together, unless its own is clearly different. The common quantile is taken at its
    lower confidence limit, because beyond that the sampling error grows faster than the bound.
    """
    share, rank, size = threshold_quantile(gamma), outcomes.rank[cells.outcome], len(outcomes.order)

    def half_width(errors: float, rows: Floats) -> Floats:
        per_row = ratio(np.ones_like(rows), rows, math.inf)
        if not errors:
            return np.zeros_like(rows)
        return np.asarray(errors * np.sqrt(share * (1 - share) * per_row) + per_row / 2)

    together = np.cumsum(group_sums(rank, cells.inverse_odds, size))
    rows = np.array([together[-1] ** 2 / cells.squared_inverse_odds.sum()])
    level = float(share - half_width(critical.interval, rows)[0])
    common = np.searchsorted(together, level * together[-1], "right") if level > 0 else 0

    order = np.argsort(cells.pair_index * size + rank, kind="stable")
    below = np.cumsum(ratio(cells.inverse_odds, cells.sum_inverse_odds[cells.pair_index])[order])
    before = np.append(0.0, below)[cells.first_cell[:-1]]

    def quantile(levels: Floats) -> Integers:
        at = np.searchsorted(below, before + np.clip(levels, 0, 1), "right")
        own = rank[order[np.clip(np.minimum(at, cells.first_cell[1:] - 1), 0, None)]]
        return np.where(levels <= 0, 0, np.where(levels >= 1, size - 1, own))

    width = half_width(critical.choice, cells.effective_rows)
    return np.asarray(np.clip(common, quantile(share - width), quantile(share + width)))
