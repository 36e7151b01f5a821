"""What a confounded log says of a case and an action. Live rewards decide what that is worth."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from ctpsrl.jit import Floats, compiled
from ctpsrl.learners.linear.archive import require, require_shape
from ctpsrl.learners.linear.forest import Forest, average_leaves

SHRINKAGE = 0.3
"""The logged mean of an action with this part of an even share is halfway to the log's mean."""


class Signal(IntEnum):
    SHARE = 0
    """e(a | x), by the forest."""
    LOWER_BOUND = 1
    """E[r 1{A = a} | x], by the forest."""
    MEAN = 2
    """E[r | x, a], as the ratio of those two."""
    SMOOTH_MEAN = 3
    """E[r | x, a], by ridge regression on the basis."""


SIGNALS = len(Signal)


@dataclass(frozen=True)
class LogModel:
    """Of the datasets in `names`: one, unless there are too many to keep apart.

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
        """(n, actions, SIGNALS), each less its mean over the actions."""
        averages = average_leaves(self.forest.find_leaves(matrix), self.leaf_values)
        smooth = self.coefficients[0] + basis @ self.coefficients[1:]
        return _contrasts(averages, smooth, self.mean, SHRINKAGE, self.units)


@compiled
def _contrasts(
    averages: Floats, smooth: Floats, mean: float, shrinkage: float, units: Floats
) -> Floats:
    n, actions = smooth.shape
    prior_share = shrinkage / actions
    signals = np.empty((n, actions, SIGNALS))
    for case in range(n):
        for action in range(actions):
            share, lower = averages[case, action], averages[case, actions + action]
            ratio = (lower + prior_share * mean) / (share + prior_share)
            signals[case, action] = share, lower, ratio, smooth[case, action]
        for signal in range(SIGNALS):
            centre = signals[case, :, signal].mean()
            for action in range(actions):
                signals[case, action, signal] = (signals[case, action, signal] - centre) * units[
                    signal
                ]
    return signals
