"""Borrowing: a pair with few lines is shrunk towards its observation's other actions.

It is a hierarchical Dirichlet whose concentration is chosen by empirical Bayes: large where the
logs show the actions to be alike, and small where they differ.
"""

import numpy as np
from scipy.special import gammaln

from ctpsrl.jit import Records, subroutine
from ctpsrl.learners.tabular.posterior.statistics import Entry, Pair

# In lines, from nearly none to nearly pooled. Each costs a pass over the logs, so they are few.
_CONCENTRATIONS = (0.25, 1.0, 4.0, 16.0, 64.0, 256.0, 1024.0)
# The total weight of any outcome at all, so that one that no other action has is not impossible.
_UNFORESEEN = 0.01


@subroutine
def borrowed_lines(count: float, total: float, concentration: float) -> float:
    """What `count` of the other actions' `total` lines are to this one: count k / (k + total).

    So they lend at most k, the concentration. It is 0 when switched off.
    """
    return count * concentration / (concentration + total) if count > 0 else 0.0


def estimate_concentration(pairs: Records[Pair], entries: Records[Entry], outcomes: int) -> float:
    """The k under which the other actions best predict each pair's confounded counts c.

        log L(k) = sum over pairs of log DirichletMultinomial(c / phi | a)
        a_y = borrowed_lines(m_y, sum(m), k) / phi + unforeseen / K

    m is the other actions' counts, and phi the logs' dispersion. With nothing to compare, it is
    the least. `entries` must be as the logs left them, with no gaps.
    """
    pair = np.repeat(np.arange(len(pairs)), pairs["stop"] - pairs["start"])
    log_dispersion = pairs["dispersion_log_sum"] / np.maximum(pairs["dispersion_weight"], 1)
    scale = np.exp(-log_dispersion, dtype=np.float64)
    counts, lines = entries["confounded"] * scale[pair], pairs["confounded"] * scale

    def log_likelihood(concentration: float) -> float:
        rate = scale * concentration / (concentration + pairs["other_actions"])
        weight = rate[pair] * entries["other_actions"] + _UNFORESEEN / outcomes
        whole = rate * pairs["other_actions"] + _UNFORESEEN
        by_outcome = gammaln(weight + counts) - gammaln(weight)
        return float(by_outcome.sum() + (gammaln(whole) - gammaln(whole + lines)).sum())

    return max(_CONCENTRATIONS, key=log_likelihood)
