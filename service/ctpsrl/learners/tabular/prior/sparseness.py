"""Sparseness: most outcomes never happen.

A weight of 1 for each of hundreds of outcomes outweighs the data for a long time. Perks's prior
shares a total of 1 among them instead.
"""

from ctpsrl.jit import subroutine
from ctpsrl.learners.tabular.posterior.statistics import Settings

# Once the logs have shown some outcomes, the rest are less likely than with nothing known.
_TOTAL_BESIDE_LOGS = 0.5


@subroutine
def base_weight(settings: Settings, strength: float, is_bounded: bool) -> float:
    """b, the prior weight of any of the K outcomes, where the logs count as `strength` lines.

    b = 1 / K                      if the logs say nothing
    b = 0.5 / (1 + strength) / K   if they lend lines or bounds
    b = 1                          switched off
    """
    if not settings.is_sparse:
        return 1.0
    total = _TOTAL_BESIDE_LOGS if strength > 0 or is_bounded else 1.0
    return total / (1 + strength) / settings.outcomes
