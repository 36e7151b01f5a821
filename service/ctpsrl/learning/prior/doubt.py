"""Doubt: a share of the draws ignores the logs, so that what wrong logs rule out is still tried.

It is a robust mixture prior whose weight stays fixed:

    draw ~ (1 - share) posterior(logs, live) + share posterior(live)
"""

import numpy as np

from ctpsrl.compiling import Flags, Records, subroutine
from ctpsrl.learning.posterior.statistics import Pair

# U^8 has a median of 1/256 and a mean of 1/9: mostly one observation, now and then a whole route.
_EXTENT_POWER = 8


@subroutine
def draw_is_doubted(generator: np.random.Generator, share: float) -> bool:
    """Bernoulli(share). A share of 0 switches doubt off."""
    return generator.random() < share


@subroutine
def uses_logs(pair: Pair, is_doubted: bool) -> bool:
    """Without them a pair has no bounds, no logged counts and no prior strength."""
    return not (is_doubted or pair.is_released)


def draw_doubted_observations(
    generator: np.random.Generator, share: float, is_local: bool, pairs: Records[Pair], actions: int
) -> Flags:
    """(observations,) where an episode ignores the logs. `pairs` are those of the rewards.

    Local doubt takes one observation in proportion to its live visits + 1 / observations, and each
    other with probability U^8, for one U ~ Uniform(0, 1). The episode then tests the logs in one
    place, and still profits from them elsewhere.
    """
    observations = len(pairs) // actions
    if not draw_is_doubted(generator, share):
        return np.zeros(observations, bool)
    if not is_local:
        return np.ones(observations, bool)
    doubted = generator.random(observations) < generator.random() ** _EXTENT_POWER
    # Rounded, since a range's rewards are counted in fractions whose sum depends on their order.
    visits = pairs["live"].reshape(-1, actions).sum(axis=1).round() + 1 / observations
    doubted[generator.choice(observations, p=visits / visits.sum())] = True
    return doubted
