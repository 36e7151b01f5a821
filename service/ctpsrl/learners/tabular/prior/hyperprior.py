"""The hyperprior on prior strength: logs that hold where tested are trusted where they were not.

It is a finite mixture. A component (j, e) gives a table's pairs the common level j, but for a
share e of outliers, which have any of the J levels:

    P(level l | j, e) = (1 - e) 1{l = j} + e / J

The components are equally likely at first. With L_il the marginal likelihood of pair i's
unconfounded outcomes at level l, Bayes' rule gives

    P(component | data)             ~  prod_i sum_l P(l | component) L_il
    P(level l | component, pair i)  ~  P(l | component) L_il

`pooling` uses the same mixture, over the actions in place of the pairs.
"""

import math
from collections.abc import Sequence

import numpy as np

from ctpsrl.jit import Integers, Records, subroutine
from ctpsrl.learners.tabular.posterior.statistics import Entry, Hyperprior, Pair, Settings
from ctpsrl.learners.tabular.prior.dirichlet import log_marginal_likelihood, pair_prior

# Log probabilities are summed as integers of this many to the unit, so that taking a pair's term
# out again is exact, and the sum does not depend on the order in which outcomes arrived.
FIXED_POINT = 2.0**20
# So that no one pair can rule out a component for the whole table for ever.
_LEAST_LOG_LIKELIHOOD = -100.0


def before_outcomes(
    levels: Sequence[float], outlier_shares: Sequence[float], pairs: int
) -> Hyperprior:
    """With no levels it has no components, and is switched off."""
    count = len(levels)
    components = np.vstack([(1 - e) * np.eye(count) + e / max(count, 1) for e in outlier_shares])
    log_posterior = np.zeros(len(components), np.int64)
    return Hyperprior(np.array(levels, float), components, np.ones((pairs, count)), log_posterior)


@subroutine
def applies(hyperprior: Hyperprior, pair: Pair) -> bool:
    """A pair whose observation has no confounded lines has the same prior at every level."""
    return len(hyperprior.levels) > 0 and pair.confounded + pair.other_actions > 0


@subroutine
def refit(
    hyperprior: Hyperprior,
    index: int,
    settings: Settings,
    pair: Pair,
    entries: Records[Entry],
    scale: float,
) -> None:
    """Replaces the pair's (levels,) likelihoods, and its term in each component's posterior."""
    begin_refit(hyperprior, index)
    fits = hyperprior.likelihoods[index]
    for level in range(len(fits)):
        prior = pair_prior(settings, pair, hyperprior.levels[level], scale, True)
        fits[level] = log_marginal_likelihood(prior, pair, entries, settings.outcomes, scale)
    end_refit(hyperprior, index)


@subroutine
def begin_refit(hyperprior: Hyperprior, index: int) -> None:
    """Takes the unit's term out, so that its row of `likelihoods` can be given new logs."""
    _add_term(hyperprior, index, -1)


@subroutine
def end_refit(hyperprior: Hyperprior, index: int) -> None:
    """Turns the unit's log likelihoods into relative ones, and puts its term back."""
    fits, best = hyperprior.likelihoods[index], -math.inf
    for fit in fits:
        best = max(best, fit)
    for level in range(len(fits)):
        fits[level] = math.exp(max(fits[level] - best, _LEAST_LOG_LIKELIHOOD))
    _add_term(hyperprior, index, 1)


@subroutine
def _add_term(hyperprior: Hyperprior, index: int, sign: int) -> None:
    """log_posterior[component] += sign log sum_l P(l | component) L_il"""
    _, components, likelihoods, log_posterior = hyperprior
    for component in range(len(components)):
        likelihood = 0.0
        for level in range(components.shape[1]):
            likelihood += components[component, level] * likelihoods[index, level]
        log_posterior[component] += sign * round(math.log(likelihood) * FIXED_POINT)


@subroutine
def draw_component(generator: np.random.Generator, log_posterior: Integers) -> int:
    """In one pass: each replaces the choice so far with its share of the odds so far."""
    best = log_posterior[0] if len(log_posterior) else 0
    for each in log_posterior:
        best = max(best, each)
    chosen, total = 0, 0.0
    for component in range(len(log_posterior)):
        odds = math.exp((log_posterior[component] - best) / FIXED_POINT)
        total += odds
        if generator.random() * total < odds:
            chosen = component
    return chosen


@subroutine
def draw_level(
    generator: np.random.Generator, hyperprior: Hyperprior, component: int, index: int
) -> int:
    """The index of one unit's level, by the same pass as `draw_component`."""
    levels, components, likelihoods, _ = hyperprior
    chosen, total = 0, 0.0
    for level in range(len(levels)):
        if components[component, level] > 0:
            odds = components[component, level] * likelihoods[index, level]
            total += odds
            if odds == total or generator.random() * total < odds:
                chosen = level
    return chosen
