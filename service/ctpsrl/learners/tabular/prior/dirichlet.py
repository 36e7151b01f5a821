"""A pair's Dirichlet prior over its K outcomes, and its marginal likelihood.

    alpha_y = S (c_y + B m_y / sum(m)) / (sum(c) + B) + b,    S = min(level, (sum(c) + B) / phi)

c is the pair's confounded counts, m is the other actions', and B is the number of borrowed rows.

The strength S makes this a power prior. Logs count as at most `level` rows, which `hyperprior`
learns, so live outcomes eventually outweigh any amount of biased data. The level is not divided by
the dispersion phi, because less noisy logs are no less biased.

The base weight b makes the prior sparse. A weight of 1 for each of hundreds of outcomes would
outweigh the data for a long time, so as in Perks's prior the outcomes share a total of at most 1.
"""

import math
from typing import NamedTuple

from ctpsrl.jit import Records, subroutine
from ctpsrl.learners.tabular.posterior.statistics import Entry, Pair, Settings
from ctpsrl.learners.tabular.prior.borrowing import borrowed_rows
from ctpsrl.learners.tabular.tuning import TUNING

# An outcome with a lower bound is known to happen, so its density must not peak at 0. The sampler
# relies on this.
_MIN_BOUNDED_WEIGHT = 1.0


class Prior(NamedTuple):
    """The coefficients of alpha_y = confounded c_y + other_actions m_y + base."""

    confounded: float
    other_actions: float
    base: float
    uses_logs: bool


@subroutine
def base_weight(settings: Settings, strength: float, is_bounded: bool) -> float:
    """Return b. It is smaller where the logs give rows or bounds, and 1 if sparseness is off."""
    if not settings.is_sparse:
        return 1.0
    total = TUNING.unseen_weight_with_logs if strength > 0 or is_bounded else 1.0
    return total / (1 + strength) / settings.outcomes


@subroutine
def pair_prior(
    settings: Settings, pair: Pair, level: float, scale: float, uses_logs: bool
) -> Prior:
    """Return the pair's prior at one level of strength. `scale` is 1 / phi."""
    borrowed = borrowed_rows(pair.other_actions, pair.other_actions, settings.concentration)
    strength = min(level, (pair.confounded + borrowed) * scale) if uses_logs else 0.0
    own = strength / (pair.confounded + borrowed) if strength > 0 else 0.0
    other = own * borrowed / pair.other_actions if pair.other_actions > 0 else 0.0
    base = base_weight(settings, strength, uses_logs and pair.is_bounded)
    return Prior(own, other, base, uses_logs)


@subroutine
def prior_weight(prior: Prior, entry: Entry) -> float:
    """Return alpha_y for a listed outcome."""
    weight = prior.confounded * entry.confounded + prior.other_actions * entry.other_actions
    weight += prior.base
    return max(weight, _MIN_BOUNDED_WEIGHT) if prior.uses_logs and entry.lower > 0 else weight


@subroutine
def log_marginal_likelihood(
    prior: Prior, pair: Pair, entries: Records[Entry], outcomes: int, scale: float
) -> float:
    """Return the Dirichlet-multinomial log likelihood, ignoring the truncation.

        log Gamma(A) - log Gamma(A + N) + sum_y [log Gamma(alpha_y + n_y) - log Gamma(alpha_y)]

    Here n = scale (live + unconfounded), A = sum(alpha) and N = sum(n).
    """
    whole = prior.other_actions * pair.other_actions + prior.base * (outcomes - len(entries))
    by_outcome = 0.0
    for entry in entries:
        weight = prior_weight(prior, entry)
        whole += weight - prior.other_actions * entry.other_actions
        count = (entry.live + entry.unconfounded) * scale
        if count > 0:
            by_outcome += math.lgamma(weight + count) - math.lgamma(weight)
    rows = (pair.live + pair.unconfounded) * scale
    return by_outcome + math.lgamma(whole) - math.lgamma(whole + rows)
