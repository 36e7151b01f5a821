"""Signals: what a confounded log predicts for a context and an action.

They are only regressors, so the live rewards determine how much each one is trusted.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from ctpsrl.jit import Floats, compiled
from ctpsrl.learners.linear.archive import require, require_shape
from ctpsrl.learners.linear.forest import Forest, average_leaves
from ctpsrl.learners.linear.tuning import TUNING


class Signal(IntEnum):
    SHARE = 0  # e(a | x), from the forest
    LOWER_BOUND = 1  # E[r 1{A = a} | x], from the forest
    MEAN = 2  # E[r | x, a], as the ratio of those two
    SMOOTH_MEAN = 3  # E[r | x, a], from ridge regression on the basis


SIGNALS = len(Signal)


@dataclass(frozen=True)
class LogModel:
    """A model of the datasets in `names`, of which there is one unless the problem has many.

    `leaf_values` is (leaves, 2 actions): the shares, and then the lower bounds. `coefficients` is
    (1 + basis size, actions). `units` (SIGNALS,) brings each signal to a root mean square near 1.
    `mean` and `deviation` are those of the logged rewards.
    """

    names: tuple[str, ...]
    forest: Forest
    leaf_values: NDArray[np.float32]
    coefficients: Floats
    units: Floats
    mean: float
    deviation: float

    def __post_init__(self) -> None:
        require(self.coefficients.ndim == 2, "the coefficients are not a matrix")
        require_shape(self.leaf_values, self.forest.leaves, 2 * self.coefficients.shape[1])
        require_shape(self.units, SIGNALS)
        require((self.leaf_values >= 0).all(), "a share or a bound is negative")
        require(0 <= self.mean <= 1 and 0 <= self.deviation <= 1, "the rewards are not positions")

    def signals(self, matrix: Floats, basis: Floats) -> Floats:
        """Return the signals (n, actions, SIGNALS), each centred over the actions."""
        averages = average_leaves(self.forest.find_leaves(matrix), self.leaf_values)
        smooth = self.coefficients[0] + basis @ self.coefficients[1:]
        return _contrasts(averages, smooth, self.mean, TUNING.shrinkage, self.units)


@compiled
def _contrasts(
    averages: Floats, smooth: Floats, mean: float, shrinkage: float, units: Floats
) -> Floats:
    n, actions = smooth.shape
    prior_share = shrinkage / actions
    signals = np.empty((n, actions, SIGNALS))
    for i in range(n):
        for action in range(actions):
            share, lower = averages[i, action], averages[i, actions + action]
            ratio = (lower + prior_share * mean) / (share + prior_share)
            signals[i, action] = share, lower, ratio, smooth[i, action]
        for signal in range(SIGNALS):
            centre = signals[i, :, signal].mean()
            for action in range(actions):
                signals[i, action, signal] = (signals[i, action, signal] - centre) * units[signal]
    return signals
