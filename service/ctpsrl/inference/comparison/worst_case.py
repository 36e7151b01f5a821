"""The least mean worth that one dataset allows for an action's outcome, at a limit on its bias.

Under Tan's marginal sensitivity model, an outcome is at most G times more or less likely among the
cases that did not get the action than among those that did. So for any threshold t, those cases
have a mean worth of at least the mean, weighted by the odds, of

    imputed(w) = t + max(w - t, 0) / G - max(t - w, 0) G

over the lines that did. The best t is the quantile 1 / (1 + G), and gives the linear programme's
answer. For any centre c, with n lines at the observation, the bound for all cases is then

    c + (1 / n) sum over the action's lines of (w - c) + odds (imputed(w) - c)
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ctpsrl.inference.comparison.cells import Cells, Floats, Integers, ratio, sums
from ctpsrl.inference.comparison.influence import Influence

# Odds never add up exactly, so even with no margin a shortfall must be this many standard errors.
_CLEAR_SHORTFALL = 2.5


class CriticalValues(NamedTuple):
    """In standard errors: the interval's own `critical` value, and how `clear` a row's evidence
    must be to decide a choice. Choices that follow luck would add up to a bias over many rows."""

    critical: float
    clear: float


class OutcomeValues:
    """What each outcome is worth. An unknown one, numbered last, is taken to be the worst."""

    def __init__(self, values: Floats) -> None:
        self.order = np.argsort(values, kind="stable")
        self.worst, self.best = int(self.order[0]), int(self.order[-1])
        self.least, self.most = float(values[self.worst]), float(values[self.best])
        self.known = values
        self.values = np.append(values, self.least)

    @cached_property
    def rank(self) -> Integers:
        return np.append(np.argsort(self.order), 0)

    def folded(self, weights: Floats) -> Floats:
        """Weights on the known outcomes, with that of the unknown one given to the worst."""
        weights[self.worst] += weights[-1]
        return weights[:-1]


class WorstCase:
    """`values` has the bound for each row of `cells`."""

    def __init__(
        self, cells: Cells, worth: OutcomeValues, gamma: float, caution: CriticalValues
    ) -> None:
        self._cells, self._worth, self._gamma = cells, worth, gamma
        rows = len(cells.pairs)
        self._threshold = np.full(rows, worth.worst)
        self._above, self._below = np.full(rows, 1 / gamma), np.zeros(rows)
        self._shift = np.zeros(rows)
        if 1 < gamma < math.inf and cells.stood_for.any():
            self._threshold = worth.order[_threshold_ranks(cells, worth, gamma, caution)]
            self._below += gamma
            if cells.rounding.any():
                self._use_spread(caution)
        w = worth.values[cells.outcome]
        imputed = cells.by_row(cells.odds * self._imputed(w, cells.row))
        self._centre = c = self._centres(imputed, caution)
        own = cells.by_row(cells.count * w) - cells.lines * c + imputed - cells.stood_for * c
        self.values = c + own * cells.per_visit

    def _imputed(self, w: Floats | float, rows: Integers | slice = slice(None)) -> Floats:
        t = self._worth.values[self._threshold[rows]]
        slope = np.where(w > t, self._above[rows], self._below[rows])
        return np.asarray(t + slope * (w - t) - self._shift[rows])

    def _use_spread(self, caution: CriticalValues) -> None:
        """Counts of a reward range know only its ends, and the spread s. Where s is small, this
        bound is better. It is Cauchy-Schwarz, as the ratio's variance is at most (G - 1)^2 / G:

            imputed(w) = w - s (G - 1) / sqrt(G)
        """
        cells, worth, gamma = self._cells, self._worth, self._gamma
        w, span, n = worth.values[cells.outcome], worth.most - worth.least, cells.effective_lines
        mean = ratio(cells.by_row(cells.odds * w), cells.stood_for)
        squares = cells.by_row(cells.odds * (w - mean[cells.row]) ** 2) / span**2
        variance = np.maximum(ratio(squares - cells.rounding[1], cells.stood_for), 0)
        # An upper limit for s, as for a Poisson count of lines at the far end.
        per_line = ratio(np.ones_like(n), n, 1.0) * (caution.clear > 0)
        spread = np.sqrt(variance + per_line) + caution.clear * np.sqrt(per_line) / 2
        shift = span * spread * (gamma - 1) / math.sqrt(gamma)
        by_ends = ratio(cells.by_row(cells.odds * self._imputed(w, cells.row)), cells.stood_for)
        better = (n > 0) & (mean - shift > by_ends)
        self._above[better], self._below[better], self._shift[better] = 1, 1, shift[better]

    def _centres(self, imputed: Floats, caution: CriticalValues) -> Floats:
        """The centre stands for the cases that the odds do not add up to. With shares for
        propensities there are none, unless the row has no lines."""
        cells, least = self._cells, self._worth.least
        own = ratio(imputed, cells.stood_for, least)
        if not cells.has_propensities or not cells.stood_for.any():
            return own
        # A row's own mean would bring the bias of a ratio, which adds up over many small rows.
        n, rows = cells.effective_lines, np.count_nonzero(cells.stood_for)
        shrunk = (n * own + rows * imputed.sum() / cells.stood_for.sum()) / (n + rows)
        shortfall = (cells.row_visits - cells.lines - cells.stood_for) * (cells.lines > 0)
        noise = cells.stood_for + cells.by_row(cells.squared_odds)
        clear, one = max(caution.clear, _CLEAR_SHORTFALL), (1 + cells.greatest_odds) ** 2
        is_off = np.abs(shortfall) > clear * np.sqrt(noise + one)
        lacks = (is_off & (shortfall > 0)) | (n == 0)
        lacks |= shortfall.sum() > clear * math.sqrt(noise.sum() + one.max())
        return np.where(lacks, least, np.where(is_off, own, shrunk))

    def variance(self) -> Floats:
        """(rows,) of `values`, erring high: it has one more line that spans the whole range."""
        cells, w = self._cells, self._worth.values[self._cells.outcome]
        a, b = w - self._centre[cells.row], self._imputed(w, cells.row) - self._centre[cells.row]
        squares = a * (a * cells.count + 2 * b * cells.odds) + b * b * cells.squared_odds
        about = cells.by_row(squares) - cells.row_visits * (self.values - self._centre) ** 2
        widest = self._worth.most - self._worth.least + cells.greatest_odds * self._imputed_range()
        return np.asarray((np.maximum(about, 0) + widest**2) * cells.per_visit**2)

    def _imputed_range(self) -> Floats:
        return self._imputed(self._worth.most) - self._imputed(self._worth.least)

    def add_influence(self, weights: Floats, influence: Influence, is_rewards: bool) -> Floats:
        """Of the sum of `values` with these (rows,) weights. Returns its slope in each worth."""
        cells, worth, c = self._cells, self._worth, self._centre
        each, rows, w = weights * cells.per_visit, cells.whole_row, worth.values[cells.outcome]
        influence.shared += sums(cells.observation, each * (c - self.values), len(cells.visits))
        of_cell, centre = each[cells.row], c[cells.row]
        influence.direct[cells.whole_cell] += of_cell * (w - centre)
        influence.through_odds[cells.whole_cell] += of_cell * (self._imputed(w, cells.row) - centre)
        imputed_loss = np.minimum(self._imputed(worth.least) - c, 0)
        influence.worst[rows] += each * (worth.least - c + cells.greatest_odds * imputed_loss)
        # Odds that come from shares are fitted to the row's own lines, and so is their centre.
        span, is_fitted = worth.most - worth.least, not cells.has_propensities
        imputed_span = cells.greatest_odds * self._imputed_range()
        is_alone = cells.row_visits < 2
        influence.unseen_range[rows] += (
            each * (imputed_span + span) * (is_alone | (is_fitted & (self._gamma < math.inf)))
        )
        if is_rewards:
            low, high = worth.known[[0, -1]]
            influence.slopes[0, rows] += each * (high - low)
            influence.slopes[1, rows] += each * (self._imputed(high) - self._imputed(low))
            influence.at_stake[int(high < low), rows] += each * span
            return np.empty(0)
        return self._slopes(weights)

    def _slopes(self, weights: Floats) -> Floats:
        """The worst case's distribution of outcomes, summed over the rows."""
        cells, worth, row = self._cells, self._worth, self._cells.row
        others = ratio(cells.row_visits - cells.lines, cells.stood_for)
        is_above = worth.values[cells.outcome] > worth.values[self._threshold[row]]
        slope = np.where(is_above, self._above[row], self._below[row])
        chance = (cells.count + cells.odds * others[row] * slope) * cells.per_visit[row]
        rest_at = np.where(cells.stood_for > 0, self._threshold, worth.worst)
        rest = sums(rest_at, weights * (1 - cells.by_row(chance)), len(worth.values))
        return worth.folded(rest + sums(cells.outcome, weights[row] * chance, len(worth.values)))


