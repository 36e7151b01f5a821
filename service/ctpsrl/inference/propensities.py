"""Test whether a log's propensities can be the probabilities of the actions that it took.

If they are, and action a was possible in each of the n rows at an observation, then

    E[sum over the rows that took a of 1 / p] = n

A larger sum shows that they are wrong. A smaller sum shows that, or that a was sometimes
impossible.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from ctpsrl.domain.problem import Shape
from ctpsrl.inference.counts import (
    Counts,
    Table,
    least_propensity,
    lines_below,
    lines_per_pair,
    weighted_by_odds,
)
from ctpsrl.jit import Flags, Floats

_FALSE_ALARM_RATE = 1e-4
# Rounded propensities are slightly wrong, which would be significant in a long log.
_TOLERANCE = 0.1
# An action was nearly impossible if a uniform choice would take it this often, but it never occurs.
_ROWS_TO_EXPECT_AN_ACTION = 50
# In a row with a propensity below the first number, the other actions had a probability of at least
# 1 / 12.
_UNCERTAIN, _UNCERTAIN_VARIANCE = 0.92, 11


@dataclass(frozen=True)
class Imbalance:
    """Weighted by 1 / p, the rows with `action` add up to `ratio` times all the rows.

    This is at one `observation`, or over all of them if that is None.
    """

    observation: int | None
    action: int
    ratio: float


@dataclass(frozen=True)
class Fit:
    """The result of `check_fit`: the largest significant `excess` and `shortfall` of weight.

    `too_high` means that the propensities leave too little probability for the other actions.
    """

    excess: Imbalance | None
    shortfall: Imbalance | None
    too_high: bool


def check_fit(shape: Shape, counts: Counts) -> Fit:
    """Test the propensities of counts in which every row has one."""

    def with_total(sums: Floats) -> Floats:
        """Reshape to (observations, actions), and append the total over the observations."""
        sums = sums.reshape(-1, shape.actions)
        return np.vstack([sums, sums.sum(axis=0)])

    tables = counts, weighted_by_odds(counts, 1), weighted_by_odds(counts, 2)
    taken, odds, squares = (with_total(lines_per_pair(shape, c, Table.REWARDS)) for c in tables)
    visits = taken[:-1].sum(axis=1, keepdims=True) * shape.available
    # How often a uniform choice would have taken each action.
    even = with_total(visits / shape.available.sum(axis=1, keepdims=True))
    rows, weight = with_total(visits), taken + odds
    # The variance is the sum of 1 / p - 1 over all rows. Heavy rows that happened not to occur
    # would lower its estimate, so missing weight is counted as rows like the heaviest one. Equal
    # propensities give the smallest possible variance.
    least = least_propensity(shape, counts).reshape(-1, shape.actions).min(axis=0)
    lacking = np.maximum(rows - weight, 0)
    variance = np.maximum(odds + squares + lacking / least, rows**2 / (taken + 1) - rows)
    deviations = -ndtri(_FALSE_ALARM_RATE / max(int(np.count_nonzero(rows)), 1))
    tolerance = np.maximum(deviations * np.sqrt(variance), _TOLERANCE * rows)
    ratio = weight / np.maximum(rows, 1)

    def worst(where: Flags, size: Floats) -> Imbalance | None:
        if not where.any():
            return None
        row, action = divmod(int(np.where(where, size, -1).argmax()), shape.actions)
        return Imbalance(row if row < shape.observations else None, action, ratio[row, action])

    is_untried = (taken == 0) & (even >= _ROWS_TO_EXPECT_AN_ACTION)
    # If two or more actions were possible, the inverse odds of the one taken average at least 1.
    uncertain = lines_below(counts, _UNCERTAIN)
    allowance = max(deviations * np.sqrt(_UNCERTAIN_VARIANCE * uncertain), _TOLERANCE * uncertain)
    return Fit(
        worst(weight - rows > tolerance, weight - rows),
        worst((rows - weight > tolerance) | is_untried, rows - weight),
        bool(odds[-1].sum() < uncertain - allowance),
    )
