"""The least hidden bias that a confounded log must have, given outcomes that were randomised."""

import math
from dataclasses import replace

from ctpsrl.domain.problem import Shape
from ctpsrl.inference.bounds import Dataset, weigh_evidence
from ctpsrl.inference.comparison.breakdown import greatest_gamma
from ctpsrl.inference.counts import Table


def least_gamma(
    shape: Shape, logged: Dataset, randomised: Dataset, confidence: float
) -> float | None:
    """Below it their bounds on some reward conflict, so it is a lower confidence limit for the true
    gamma. None if they conflict at any gamma."""
    rewards_alone = replace(shape, horizon=1)

    def conflict(gamma: float) -> float:
        tried = replace(logged, gamma=gamma if gamma < math.inf else None)
        bounds = weigh_evidence(rewards_alone, [tried, randomised], confidence).bounds
        return 1.0 if bounds[Table.REWARDS].conflict.any() else -1.0

    if conflict(1.0) < 0:
        return 1.0
    return None if conflict(math.inf) > 0 else greatest_gamma(conflict)