def _threshold_ranks(
    cells: Cells, worth: OutcomeValues, gamma: float, caution: CriticalValues
) -> Integers:
    """(rows,) Any threshold is valid, but a row's own quantile flatters it. So each takes the
    quantile of all rows together, unless its own clearly differs. That one is taken at its lower
    confidence limit, below which the margin would grow faster than the bound."""
    share, rank, outcomes = 1 / (1 + gamma), worth.rank[cells.outcome], len(worth.order)

    def leeway(errors: float, lines: Floats) -> Floats:
        per_line = ratio(np.ones_like(lines), lines, math.inf)
        if not errors:
            return np.zeros_like(lines)
        return np.asarray(errors * np.sqrt(share * (1 - share) * per_line) + per_line / 2)

    together = np.cumsum(sums(rank, cells.odds, outcomes))
    lines = np.array([together[-1] ** 2 / cells.squared_odds.sum()])
    level = float(share - leeway(caution.critical, lines)[0])
    common = np.searchsorted(together, level * together[-1], "right") if level > 0 else 0

    order = np.argsort(cells.row * outcomes + rank, kind="stable")
    below = np.cumsum(ratio(cells.odds, cells.stood_for[cells.row])[order])
    before = np.append(0.0, below)[cells.first_cell[:-1]]

    def quantile(levels: Floats) -> Integers:
        at = np.searchsorted(below, before + np.clip(levels, 0, 1), "right")
        own = rank[order[np.clip(np.minimum(at, cells.first_cell[1:] - 1), 0, None)]]
        return np.where(levels <= 0, 0, np.where(levels >= 1, outcomes - 1, own))

    width = leeway(caution.clear, cells.effective_lines)
    return np.asarray(np.clip(common, quantile(share - width), quantile(share + width)))
