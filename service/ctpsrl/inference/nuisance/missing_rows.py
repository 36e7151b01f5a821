"""Detect that a log has too few rows of an action for its propensities.

If no row is missing, the sum W of 1 / propensity over an action's rows has the expectation N, the
number of all rows. This is the test for a sample ratio mismatch, with unequal probabilities.
"""

import numpy as np

from ctpsrl.inference.arrays import ratio
from ctpsrl.inference.nuisance.totals import Totals
from ctpsrl.inference.sensitivity import is_clear_shortfall
from ctpsrl.jit import Floats

# The share is raised by this many standard errors, because the intervals treat it as known.
_ALLOWANCE = 2.0


def missing_shares(weights: Totals, rows: Totals, expected: Floats) -> Floats:
    """Return the share of the cases that each action's rows fail to stand for.

    The cells are one log's actions. `weights` sums 1 / propensity, `rows` sums 1, and `expected` is
    the share of the cases in which each action was possible.
    """
    size, counts = rows.total.sum(), rows.total
    gaps = weights.by_bucket - expected * rows.by_bucket.sum(axis=1, keepdims=True)
    alone = weights.squares - 2 * expected * weights.sums + expected**2 * rows.sums.sum()
    # An action that happens to be rare also has a low estimate of its variance.
    least = size * expected * np.maximum(ratio(weights.total, counts) - expected, 0)
    variance = np.maximum((gaps**2).sum(axis=0) + alone, least) / size**2
    found = weights.total / size
    is_short = is_clear_shortfall(expected - found - 1e-9, variance) & (counts > 0)
    # The missing rows are not among the N either. The complete actions show how many there were.
    whole = counts * ~is_short
    growth = max(float(ratio(whole @ found, whole @ expected, 1.0)), 1.0)
    shares = expected - found / growth + _ALLOWANCE * np.sqrt(variance) * growth
    return np.where(is_short, np.minimum(shares, 1), 0.0)
