"""Doubt: a share of the draws ignores the logs, so that actions they wrongly exclude are tried.

This is a robust mixture prior:

    draw ~ (1 - share) posterior(logs, live) + share posterior(live)

The share is either fixed or adaptive. An adaptive share falls as live outcomes confirm the logs,
though never to 0. It rises at an observation where they begin to refute the logs, as the odds of
the two components would by Bayes' rule:

    share(o) = doubt max(1 / (1 + confirmation), 1/5) max(1, the guard's ratios at o),  at most 1/2

The limit is higher while a pair has failed the guard's fast test but not yet its valid one. The
draws that still use the logs then gather the outcomes that settle the question.
"""

import math

import numpy as np

from ctpsrl.jit import Flags, Floats, Handle, Records, compiled, subroutine
from ctpsrl.learners.tabular.guard import LOG_THRESHOLD
from ctpsrl.learners.tabular.posterior.statistics import Entry, Pair, Posterior
from ctpsrl.learners.tabular.tuning import TUNING

# Confirmation is summed in fixed point, so that the sum does not depend on the order.
_FIXED_POINT = 1024


@subroutine
def confirmation(pair: Pair, entries: Records[Entry]) -> int:
    """Return the mass that the pair's bounds fix, if enough live outcomes agree with them, or 0."""
    mass = 0.0
    for entry in entries:
        mass += entry.lower
    return (
        round(mass * _FIXED_POINT)
        if pair.live > TUNING.confirming_rows and pair.log_ratio < 0
        else 0
    )


def faded_share(share: float, confirmed: int) -> float:
    """Reduce the share by `confirmed`, the sum of all pairs' `confirmation`."""
    return share * max(1 / (1 + confirmed / _FIXED_POINT), TUNING.min_doubt_factor)


@subroutine
def raised_share(share: float, pairs: Records[Pair]) -> float:
    """Multiply the share by the guard's greatest ratio among one observation's pairs."""
    log_ratio, most = 0.0, TUNING.max_doubt_share
    for pair in pairs:
        log_ratio = max(log_ratio, pair.log_ratio)
        if pair.log_ratio > LOG_THRESHOLD and not pair.is_refuted:
            most = TUNING.max_doubt_share_if_suspect
    return max(min(share * math.exp(log_ratio), most), share) if share > 0 else 0.0


@subroutine
def draw_is_doubted(generator: np.random.Generator, share: float) -> bool:
    return generator.random() < share


@subroutine
def uses_logs(pair: Pair, is_doubted: bool) -> bool:
    """Return whether a draw uses the pair's bounds and logged counts."""
    return not (is_doubted or pair.is_released)


@compiled
def probabilities(
    share: float, adapts: bool, rewards: Handle[Posterior], transitions: Handle[Posterior]
) -> Floats:
    """Return, for each observation, the probability that an episode doubts because of it.

    That is the observation's share of doubt, weighted by its live visits + 1 / observations.
    """
    actions = rewards.value.settings.actions
    observations = len(rewards.value.pairs) // actions
    visits, shares = np.zeros(observations), np.full(observations, share)
    for o in range(observations):
        own = slice(o * actions, (o + 1) * actions)
        for pair in rewards.value.pairs[own]:
            visits[o] += pair.live
        # A range's rewards are counted in fractions, so rounding removes the effect of their order.
        visits[o] = round(visits[o]) + 1 / observations
        if adapts:
            shares[o] = max(
                raised_share(share, rewards.value.pairs[own]),
                raised_share(share, transitions.value.pairs[own]),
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
    """Draw the observations at which an episode ignores the logs, given their `probabilities`.

    Local doubt picks one observation, and adds each other with probability U^8, for one uniform U.
    That is usually just the one, and occasionally a whole route. The episode then tests the logs in
    one place and benefits from them elsewhere.
    """
    observations, share = len(by_observation), by_observation.sum()
    if not draw_is_doubted(generator, share):
        return np.zeros(observations, bool)
    if not is_local:
        return np.ones(observations, bool)
    doubted = generator.random(observations) < generator.random() ** TUNING.doubt_extent_power
    doubted[generator.choice(observations, p=by_observation / share)] = True
    return doubted
