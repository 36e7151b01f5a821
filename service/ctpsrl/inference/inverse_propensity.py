"""Weight rows by their logged propensities, so that they represent the rows with other actions.

A row with propensity p represents w = (1 - p) / p other rows. The weights are scaled to add up to
the number of those rows, unless they clearly fall short of it. In that case the action was
impossible in some contexts, and no row represents those.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from ctpsrl.domain.problem import Shape
from ctpsrl.inference.arrays import entries_at, entry_pairs, pair_sums, ratio, with_data
from ctpsrl.inference.confidence import lower_limits, weighted_lower_limits
from ctpsrl.inference.counts import (
    UNKNOWN,
    Counts,
    Sparse,
    Table,
    cells,
    known_outcomes,
    least_propensity,
    lines_per_pair,
    matrix_cells,
    tables_of,
    total,
    weighted_by_odds,
)
from ctpsrl.inference.sensitivity import is_clear_shortfall
from ctpsrl.jit import Flags, Floats

# Weights differ only by rounding if their variance is below this share of their mean square.
_EVEN = 1e-9


def over_actions(shape: Shape, values: Floats) -> Floats:
    """Replace each pair's value with the sum over all actions at its observation."""
    return np.repeat(values.reshape(-1, shape.actions).sum(axis=1), shape.actions)


@dataclass(frozen=True, eq=False)
class Weighting:
    """The weights for one table of a dataset in which every row has a propensity.

    Arrays are by pair, and matrices have shape (pairs, outcomes).
    """

    shape: Shape
    counts: Counts
    table: Table

    @cached_property
    def _by_power(self) -> tuple[Counts, Counts, Counts]:
        return self.counts, weighted_by_odds(self.counts, 1), weighted_by_odds(self.counts, 2)

    @cached_property
    def _sums(self) -> list[Floats]:
        """The sums of 1, w and w^2."""
        return [lines_per_pair(self.shape, each, self.table) for each in self._by_power]

    @cached_property
    def _visits(self) -> Floats:
        return over_actions(self.shape, self._sums[0])

    @cached_property
    def _excluded(self) -> Floats:
        """The number of rows in which another action was certain."""
        shape, counts = self.shape, self.counts
        first_bin = counts[(counts["table"] == Table.PROPENSITIES) & (counts["outcome"] == 0)]
        share = ratio(
            lines_per_pair(shape, first_bin, Table.PROPENSITIES),
            lines_per_pair(shape, counts, Table.PROPENSITIES),
        )
        certain = share * self._sums[0]
        return over_actions(shape, certain) - certain

    @cached_property
    def _others(self) -> Floats:
        """The number of rows that the weights should add up to."""
        return np.maximum(self._visits - self._sums[0] - self._excluded, 0.0)

    def _variance(self, others: Floats) -> Floats:
        """Return the variance of others - sum(w), if the action was possible in all those rows."""
        return others * (1 + ratio(self._sums[2], self._sums[1]))

    @cached_property
    def _shortfall(self) -> Floats:
        """The amount by which sum(w) falls short, or 0 if sampling error explains it."""
        short = self._others - self._sums[1]
        is_clear = is_clear_shortfall(short, self._variance(self._others)) | (self._sums[1] == 0)
        return np.where(is_clear, short, 0.0)

    @cached_property
    def _scale(self) -> Floats:
        return ratio(self._others - self._shortfall, self._sums[1])

    @cached_property
    def missing(self) -> Floats:
        """The estimated share of the observation's rows that no row represents."""
        return np.minimum(ratio(self._excluded + self._shortfall, self._visits), 1.0)

    @cached_property
    def _may_miss_more(self) -> Flags:
        """Whether the true share of unrepresented rows may exceed `missing`.

        It cannot in a simple randomised trial. There, each action has a single propensity, and the
        other actions' propensities add up to less than 1.
        """
        rows, inverse_odds, squares = self._sums
        varies = squares * rows - inverse_odds**2 > _EVEN * squares * rows
        p = ratio(rows, rows + inverse_odds)
        is_spare = over_actions(self.shape, p) > 1 + p / 2
        any_varies = over_actions(self.shape, varies.astype(np.float64)) > 0
        return any_varies | is_spare | (self.missing > 0)

    def missing_limits(self, level: float | None) -> tuple[Floats, Floats]:
        """Return lower and upper confidence limits for `missing`."""
        if level is None:
            return self.missing, self.missing
        others = self._visits - self._sums[0]
        short, error = others - self._sums[1], -ndtri(level) * np.sqrt(self._variance(others))
        least, most = (ratio(short + sign * error, self._visits) for sign in (-1, 1))
        return least.clip(0, self.missing), most.clip(self.missing, 1) * self._may_miss_more

    @cached_property
    def _by_outcome(self) -> tuple[Sparse, list[Floats]]:
        """The unweighted counts, and the sums of 1, w and w^2 at each of their entries."""
        plain, *weighted = (known_outcomes(self.shape, c, self.table) for c in self._by_power)
        return plain, [plain.data, *(entries_at(each, plain) for each in weighted)]

    def shares(self, factor: float, level: float | None) -> Sparse:
        """Return each outcome's share of the weights v, or its lower limit at `level`.

        Here v = 1 + factor scale w, where the 1 is for the row itself.
        """
        plain, own = self._by_outcome
        pairs, scale = entry_pairs(plain), factor * self._scale
        sums, squares = _moments(own, scale[pairs])
        all_sums, all_squares = (each[pairs] for each in _moments(self._sums, scale))
        if level is None:
            return with_data(plain, sums / all_sums)
        heaviest = (1 + scale * self._max_inverse_odds())[pairs]
        rest = np.maximum(all_sums - sums, 0.0), np.maximum(all_squares - squares, 0.0)
        return with_data(plain, weighted_lower_limits((sums, squares), rest, heaviest, level))

    def unbiased(self, level: float | None) -> Sparse:
        """Return lower bounds on the outcome probabilities, assuming true propensities.

        Scaling the weights assumes that the rows resemble those that they miss, which fails if some
        contexts rarely got the action. So a confidence limit is also capped by that of the unscaled
        weights 1 / p, which needs no assumption. With their sum S and sum of squares Q, it is

            Q / S  ClopperPearson(S^2 / Q, visits)
        """
        (plain, own), shares = self._by_outcome, self.shares(1, level).data
        pairs = entry_pairs(plain)
        shares = shares * (1 - self.missing[pairs])
        if level is not None:
            sums, squares = _moments(own, np.ones(len(pairs)))
            unscaled = squares / sums * lower_limits(sums**2 / squares, self._visits[pairs], level)
            shares = np.where(self._may_miss_more[pairs], np.minimum(shares, unscaled), shares)
        return with_data(plain, shares)

    def _max_inverse_odds(self) -> Floats:
        """Bound the largest w by the histogram, or by mean + sqrt(sum (w - mean)^2) if lower."""
        rows, inverse_odds, squares = self._sums
        mean = ratio(inverse_odds, rows)
        by_spread = mean + np.sqrt(np.maximum(squares - mean * inverse_odds, 0.0))
        return np.minimum(1 / least_propensity(self.shape, self.counts) - 1, by_spread)

    def effective(self, table: Table) -> Sparse:
        """Weight a table by v = 1 + scale w, rescaled to sum(v)^2 / sum(v^2) effective rows."""
        plain, inverse_odds = (known_outcomes(self.shape, c, table) for c in self._by_power[:2])
        pairs = entry_pairs(plain)
        weighted = plain.data + self._scale[pairs] * entries_at(inverse_odds, plain)
        return with_data(plain, weighted * ratio(*_moments(self._sums, self._scale))[pairs])


