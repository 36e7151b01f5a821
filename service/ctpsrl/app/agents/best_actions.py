"""An agent's best action as it stands, without exploration, so that it can be compared."""

from collections.abc import Mapping

import numpy as np

from ctpsrl.app.agents.held_out import retrained
from ctpsrl.app.agents.lifecycle import copy_of_agent
from ctpsrl.app.context import Context
from ctpsrl.domain.errors import Invalid
from ctpsrl.inference.nuisance.remainder import LeftOut
from ctpsrl.inference.rows import RowBatch
from ctpsrl.jit import Integers


def best_actions(
    context: Context,
    problem: str,
    agent: str,
    rows: RowBatch,
    left_out: Mapping[str, LeftOut] | None = None,
) -> Integers:
    """Return the action with the best posterior mean for each row's observation and features.

    The means are net of the costs and of the present price of the agent's `limit`. Retired and
    unavailable actions are left out. Nothing is stored, and the agent does not change. If
    some rows of its datasets are `left_out`, the actions are those of a copy trained without them.
    """
    spec, maker = copy_of_agent(context, problem, agent)
    if left_out and spec.horizon == 1:
        maker = retrained(context, problem, agent, maker, left_out)
    if spec.horizon > 1:
        raise Invalid("needs_horizon_1", "An agent has one best action only at horizon 1.")
    merits = spec.shape.sign * maker.learner.mean_values(rows) - maker.prices
    available = spec.shape.available[rows.observations]
    unretired = available & ~np.isin(np.arange(len(spec.actions)), list(maker.retired))
    offered = np.where(unretired.any(axis=1, keepdims=True), unretired, available)
    return np.asarray(np.where(offered, merits, -np.inf).argmax(axis=1), np.int64)
