"""A pair's Dirichlet prior, from sparseness, borrowing and strength, and its marginal likelihood.

    alpha_y = S (c_y + B m_y / sum(m)) / (sum(c) + B) + b

c is the pair's confounded counts and m the other actions'. B is the lines borrowed, S the prior
strength and b the base weight.
"""

import math
from typing import NamedTuple

from ctpsrl.jit import Records, subroutine
from ctpsrl.learners.tabular.posterior.statistics import Entry, Pair, Settings
from ctpsrl.learners.tabular.prior.borrowing import borrowed_lines
from ctpsrl.learners.tabular.prior.sparseness import base_weight
from ctpsrl.learners.tabular.prior.strength import prior_strength

# An outcome with a lower bound is known to happen, so its density must not pile up towards 0.
# The sampler relies on this.
_LEAST_BOUNDED_WEIGHT = 1.0


class Prior(NamedTuple):
    """alpha_y = confounded c_y + other_actions m_y + base"""

    confounded: float
    other_actions: float
    base: float
    uses_logs: bool


@subroutine
def pair_prior(
    settings: Settings, pair: Pair, level: float, scale: float, uses_logs: bool
) -> Prior:
    """At one level of strength, where a line counts `scale` times."""
    borrowed = borrowed_lines(pair.other_actions, pair.other_actions, settings.concentration)
    strength = prior_strength(level, pair.confounded + borrowed, scale) if uses_logs else 0.0
    own = strength / (pair.confounded + borrowed) if strength > 0 else 0.0
    other = own * borrowed / pair.other_actions if pair.other_actions > 0 else 0.0
    base = base_weight(settings, strength, uses_logs and pair.is_bounded)
    return Prior(own, other, base, uses_logs)


@subroutine
def prior_weight(prior: Prior, entry: Entry) -> float:
    """alpha_y of a listed outcome."""
    weight = prior.confounded * entry.confounded + prior.other_actions * entry.other_actions
    weight += prior.base
    return max(weight, _LEAST_BOUNDED_WEIGHT) if prior.uses_logs and entry.lower > 0 else weight


@subroutine
def log_marginal_likelihood(
    prior: Prior, pair: Pair, entries: Records[Entry], outcomes: int, scale: float
) -> float:
    """The Dirichlet-multinomial, of n = scale (live + unconfounded). It ignores the truncation.

    log Gamma(A) - log Gamma(A + N) + sum_y [log Gamma(alpha_y + n_y) - log Gamma(alpha_y)]

    A is sum(alpha) and N is sum(n).
    """
    whole = prior.other_actions * pair.other_actions + prior.base * (outcomes - len(entries))
    by_outcome = 0.0
    for entry in entries:
        weight = prior_weight(prior, entry)
        whole += weight - prior.other_actions * entry.other_actions
        count = (entry.live + entry.unconfounded) * scale
        if count > 0:
            by_outcome += math.lgamma(weight + count) - math.lgamma(weight)
    lines = (pair.live + pair.unconfounded) * scale
    return by_outcome + math.lgamma(whole) - math.lgamma(whole + lines)