def _moments(sums: list[Floats], scale: Floats) -> tuple[Floats, Floats]:
    """Compute the sums of v and v^2 for v = 1 + scale w, from the sums of 1, w and w^2."""
    rows, inverse_odds, squares = sums
    return rows + scale * inverse_odds, rows + scale * (2 * inverse_odds + scale * squares)


def effective_counts(shape: Shape, counts: Counts) -> Counts:
    """Convert counts with propensities to plain counts with the same means and precision.

    Rows that no weight represents count as unknown outcomes.
    """
    parts = [counts[(counts["outcome"] == UNKNOWN) & np.isin(counts["table"], tables_of(shape))]]
    pairs = np.divmod(np.arange(shape.pairs), shape.actions)
    for table in tables_of(shape):
        weighting = Weighting(shape, counts, table)
        effective = weighting.effective(table)
        missing = weighting.missing * pair_sums(effective)
        parts.append(matrix_cells(shape, effective, table))
        parts.append(cells(table, *pairs, UNKNOWN, missing))
        if table == Table.REWARDS:
            parts.append(matrix_cells(shape, weighting.effective(Table.SQUARES), Table.SQUARES))
        else:
            parts += _rewards_by_following(shape, counts, effective)
    return total(parts)


def _rewards_by_following(shape: Shape, counts: Counts, effective: Sparse) -> list[Counts]:
    """Rescale the rewards by next observation, which have no weighted tables of their own.

    Each outcome keeps its mean reward, and each pair keeps its variance around those means.
    """
    rows = known_outcomes(shape, counts, Table.TRANSITIONS)
    means = entries_at(known_outcomes(shape, counts, Table.TRANSITION_REWARDS), rows) / rows.data
    between = pair_sums(with_data(rows, rows.data * means**2))
    within = np.maximum(lines_per_pair(shape, counts, Table.TRANSITION_SQUARES) - between, 0.0)
    squares = pair_sums(with_data(rows, effective.data * means**2))
    squares += within * ratio(pair_sums(effective), pair_sums(rows))
    sums = matrix_cells(shape, with_data(rows, effective.data * means), Table.TRANSITIONS)
    sums["table"] = Table.TRANSITION_REWARDS
    pairs = np.divmod(np.arange(shape.pairs), shape.actions)
    return [sums, cells(Table.TRANSITION_SQUARES, *pairs, 0, squares)]
