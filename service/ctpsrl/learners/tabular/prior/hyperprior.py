"""The hyperprior on prior strength: logs that hold where tested are trusted elsewhere too.

It is a finite mixture. Component (j, e) gives all of a table's pairs the level j, except for a
share e of outliers, which may have any of the J levels:

    P(level l | j, e) = (1 - e) 1{l = j} + e / J

The components are equally likely at first. If L_il is the marginal likelihood of pair i's
unconfounded outcomes at level l, Bayes' rule gives

    P(component | data)             ~  prod_i sum_l P(l | component) L_il
    P(level l | component, pair i)  ~  P(l | component) L_il

`pooling` uses the same mixture with actions in place of pairs, so the code calls either a unit.
"""

import math
from collections.abc import Sequence

import numpy as np

from ctpsrl.jit import Integers, Records, subroutine
from ctpsrl.learners.tabular.posterior.statistics import Entry, Hyperprior, Pair, Settings
from ctpsrl.learners.tabular.prior.dirichlet import log_marginal_likelihood, pair_prior

# Log probabilities are summed in fixed point, so that removing a unit's term is exact and the sum
# does not depend on the order in which outcomes arrived.
FIXED_POINT = 2.0**20
# This floor stops a single pair from ruling out a component for good.
_MIN_LOG_LIKELIHOOD = -100.0


def initial(levels: Sequence[float], outlier_shares: Sequence[float], pairs: int) -> Hyperprior:
    """Return the hyperprior before any outcome. With no levels, it is switched off."""
    count = len(levels)
    components = np.vstack([(1 - e) * np.eye(count) + e / max(count, 1) for e in outlier_shares])
    log_posterior = np.zeros(len(components), np.int64)
    return Hyperprior(np.array(levels, float), components, np.ones((pairs, count)), log_posterior)


@subroutine
def applies(hyperprior: Hyperprior, pair: Pair) -> bool:
    """Return whether the level matters, which needs confounded rows at the pair's observation."""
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
    """Recompute the pair's likelihood at each level, and its term in the components' posterior."""
    begin_refit(hyperprior, index)
    fits = hyperprior.likelihoods[index]
    for level in range(len(fits)):
        prior = pair_prior(settings, pair, hyperprior.levels[level], scale, True)
        fits[level] = log_marginal_likelihood(prior, pair, entries, settings.outcomes, scale)
    end_refit(hyperprior, index)


@subroutine
def begin_refit(hyperprior: Hyperprior, index: int) -> None:
    """Remove the unit's term. The caller then writes log likelihoods and calls `end_refit`."""
    _add_term(hyperprior, index, -1)


@subroutine
def end_refit(hyperprior: Hyperprior, index: int) -> None:
    """Convert the unit's log likelihoods to relative likelihoods, and add its term again."""
    fits, best = hyperprior.likelihoods[index], -math.inf
    for fit in fits:
        best = max(best, fit)
    for level in range(len(fits)):
        fits[level] = math.exp(max(fits[level] - best, _MIN_LOG_LIKELIHOOD))
    _add_term(hyperprior, index, 1)


@subroutine
def _add_term(hyperprior: Hyperprior, index: int, sign: int) -> None:
    """Add sign log sum_l P(l | component) L_il to each component's log posterior."""
    _, components, likelihoods, log_posterior = hyperprior
    for component in range(len(components)):
        likelihood = 0.0
        for level in range(components.shape[1]):
            likelihood += components[component, level] * likelihoods[index, level]
        log_posterior[component] += sign * round(math.log(likelihood) * FIXED_POINT)


@subroutine
def draw_component(generator: np.random.Generator, log_posterior: Integers) -> int:
    """Draw a component from the posterior, in one pass by weighted reservoir sampling."""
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
    """Draw the index of one unit's level, given the component."""
    levels, components, likelihoods, _ = hyperprior
    chosen, total = 0, 0.0
    for level in range(len(levels)):
        if components[component, level] > 0:
            odds = components[component, level] * likelihoods[index, level]
            total += odds
            if odds == total or generator.random() * total < odds:
                chosen = level
    return chosen
