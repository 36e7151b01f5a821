"""Signals: what a confounded log predicts for a context and an action.

They are only regressors, so the live rewards determine how much each one is trusted. Above horizon
1, the reward is replaced by the return: `LOWER_BOUND` is the pessimistic Q, `SMOOTH_MEAN` is the
log's own fitted Q, and `MEAN` is the average of that over the actions, which is the state's value.
"""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from ctpsrl.jit import Floats, compiled
from ctpsrl.learners.linear.archive import require, require_shape
from ctpsrl.learners.linear.forest import Forest, average_leaves
from ctpsrl.learners.linear.tuning import EPISODES, TUNING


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

    Above horizon 1, `deviation` is that of the noise around the fitted Q, and `trust` is the share
    of that Q's differences between actions which the prior expects to be real. It is 0 at horizon
    1.
    """

    names: tuple[str, ...]
    forest: Forest
    leaf_values: NDArray[np.float32]
    coefficients: Floats
    units: Floats
    mean: float
    deviation: float
    trust: float = 0.0

    def __post_init__(self) -> None:
        require(self.coefficients.ndim == 2, "the coefficients are not a matrix")
        require_shape(self.leaf_values, self.forest.leaves, 2 * self.coefficients.shape[1])
        require_shape(self.units, SIGNALS)
        require((self.leaf_values >= 0).all(), "a share or a bound is negative")
        require(
            (0 <= self.mean <= 1 and 0 <= self.deviation <= 1) or self.trust > 0,
            "the rewards are not positions",
        )

    def signals(self, matrix: Floats, basis: Floats) -> Floats:
        """Return the signals (n, actions, SIGNALS), centred over the actions except a value."""
        averages = average_leaves(self.forest.find_leaves(matrix), self.leaf_values)
        smooth = self.coefficients[0] + basis @ self.coefficients[1:]
        signals = _contrasts(averages, smooth, self.mean, TUNING.shrinkage, self.units)
        if self.trust:
            signals[:, :, Signal.MEAN] = (
                smooth.mean(axis=1, keepdims=True) * self.units[Signal.MEAN]
            )
        return signals

    @property
    def is_confounded(self) -> bool:
        return self.trust < 1

    def scaled_to(self, matrix: Floats, basis: Floats) -> "LogModel":
        """Set the `units` from some typical contexts. They must all be 1 before."""
        natural = np.array([1, self.deviation, self.deviation, self.deviation])
        sizes = np.sqrt(np.square(self.signals(matrix, basis)).mean(axis=(0, 1)))
        units = 1 / np.maximum(sizes, TUNING.min_signal * natural)
        if self.trust:
            # The weights on these are shares of the log's Q, whose prior must not depend on its
            # size.
            units[Signal.MEAN :] = EPISODES.trust_scale / self.deviation
        return replace(self, units=units)

    def prior_means(self, credit: float) -> Floats:
        """Return the prior mean of each signal's weight, if this were the only log."""
        means = np.full(SIGNALS, credit * TUNING.warm_start * self.deviation)
        if self.trust:
            means[Signal.MEAN :] = np.array([1, credit * self.trust]) / self.units[Signal.MEAN :]
        return means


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
