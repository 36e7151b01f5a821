"""Logged propensities: the lines that took an action stand for the cases that did not get it.

A line with propensity p stands for w = (1 - p) / p such cases. The weights are scaled to the number
of those cases, unless they fall clearly short of it. Then the action had no chance in some cases,
and nothing stands for those.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from ctpsrl.domain.problem import Shape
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
from ctpsrl.inference.upper_bounds import entries_at, row_sums, rows_of, with_data
from ctpsrl.jit import Flags, Floats

# In standard errors. Chance alone gives such a shortfall about once in 700 pairs.
_CLEAR_SHORTFALL = 3.0
# Weights whose variance is a smaller share of their mean square differ by rounding alone.
_EVEN = 1e-9


def over_actions(shape: Shape, values: Floats) -> Floats:
    """(pairs,) the sum at each pair's observation."""
    return np.repeat(values.reshape(-1, shape.actions).sum(axis=1), shape.actions)


def ratio(part: Floats, whole: Floats) -> Floats:
    """0 where `whole` is."""
    return np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0)


@dataclass(frozen=True, eq=False)
class Weighting:
    """One table of a dataset whose lines all have propensities. Arrays are (pairs,)."""

    shape: Shape
    counts: Counts
    table: Table

    @cached_property
    def _by_power(self) -> tuple[Counts, Counts, Counts]:
        return self.counts, weighted_by_odds(self.counts, 1), weighted_by_odds(self.counts, 2)

    @cached_property
    def _sums(self) -> list[Floats]:
        """Of 1, w and w^2."""
        return [lines_per_pair(self.shape, each, self.table) for each in self._by_power]

    @cached_property
    def _cases(self) -> Floats:
        return over_actions(self.shape, self._sums[0])

    @cached_property
    def _excluded(self) -> Floats:
        """The cases in which another action was certain."""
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
        """The cases that the weights should add up to."""
        return np.maximum(self._cases - self._sums[0] - self._excluded, 0.0)

    def _error(self, others: Floats) -> Floats:
        """The standard error of others - sum(w), if all those cases had a chance."""
        return np.sqrt(others * (1 + ratio(self._sums[2], self._sums[1])))

    @cached_property
    def _shortfall(self) -> Floats:
        """others - sum(w), where that is clear."""
        short = self._others - self._sums[1]
        is_clear = (short > _CLEAR_SHORTFALL * self._error(self._others)) | (self._sums[1] == 0)
        return np.where(is_clear, short, 0.0)

    @cached_property
    def _scale(self) -> Floats:
        return ratio(self._others - self._shortfall, self._sums[1])

    @cached_property
    def missing(self) -> Floats:
        """The share of the cases that, as far as the log shows, no line stands for."""
        return np.minimum(ratio(self._excluded + self._shortfall, self._cases), 1.0)

    @cached_property
    def _may_miss_more(self) -> Flags:
        """False where the log is a plain trial: each action has one propensity, and those of the
        other actions do not add up to 1 without this one's."""
        lines, odds, squares = self._sums
        varies = squares * lines - odds**2 > _EVEN * squares * lines
        p = ratio(lines, lines + odds)
        is_spare = over_actions(self.shape, p) > 1 + p / 2
        return (
            (over_actions(self.shape, varies.astype(np.float64)) > 0)
            | is_spare
            | (self.missing > 0)
        )

    def missing_limits(self, level: float | None) -> tuple[Floats, Floats]:
        """The least and the most that the share of such cases can be."""
        if level is None:
            return self.missing, self.missing
        others = self._cases - self._sums[0]
        short, margin = others - self._sums[1], -ndtri(level) * self._error(others)
        least, most = (ratio(short + sign * margin, self._cases) for sign in (-1, 1))
        return least.clip(0, self.missing), most.clip(self.missing, 1) * self._may_miss_more

    @cached_property
    def _by_outcome(self) -> tuple[Sparse, list[Floats]]:
        """The plain counts and, at their entries, the sums of 1, w and w^2."""
        plain, *weighted = (known_outcomes(self.shape, c, self.table) for c in self._by_power)
        return plain, [plain.data, *(entries_at(each, plain) for each in weighted)]

    def shares(self, factor: float, level: float | None) -> Sparse:
        """(pairs, outcomes) each outcome's share of the weights v = 1 + factor scale w, or its
        lower limit. The 1 is the line's own case."""
        plain, own = self._by_outcome
        rows, scale = rows_of(plain), factor * self._scale
        sums, squares = _moments(own, scale[rows])
        all_sums, all_squares = (each[rows] for each in _moments(self._sums, scale))
        if level is None:
            return with_data(plain, sums / all_sums)
        heaviest = (1 + scale * self._greatest_odds())[rows]
        rest = np.maximum(all_sums - sums, 0.0), np.maximum(all_squares - squares, 0.0)
        return with_data(plain, weighted_lower_limits((sums, squares), rest, heaviest, level))

    def unbiased(self, level: float | None) -> Sparse:
        """(pairs, outcomes) lower bounds on the probabilities, if the propensities are true.

        Scaling the weights assumes that the lines are like the cases that they leave out, which
        fails where some cases seldom got the action. So a margin also keeps to the limit of the
        unscaled weights 1 / p, with the sum S and the sum of squares Q, which needs no assumption:

            Q / S  ClopperPearson(S^2 / Q, cases)
        """
        (plain, own), shares = self._by_outcome, self.shares(1, level).data
        rows = rows_of(plain)
        shares = shares * (1 - self.missing[rows])
        if level is not None:
            sums, squares = _moments(own, np.ones(len(rows)))
            unscaled = squares / sums * lower_limits(sums**2 / squares, self._cases[rows], level)
            shares = np.where(self._may_miss_more[rows], np.minimum(shares, unscaled), shares)
        return with_data(plain, shares)

    def _greatest_odds(self) -> Floats:
        """The histogram rounds it up. For even weights, mean + sqrt(sum (w - mean)^2) is closer."""
        lines, odds, squares = self._sums
        mean = ratio(odds, lines)
        by_spread = mean + np.sqrt(np.maximum(squares - mean * odds, 0.0))
        return np.minimum(1 / least_propensity(self.shape, self.counts) - 1, by_spread)

    def effective(self, table: Table) -> Sparse:
        """(pairs, outcomes) of this table or of its squares: weighted by v = 1 + scale w, and
        scaled to the effective number of lines, sum(v)^2 / sum(v^2)."""
        plain, odds = (known_outcomes(self.shape, each, table) for each in self._by_power[:2])
        rows = rows_of(plain)
        weighted = plain.data + self._scale[rows] * entries_at(odds, plain)
        return with_data(plain, weighted * ratio(*_moments(self._sums, self._scale))[rows])


