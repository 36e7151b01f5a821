"""Borrowing: a pair with few logged rows is shrunk towards its observation's other actions.

The prior is a hierarchical Dirichlet whose concentration is chosen by empirical Bayes. It is large
if the logs show the actions to be similar, and small if they differ.
"""

import numpy as np
from scipy.special import gammaln

from ctpsrl.jit import Records, subroutine
from ctpsrl.learners.tabular.posterior.statistics import Entry, Pair
from ctpsrl.learners.tabular.tuning import TUNING


@subroutine
def borrowed_rows(count: float, total: float, concentration: float) -> float:
    """Scale `count` of the other actions' `total` rows, so that all add up to at most k.

    The result is count k / (k + total), where the concentration k is 0 if borrowing is off.
    """
    return count * concentration / (concentration + total) if count > 0 else 0.0


def estimate_concentration(pairs: Records[Pair], entries: Records[Entry], outcomes: int) -> float:
    """Return the k under which the other actions best predict each pair's confounded counts c.

        log L(k) = sum over pairs of log DirichletMultinomial(c / phi | a)
        a_y = borrowed_rows(m_y, sum(m), k) / phi + unforeseen / K

    m is the other actions' counts and phi is the logs' dispersion. The last term keeps outcomes
    possible that no other action has. Ties go to the smallest k. Call this before any live update,
    while `entries` has no gaps.
    """
    pair = np.repeat(np.arange(len(pairs)), pairs["stop"] - pairs["start"])
    log_dispersion = pairs["dispersion_log_sum"] / np.maximum(pairs["dispersion_weight"], 1)
    scale = np.exp(-log_dispersion, dtype=np.float64)
    counts, rows = entries["confounded"] * scale[pair], pairs["confounded"] * scale

    def log_likelihood(concentration: float) -> float:
        rate = scale * concentration / (concentration + pairs["other_actions"])
        weight = rate[pair] * entries["other_actions"] + TUNING.unforeseen_weight / outcomes
        whole = rate * pairs["other_actions"] + TUNING.unforeseen_weight
        by_outcome = gammaln(weight + counts) - gammaln(weight)
        return float(by_outcome.sum() + (gammaln(whole) - gammaln(whole + rows)).sum())

    return max(TUNING.concentrations, key=log_likelihood)
