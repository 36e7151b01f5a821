"""The covariate that narrows the lift: the return that the agent's model predicts for a new unit.

It is fixed when the unit's first episode of the launch is decided, from that episode's features and
a model of earlier outcomes. Neither can depend on the unit's arm. The features of its later
episodes can, because the agent may have changed them, so they are not used. A poor prediction costs
precision and never validity. See `inference.lift`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ctpsrl.domain.problem import ProblemSpec

# The k-th prediction has a weight of about k to this power in their mean and variance.
_RECENCY = 3


def predicted_return(
    problem: ProblemSpec, expected: Sequence[float], own: int, baseline: int, traffic: float
) -> float | None:
    """Mix the net rewards that are `expected` of the agent's `own` action and of the baseline's.

    The smaller arm adds more to the variance, so its action has the greater weight.
    """
    if baseline >= len(expected):
        return None
    mixed = (1 - traffic) * expected[own] + traffic * expected[baseline]
    if problem.costs:
        shifts = problem.shape.net_shifts
        mixed += float((1 - traffic) * shifts[own] + traffic * shifts[baseline])
    return mixed if math.isfinite(mixed) else None


@dataclass(slots=True)
class Predictions:
    """The moving mean and variance of a launch's predictions.

    A new model's predictions can be far more spread out than the returns that it later learns to
    predict. Unless they were standardised, those few would outweigh all the others.
    """

    count: int = 0
    mean: float = 0.0
    variance: float = 0.0

    def standardise(self, prediction: float) -> float:
        """Add a prediction, and return its distance from the mean in standard deviations."""
        self.count += 1
        rate, gap = (1 + _RECENCY) / (self.count + _RECENCY), prediction - self.mean
        self.mean += rate * gap
        self.variance = (1 - rate) * (self.variance + rate * gap**2)
        return (1 - rate) * gap / math.sqrt(self.variance) if self.variance else 0.0