def _moments(sums: list[Floats], scale: Floats) -> tuple[Floats, Floats]:
    """The sums of v and v^2 for v = 1 + scale w, from those of 1, w and w^2."""
    lines, odds, squares = sums
    return lines + scale * odds, lines + scale * (2 * odds + scale * squares)


def effective_counts(shape: Shape, counts: Counts) -> Counts:
    """Plain counts that say what these weighted ones do, and no more surely. Cases that no line
    stands for count as unknown outcomes."""
    parts = [counts[(counts["outcome"] == UNKNOWN) & np.isin(counts["table"], tables_of(shape))]]
    for table in tables_of(shape):
        weighting = Weighting(shape, counts, table)
        effective = weighting.effective(table)
        missing = weighting.missing * row_sums(effective)
        parts.append(matrix_cells(shape, effective, table))
        parts.append(
            cells(table, *np.divmod(np.arange(shape.pairs), shape.actions), UNKNOWN, missing)
        )
        if table == Table.REWARDS:
            parts.append(matrix_cells(shape, weighting.effective(Table.SQUARES), Table.SQUARES))
        else:
            parts += _rewards_by_following(shape, counts, effective)
    return total(parts)


def _rewards_by_following(shape: Shape, counts: Counts, effective: Sparse) -> list[Counts]:
    """These have no weighted tables. Each outcome keeps its mean reward, and each pair the
    variance around those means."""
    lines = known_outcomes(shape, counts, Table.TRANSITIONS)
    means = entries_at(known_outcomes(shape, counts, Table.TRANSITION_REWARDS), lines) / lines.data
    between = row_sums(with_data(lines, lines.data * means**2))
    within = np.maximum(lines_per_pair(shape, counts, Table.TRANSITION_SQUARES) - between, 0.0)
    squares = row_sums(with_data(lines, effective.data * means**2))
    squares += within * ratio(row_sums(effective), row_sums(lines))
    sums = matrix_cells(shape, with_data(lines, effective.data * means), Table.TRANSITIONS)
    sums["table"] = Table.TRANSITION_REWARDS
    pairs = np.divmod(np.arange(shape.pairs), shape.actions)
    return [sums, cells(Table.TRANSITION_SQUARES, *pairs, 0, squares)]
