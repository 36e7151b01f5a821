"""Turn one live step into the cells that `count_steps` would give, in a fraction of its time."""

import numpy as np

from ctpsrl.inference.counts import NO_TRANSITION, UNKNOWN, Counts, Table
from ctpsrl.jit import Floats, subroutine

CELLS_PER_STEP = 6


@subroutine
def step_cells(
    values: Floats,
    is_range: bool,
    observation: int,
    action: int,
    reward: float,
    following: int,
    weight: float,
    out: Counts,
) -> int:
    """Write one step's cells, at most `CELLS_PER_STEP`, to `out`, and return their number."""
    pair, size, x = (observation, action), 0, 0.0
    if np.isnan(reward):
        size = _append(out, size, Table.REWARDS.value, pair, UNKNOWN, weight)
    else:
        span = values[-1] - values[0]
        x = min(max((reward - values[0]) / (span if span else 1.0), 0.0), 1.0)
        if is_range:
            size = _append(out, size, Table.REWARDS.value, pair, 0, weight * (1 - x))
            size = _append(out, size, Table.REWARDS.value, pair, 1, weight * x)
            size = _append(out, size, Table.SQUARES.value, pair, 0, weight * x**2)
        else:
            nearest = 0
            while nearest < len(values) - 1 and 2 * reward > values[nearest] + values[nearest + 1]:
                nearest += 1
            size = _append(out, size, Table.REWARDS.value, pair, nearest, weight)
    if following != NO_TRANSITION:
        size = _append(out, size, Table.TRANSITIONS.value, pair, following, weight)
        if following != UNKNOWN:
            size = _append(out, size, Table.TRANSITION_REWARDS.value, pair, following, weight * x)
            size = _append(out, size, Table.TRANSITION_SQUARES.value, pair, 0, weight * x**2)
    return size


@subroutine
def _append(
    out: Counts, size: int, table: int, pair: tuple[int, int], outcome: int, weight: float
) -> int:
    cell = out[size]
    cell["table"], cell["outcome"], cell["weight"] = table, outcome, weight
    cell["observation"], cell["action"] = pair
    return size + (weight != 0)
