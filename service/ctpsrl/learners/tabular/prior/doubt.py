"""Doubt: a share of the draws ignores the logs, so that what wrong logs rule out is still tried.

It is a robust mixture prior:

    draw ~ (1 - share) posterior(logs, live) + share posterior(live)

The share is fixed, or else it adapts. Then it fades as live outcomes confirm the logs, and grows at
an observation where they begin to refute them, as the odds of the two parts would by Bayes' rule:

    share(o) = doubt max(1 / (1 + confirmation), 1/5) max(1, the guard's ratios at o),  at most 1/2
"""

import math

import numpy as np

from ctpsrl.jit import Flags, Floats, Handle, Records, compiled, subroutine
from ctpsrl.learners.tabular.posterior.statistics import Entry, Pair, Posterior

# U^8 has a median of 1/256 and a mean of 1/9: mostly one observation, now and then a whole route.
_EXTENT_POWER = 8
# The world may yet change, so doubt never fades to nothing.
_LEAST_FADED = 0.2
_MOST_SHARE = 0.5
# Half a line below a whole number, since a range's rewards are counted in fractions.
_CONFIRMING_LINES = 9.5
# Confirmation is summed in integers of so many to the unit, which do not depend on their order.
_FIXED_POINT = 1024


@subroutine
def confirmation(pair: Pair, entries: Records[Entry]) -> int:
    """The mass that its bounds fix, sum(lower), if ten live outcomes or more agree with them."""
    mass = 0.0
    for entry in entries:
        mass += entry.lower
    return round(mass * _FIXED_POINT) if pair.live > _CONFIRMING_LINES and pair.log_ratio < 0 else 0


def faded(share: float, confirmed: int) -> float:
    """`confirmed` is the sum of all pairs' `confirmation`."""
    return share * max(1 / (1 + confirmed / _FIXED_POINT), _LEAST_FADED)


@subroutine
def raised(share: float, pairs: Records[Pair]) -> float:
    """At the observation of these (actions,) pairs."""
    log_ratio = 0.0
    for pair in pairs:
        log_ratio = max(log_ratio, pair.log_ratio)
    return max(min(share * math.exp(log_ratio), _MOST_SHARE), share) if share > 0 else 0.0


@subroutine
def draw_is_doubted(generator: np.random.Generator, share: float) -> bool:
    """Bernoulli(share). A share of 0 switches doubt off."""
    return generator.random() < share


@subroutine
def uses_logs(pair: Pair, is_doubted: bool) -> bool:
    """Without them a pair has no bounds, no logged counts and no prior strength."""
    return not (is_doubted or pair.is_released)


@compiled
def chances(
    share: float, adapts: bool, rewards: Handle[Posterior], transitions: Handle[Posterior]
) -> Floats:
    """(observations,) that an episode doubts for the sake of each: its share, weighted by its live
    visits + 1 / observations."""
    actions = rewards.value.settings.actions
    observations = len(rewards.value.pairs) // actions
    visits, shares = np.zeros(observations), np.full(observations, share)
    for o in range(observations):
        own = slice(o * actions, (o + 1) * actions)
        for pair in rewards.value.pairs[own]:
            visits[o] += pair.live
        # Rounded, since a range's rewards are counted in fractions, whose order moves their sum.
        visits[o] = round(visits[o]) + 1 / observations
        if adapts:
            shares[o] = max(
                raised(share, rewards.value.pairs[own]), raised(share, transitions.value.pairs[own])
            )
    whole = 0.0
    for o in range(observations):
        whole += visits[o]
    for o in range(observations):
        shares[o] *= visits[o] / whole
    return shares


def draw_doubted_observations(
    generator: np.random.Generator, by_observation: Floats, is_local: bool
) -> Flags:
    """(observations,) where an episode ignores the logs, from the `chances`.

    Local doubt takes one observation by those, and each other with probability U^8, for one
    U ~ Uniform(0, 1). The episode then tests the logs in one place, and profits from the rest.
    """
    observations, share = len(by_observation), by_observation.sum()
    if not draw_is_doubted(generator, share):
        return np.zeros(observations, bool)
    if not is_local:
        return np.ones(observations, bool)
    doubted = generator.random(observations) < generator.random() ** _EXTENT_POWER
    doubted[generator.choice(observations, p=by_observation / share)] = True
    return doubted
