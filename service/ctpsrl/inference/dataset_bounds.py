"""One dataset's bounds on one table, from no hidden bias to any amount.

Let e be the action's share of the cases, and q the outcomes' shares where it was taken. Under Tan's
marginal sensitivity model, the other cases would have had shares r with q / G <= r <= G q. So
p = e q + (1 - e) r lies between

    lower = q / G + (1 - 1 / G) e q        cap = (e + (1 - e) G) q

With margins, e, q and e q are lower limits. What those of q leave of 1 may belong to any outcome,
as unknown outcomes may, and becomes the free mass of `UpperBounds`.
"""

import numpy as np

from ctpsrl.domain.problem import Shape
from ctpsrl.inference.confidence import lower_limits, share_limits
from ctpsrl.inference.counts import (
    Counts,
    Sparse,
    Table,
    has_propensities,
    known_outcomes,
    lines_per_pair,
)
from ctpsrl.inference.inverse_propensity import Weighting, over_actions, ratio
from ctpsrl.inference.upper_bounds import UpperBounds, row_sums, rows_of, with_data
from ctpsrl.jit import Floats

# A greater gamma counts as no limit, which keeps squared weights finite.
_GREATEST_GAMMA = 1e30
# So little of 1 is what summing shares leaves over, and gamma would multiply it.
_ROUNDING = 1e-12


def dataset_bounds(
    shape: Shape, counts: Counts, gamma: float, table: Table, level: float | None
) -> tuple[Sparse, UpperBounds | None]:
    """(pairs, outcomes) lower bounds, and upper ones unless the lower ones imply them.

    `gamma` is from 1 to infinity. Each limit is one-sided at `level`, or for None has no margin.
    """
    known, taken = known_outcomes(shape, counts, table), lines_per_pair(shape, counts, table)
    known.eliminate_zeros()
    cases = over_actions(shape, taken)
    if gamma > _GREATEST_GAMMA:
        return _shares(known, cases, level), None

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
    natural = _shares(known, cases, level)
    lower = natural + (unbiased - natural).maximum(0) / gamma
    if gamma == 1:
        return lower, None

    e = ratio(taken, cases) if level is None else share_limits(taken, cases, level)
    factor = e + gamma * np.maximum(1 - e - least_missing, 0.0)
    unplaced = 1 - row_sums(shares)
    free = np.minimum(factor * unplaced * (unplaced > _ROUNDING) + most_missing, 1.0)
    cap = _scaled(shares, factor).minimum(1).maximum(lower)
    return lower, UpperBounds(cap, np.where(taken > 0, free, 1.0))


def _shares(known: Sparse, lines: Floats, level: float | None) -> Sparse:
    """`k / n`, or its one-sided Clopper-Pearson limit at `level`."""
    k, n = known.data, lines[rows_of(known)]
    shares = with_data(known, k / n if level is None else lower_limits(k, n, level))
    shares.eliminate_zeros()
    return shares


def _scaled(matrix: Sparse, factors: Floats) -> Sparse:
    return with_data(matrix, matrix.data * factors[rows_of(matrix)])
