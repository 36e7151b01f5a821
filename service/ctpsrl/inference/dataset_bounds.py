"""Bound one dataset's outcome probabilities, under the model in `sensitivity`.

To allow for sampling error, the model's e, q and e q are replaced by lower confidence limits. The
mass that the limits of q leave over may belong to any outcome, like that of unknown outcomes. It
becomes the free mass of `UpperBounds`.
"""

import numpy as np

from ctpsrl.domain.problem import Shape
from ctpsrl.inference.arrays import entry_pairs, pair_sums, ratio, with_data
from ctpsrl.inference.confidence import lower_limits, share_limits
from ctpsrl.inference.counts import (
    Counts,
    Sparse,
    Table,
    has_propensities,
    known_outcomes,
    lines_per_pair,
)
from ctpsrl.inference.inverse_propensity import Weighting, over_actions
from ctpsrl.inference.sensitivity import MAX_GAMMA_IN_BOUNDS, cap_factors, lower_probabilities
from ctpsrl.inference.upper_bounds import UpperBounds
from ctpsrl.jit import Floats

# A smaller remainder is rounding error from summing the shares, which gamma would magnify.
_ROUNDING = 1e-12


def dataset_bounds(
    shape: Shape, counts: Counts, gamma: float, table: Table, level: float | None
) -> tuple[Sparse, UpperBounds | None]:
    """Return one table's lower bounds, and its upper bounds unless the lower ones imply them.

    `gamma` is from 1 to infinity. Each confidence limit is one-sided at `level`. A `level` of None
    ignores sampling error.
    """
    known, taken = known_outcomes(shape, counts, table), lines_per_pair(shape, counts, table)
    known.eliminate_zeros()
    visits = over_actions(shape, taken)
    if gamma > MAX_GAMMA_IN_BOUNDS:
        return _shares(known, visits, level), None

    if has_propensities(counts):
        weighting = Weighting(shape, counts, table)
        least_missing, most_missing = weighting.missing_limits(level)
        unbiased = weighting.unbiased(level)
        shares = weighting.shares(gamma, level) if gamma > 1 else unbiased
    else:
        least_missing = most_missing = np.zeros(shape.pairs)
        shares = unbiased = _shares(known, taken, level)
        if gamma == 1:
            return shares, None
    lower = lower_probabilities(_shares(known, visits, level), unbiased, gamma)
    if gamma == 1:
        return lower, None

    e = ratio(taken, visits) if level is None else share_limits(taken, visits, level)
    factor = cap_factors(e, np.maximum(1 - e - least_missing, 0.0), gamma)
    unplaced = 1 - pair_sums(shares)
    free = np.minimum(factor * unplaced * (unplaced > _ROUNDING) + most_missing, 1.0)
    cap = with_data(shares, shares.data * factor[entry_pairs(shares)]).minimum(1).maximum(lower)
    return lower, UpperBounds(cap, np.where(taken > 0, free, 1.0))


def _shares(known: Sparse, rows: Floats, level: float | None) -> Sparse:
    """Return each share k / n, or its one-sided Clopper-Pearson limit at `level`."""
    k, n = known.data, rows[entry_pairs(known)]
    shares = with_data(known, k / n if level is None else lower_limits(k, n, level))
    shares.eliminate_zeros()
    return shares
