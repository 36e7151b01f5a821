"""Whether a log's propensities can be the probabilities of the actions that it took.

If they are, and action a had a chance on each of the n lines at an observation, then

    E[sum over the lines that took a of 1 / p] = n

More than n shows that they are something else. Less shows that, or lines where a had no chance.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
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

_FALSE_ALARMS = 1e-4
# Rounded propensities miss by a little, which a long log would show.
_TOLERANCE = 0.1
# An action that is never taken in so many lines for each available one had next to no chance.
_LINES_FOR_A_CHANCE = 50
# Lines below this propensity left another action a chance of at least 1 / 12.
_UNSURE, _UNSURE_VARIANCE = 0.92, 11


@dataclass(frozen=True)
class Imbalance:
    """The action's lines, each weighted by 1 / p, come to `ratio` times all the lines at the
    `observation`, or at all observations if that is None."""

    observation: int | None
    action: int
    ratio: float


@dataclass(frozen=True)
class Fit:
    """The greatest `excess`, the greatest `shortfall`, and whether the propensities are
    `too_high` for the other actions to have had the rest of the chance."""

    excess: Imbalance | None
    shortfall: Imbalance | None
    too_high: bool


def check_fit(shape: Shape, counts: Counts) -> Fit:
    """For counts in which every line has a propensity."""

    def with_total(sums: NDArray[np.float64]) -> NDArray[np.float64]:
        """(observations + 1, actions), of which the last row is all observations together."""
        sums = sums.reshape(-1, shape.actions)
        return np.vstack([sums, sums.sum(axis=0)])

    tables = counts, weighted_by_odds(counts, 1), weighted_by_odds(counts, 2)
    taken, odds, squares = (with_total(lines_per_pair(shape, c, Table.REWARDS)) for c in tables)
    visits = taken[:-1].sum(axis=1, keepdims=True) * shape.available
    # So many times each action would have been taken by an even choice.
    even = with_total(visits / shape.available.sum(axis=1, keepdims=True))
    lines, weight = with_total(visits), taken + odds
    # The variance is the sum of 1 / p - 1 over all lines. Heavy lines that did not happen to occur
    # would shrink its estimate, so the weight that is lacking counts as lines like the heaviest.
    # Equal propensities would give the least variance.
    least = least_propensity(shape, counts).reshape(-1, shape.actions).min(axis=0)
    lacking = np.maximum(lines - weight, 0)
    variance = np.maximum(odds + squares + lacking / least, lines**2 / (taken + 1) - lines)
    deviations = -ndtri(_FALSE_ALARMS / max(int(np.count_nonzero(lines)), 1))
    margin = np.maximum(deviations * np.sqrt(variance), _TOLERANCE * lines)
    ratio = weight / np.maximum(lines, 1)

    def worst(where: NDArray[np.bool_], size: NDArray[np.float64]) -> Imbalance | None:
        if not where.any():
            return None
        row, action = divmod(int(np.where(where, size, -1).argmax()), shape.actions)
        return Imbalance(row if row < shape.observations else None, action, ratio[row, action])

    is_untried = (taken == 0) & (even >= _LINES_FOR_A_CHANCE)
    # Where two actions or more had a chance, the odds against the one taken average at least 1.
    unsure = lines_below(counts, _UNSURE)
    allowance = max(deviations * np.sqrt(_UNSURE_VARIANCE * unsure), _TOLERANCE * unsure)
    return Fit(
        worst(weight - lines > margin, weight - lines),
        worst((lines - weight > margin) | is_untried, lines - weight),
        bool(odds[-1].sum() < unsure - allowance),
    )
