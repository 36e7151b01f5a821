"""An agent's best action as it stands, without exploration, so that it can be compared."""

import numpy as np

from ctpsrl.app.agents.lifecycle import copy_of_agent
from ctpsrl.app.context import Context
from ctpsrl.domain.errors import Invalid
from ctpsrl.inference.rows import RowBatch
from ctpsrl.jit import Integers


def best_actions(context: Context, problem: str, agent: str, rows: RowBatch) -> Integers:
    """Return the action with the best posterior mean for each row's observation and features.

    The means are net of the costs and of the present price of the agent's `limit`. Retired and
    unavailable actions are left out. Nothing is stored, and the agent does not change.
    """
    spec, maker = copy_of_agent(context, problem, agent)
    if spec.horizon > 1:
        raise Invalid("needs_horizon_1", "An agent has one best action only at horizon 1.")
    merits = spec.shape.sign * maker.learner.mean_values(rows) - maker.prices
    available = spec.shape.available[rows.observations]
    unretired = available & ~np.isin(np.arange(len(spec.actions)), list(maker.retired))
    offered = np.where(unretired.any(axis=1, keepdims=True), unretired, available)
    return np.asarray(np.where(offered, merits, -np.inf).argmax(axis=1), np.int64)
