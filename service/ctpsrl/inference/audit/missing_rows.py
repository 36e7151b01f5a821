"""Detect rows that a log has lost, from arms whose sizes contradict their propensities.

With true propensities p, the sum W of 1 / p over one action's rows estimates the number of
decisions that were made. If some W exceeds the number of rows, the log lacks rows, and an action
with a smaller sum has lost at least the share 1 - W / max(W) of its own. This is known as a sample
ratio mismatch.
"""

import numpy as np
from scipy.special import ndtri

from ctpsrl.domain.problem import Shape
from ctpsrl.inference.arrays import ratio
from ctpsrl.inference.counts import (
    UNKNOWN,
    Counts,
    Table,
    cells,
    has_propensities,
    lines_per_pair,
    pair_of,
    total,
)
from ctpsrl.jit import Floats

_FALSE_ALARM_RATE = 0.002
# The share that is lost is itself an estimate, so this many standard errors are added to it.
_MARGIN = 2.0
_MAX_SHARE = 0.999
_SUMS = Table.REWARDS, Table.REWARDS_BY_ODDS, Table.REWARDS_BY_SQUARED_ODDS


def propensities_vary(shape: Shape, counts: Counts) -> bool:
    """Return whether every row has a propensity, and they differ within some pair."""
    rows, odds, squares = (lines_per_pair(shape, counts, table) for table in _SUMS)
    varies = squares * rows - odds**2 > 1e-9 * squares * rows
    return has_propensities(counts) and bool(varies.any())


def lost_shares(shape: Shape, counts: Counts, design_effect: float = 1.0) -> Floats:
    """Return the share of each pair's decisions that the log lacks, or 0 if that is not clear."""
    if not has_propensities(counts):
        return np.zeros(shape.pairs)
    sums = np.array([lines_per_pair(shape, counts, table) for table in _SUMS]) / design_effect
    sums = sums.reshape(len(_SUMS), -1, shape.actions)
    # An action that does not exist at some labels is not lost there.
    is_taken = sums[0] > 0
    in_common = (is_taken | ~is_taken.any(axis=0)).all(axis=1)
    pooled = sums[:, in_common].sum(axis=1, keepdims=True)
    return np.asarray(np.maximum(_lost(*sums), _lost(*pooled)) * is_taken).ravel()


def _lost(taken: Floats, odds: Floats, squares: Floats) -> Floats:
    """Test each row of arrays (labels, actions) of the sums of 1, (1 - p) / p and its square."""
    rows, weight, variance = taken.sum(axis=1, keepdims=True), taken + odds, odds + squares
    z = -ndtri(_FALSE_ALARM_RATE / 2 / max(int(np.count_nonzero(taken)), 1))
    excess = ratio(weight - rows, np.sqrt(variance + 1))
    fullest = np.arange(len(rows))[:, None], excess.argmax(axis=1)[:, None]
    most, kept = weight[fullest], ratio(weight, weight[fullest], 1.0)
    error = ratio(np.sqrt(variance + kept**2 * variance[fullest] + 2 * kept * rows), most)
    # The second condition spares propensities that were all rounded down alike.
    is_lost = (excess[fullest] > z) & (1 - kept > _MARGIN * error)
    return np.where(is_lost, np.minimum(1 - kept + _MARGIN * error, _MAX_SHARE), 0.0)


def with_unknown(shape: Shape, counts: Counts, shares: Floats) -> Counts:
    """Add rows with unknown rewards, until they make up these shares of each pair's rows."""
    extra, pairs = ratio(shares, 1 - shares), np.divmod(np.arange(shape.pairs), shape.actions)
    added = [cells(t, *pairs, UNKNOWN, extra * lines_per_pair(shape, counts, t)) for t in _SUMS]
    histogram = counts[counts["table"] == Table.PROPENSITIES]
    histogram["weight"] *= extra[pair_of(shape, histogram)]
    return total([counts, *added, histogram])
