"""Search for the gamma at which a verdict fails, or at which two datasets stop conflicting."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import pairwise

import scipy

from ctpsrl.domain.problem import Shape
from ctpsrl.inference.bounds import Dataset, weigh_evidence
from ctpsrl.inference.counts import Table
from ctpsrl.inference.sensitivity import MAX_GAMMA_IN_COMPARISONS

# With several datasets a verdict can fail and then hold again, so the search goes upwards in steps.
_STEPS = (1, 1.5, 2.5, 5, 20, 100, 10**3, 10**4, MAX_GAMMA_IN_COMPARISONS)
_DIGITS = 3


def greatest_gamma(lead: Callable[[float], float]) -> float:
    """Return the largest gamma at which `lead(gamma)` > 0, rounded down. `lead(1)` must be > 0."""
    at = cache(lambda logarithm: lead(min(math.exp(logarithm), MAX_GAMMA_IN_COMPARISONS)))
    for low, high in pairwise(map(math.log, _STEPS)):
        if at(high) <= 0:
            root = math.exp(scipy.optimize.brentq(at, low, high, xtol=10**-_DIGITS))
            unit = 10.0 ** (math.floor(math.log10(root)) + 1 - _DIGITS)
            gamma = math.floor(root / unit) * unit
            while gamma > math.exp(low) and lead(gamma) <= 0:
                gamma -= unit
            return float(f"{max(gamma, math.exp(low)):.{_DIGITS}g}")
    return MAX_GAMMA_IN_COMPARISONS


def least_gamma(
    shape: Shape, logged: Dataset, randomised: Dataset, confidence: float
) -> float | None:
    """Return a lower confidence limit for a confounded log's gamma, given a randomised one.

    Below this gamma, their bounds on some reward conflict. Return None if they conflict at any
    gamma.
    """
    rewards_alone = replace(shape, horizon=1)

    def conflict(gamma: float) -> float:
        tried = replace(logged, gamma=gamma if gamma < math.inf else None)
        bounds = weigh_evidence(rewards_alone, [tried, randomised], confidence).bounds
        return 1.0 if bounds[Table.REWARDS].conflict.any() else -1.0

    if conflict(1.0) < 0:
        return 1.0
    return None if conflict(math.inf) > 0 else greatest_gamma(conflict)
