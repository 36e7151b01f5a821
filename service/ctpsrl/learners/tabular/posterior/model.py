"""One table as drawn from its posterior, stored sparsely."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctpsrl.jit import Floats, Integers, Records, compiled, records, subroutine
from ctpsrl.learners.tabular.posterior.statistics import Pooled, Posterior
from ctpsrl.learners.tabular.posterior.unlisted import MAX_STICKS


class Adjustment:
    """The corrections to apply to a pair's mean reward after its Dirichlet has been drawn."""

    # The fields of a `Mix`.
    kept: float
    added: float
    # For optimism: the pair's own and lent rows, and its weight, which is 0 unless sharpened.
    rows: float
    weight: float


_ADJUSTMENT = np.asarray(records(Adjustment, 0)).dtype


class Model(NamedTuple):
    """A CSR matrix plus a multiple of each observation's pooled counts c. For the i-th pair drawn,

        p_i(y) = sum_k masses[k] 1{outcomes[k] = y} + pooled_weights[i] c(y)

    over k from `starts[i]` to `starts[i + 1]`. The pair's listed outcomes come first, in order.
    An outcome may appear twice, and a mass may be negative.
    """

    starts: Integers  # (pairs + 1,)
    outcomes: NDArray[np.uint16]  # (room,)
    masses: Floats  # (room,)
    pooled_weights: Floats  # (pairs,)
    adjustments: Records[Adjustment]  # (pairs,)
    scratch: Floats  # (3, outcomes + 2) one pair's Dirichlet weights, bounds and draw


@compiled
def empty_model(posterior: Posterior, observations: int) -> Model:
    """Allocate room for any draw at this many observations. Unwritten pages use no memory."""
    settings = posterior.settings
    pairs = observations * settings.actions
    room = pairs * settings.outcomes
    if settings.is_sparse:
        room = min(room, posterior.entries_used[0]) + pairs * MAX_STICKS
    starts, scratch = np.empty(pairs + 1, np.int64), np.empty((3, settings.outcomes + 2))
    outcomes, adjustments = np.empty(room, np.uint16), np.empty(pairs, _ADJUSTMENT)
    return Model(starts, outcomes, np.empty(room), np.empty(pairs), adjustments, scratch)


@subroutine
def add_expectations(model: Model, pooled: Pooled, first: int, values: Floats, out: Floats) -> None:
    """Add sum_y p(y | first + o, a) values[y] to each out[o, a]."""
    starts, outcomes, masses = model.starts, model.outcomes, model.masses
    observations, actions = out.shape
    for o in range(observations):
        pooled_sum = 0.0
        for k in range(pooled.starts[first + o], pooled.starts[first + o + 1]):
            pooled_sum += pooled.counts[k] * values[pooled.outcomes[k]]
        for a in range(actions):
            i = o * actions + a
            mean = model.pooled_weights[i] * pooled_sum
            # Unsigned indices spare the planner's inner loop the check for negative ones.
            for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
                mean += masses[k] * values[outcomes[k]]
            out[o, a] += mean
