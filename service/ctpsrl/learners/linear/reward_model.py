"""A prediction of the next reward above horizon 1, against which changes are detected."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ctpsrl.jit import Floats
from ctpsrl.learners.linear.archive import require, require_shape

# A prediction that rests on fewer rows than this would be wrong enough to look like a change.
MIN_ROWS = 200


@dataclass(frozen=True)
class RewardModel:
    """`weights` (actions, width) on the regressors, plus `offsets` (horizon, actions).

    The offsets make it right on average for each step and action, which had this many `rows`.
    """

    weights: Floats
    offsets: Floats
    rows: Floats

    def __post_init__(self) -> None:
        require(self.weights.ndim == 2, "the weights are not a matrix")
        for array in (self.offsets, self.rows):
            require_shape(array, len(self.offsets), len(self.weights))

    def predict(self, vectors: Floats, steps: Sequence[int]) -> Floats:
        """Return the reward for each case and action, or NaN where too little is known."""
        at = np.array(steps)
        rewards = np.einsum("nai,ai->na", vectors, self.weights) + self.offsets[at]
        return np.where(self.rows[at] >= MIN_ROWS, rewards, np.nan)
