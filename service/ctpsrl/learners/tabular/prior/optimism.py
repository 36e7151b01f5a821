"""Optimism: at horizon 1, a sharpened draw favours the actions that were tried less than the rest.

Sharpening alone would seldom try again an action whose first outcomes were bad luck. So, as in
upper confidence bounds, a drawn mean position x of weight w, with k = w x successes, is raised by

    (1 - n / N) N / (N + 30) [(1 - x) c / (w + c) + z sqrt(x (1 - x) / w) k^2 / (k^2 + 16)]

n is the pair's outcomes and N its observation's. The second term is z = 1.4 standard deviations.
That is too little where successes are few, and there the first adds c = 3.5 / (k + 1/2) of them.
"""

import math

from ctpsrl.jit import subroutine
from ctpsrl.learners.tabular.posterior.model import Adjustment
from ctpsrl.learners.tabular.prior.dispersion import Sample, dispersion_of

SHARPER = 2
"""How many times sharper a draw can be for it."""
_DEVIATIONS = 1.4
_SUCCESSES = 3.5
# Where the one term gives way to the other.
_FEW_SUCCESSES = 4.0
# An observation that is seldom met has little time to repay exploring.
_FEW_VISITS = 30.0


@subroutine
def weight_of(weight: float, own: Sample, lent: Sample, outcomes: int) -> float:
    """w, for a Dirichlet of this `weight`. Among more than two values, the mean is as certain as if
    that were divided by the dispersion of the pair's lines, with half a line at each end."""
    if outcomes <= 2:
        return weight
    lines, total, squares = (
        own.lines + lent.lines,
        own.total + lent.total,
        own.squares + lent.squares,
    )
    return weight / dispersion_of(Sample(lines + 1, total + 0.5, squares + 0.5))


@subroutine
def moved(position: float, sign: int, pair: Adjustment, visits: float) -> float:
    """Towards the end of the range that the goal's `sign` favours."""
    if pair.weight == 0:
        return position
    x = min(max(position if sign > 0 else 1 - position, 0.0), 1.0)
    weight, successes = pair.weight, pair.weight * x
    added = _SUCCESSES / (successes + 0.5)
    deviations = _DEVIATIONS * successes**2 / (successes**2 + _FEW_SUCCESSES**2)
    bonus = (1 - x) * added / (weight + added) + deviations * math.sqrt(x * (1 - x) / weight)
    return position + sign * (visits - pair.lines) / (visits + _FEW_VISITS) * bonus
