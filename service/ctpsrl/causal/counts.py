"""Counts of outcomes: the one form in which logs and live traffic reach the mathematics."""

from collections.abc import Iterable
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from ctpsrl.compiling import compiled, inlined
from ctpsrl.problem import Reward, Shape


class Table(IntEnum):
    """What a cell counts. The numbers are stored, so they never change."""

    REWARDS = 0
    TRANSITIONS = 1
    # For a reward range only: at outcome 0, the sum of the rewards' squared positions in it.
    # The two ends keep the mean; this keeps the spread.
    SQUARES = 2
    # Of the lines that inform the transitions: by what followed, the sum of the rewards' positions
    # and, at outcome 0, of their squares. They keep which reward goes with which outcome.
    TRANSITION_REWARDS = 3
    TRANSITION_SQUARES = 4


TABLES_BY_FOLLOWING = (Table.TRANSITIONS, Table.TRANSITION_REWARDS)

# Negative, so that they keep their meaning when observations are appended.
END = -1
UNKNOWN = -2
# In place of what followed, for a step that informs only the rewards. It is never stored.
NO_TRANSITION = -3

CELLS_PER_STEP = 6
# 2^64 over the golden ratio, as a signed number: it spreads neighbouring keys far apart.
_HASH_FACTOR = -0x61C8864680B583EB

# Packed and little-endian: these bytes are stored.
CELL = np.dtype(
    [
        ("table", "u1"),
        ("observation", "<i4"),
        ("action", "<i4"),
        ("outcome", "<i4"),
        ("weight", "<f8"),
    ]
)

Counts = NDArray[np.void]
"""A vector of `CELL`s. From `total`, it is sorted and holds each cell once."""

Sparse = csr_array


def cells(
    table: Table, observation: ArrayLike, action: ArrayLike, outcome: ArrayLike, weight: ArrayLike
) -> Counts:
    """Cells of one table from columns, which are broadcast against each other."""
    columns = np.broadcast_arrays(table, np.atleast_1d(observation), action, outcome, weight)
    made = np.empty(len(columns[0]), CELL)
    for name, column in zip(CELL.names or (), columns, strict=True):
        made[name] = column
    return made


def total(parts: Iterable[Counts]) -> Counts:
    """The sum of several counts, without cells of weight 0."""
    joined = np.concatenate([np.empty(0, CELL), *parts])
    joined = joined[joined["weight"] != 0]
    keys = joined["table"].astype(np.int64)
    for name in ("observation", "action", "outcome"):
        keys = (keys << 20) + (joined[name] - UNKNOWN)
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    summed: Counts = joined[first]
    summed["weight"] = np.bincount(group, joined["weight"], len(first))
    return summed


def count_steps(
    reward: Reward,
    observation: ArrayLike,
    action: ArrayLike,
    rewards: ArrayLike,
    weight: ArrayLike = 1.0,
    following: ArrayLike = NO_TRANSITION,
) -> Counts:
    """The total of `step_cells` over (steps,) columns, which are broadcast against each other."""
    columns = np.broadcast_arrays(np.atleast_1d(observation), action, rewards, following, weight)
    o, a, y = (np.array(columns[k], np.int64) for k in (0, 1, 3))
    r, w = (np.array(columns[k], np.float64) for k in (2, 4))
    if not len(o):
        return np.empty(0, CELL)
    outcomes = len(reward.values) + 2 * (int(y.max()) - NO_TRANSITION) + 3
    most = min(len(o) * CELLS_PER_STEP, (int(o.max()) + 1) * (int(a.max()) + 1) * outcomes)
    slots = np.zeros(2 << most.bit_length(), CELL)
    values, scratch = np.array(reward.values, np.float64), np.empty(CELLS_PER_STEP, CELL)
    _sum_steps(values, reward.is_range, o, a, r, y, w, scratch, slots)
    return total([slots])


@compiled
def step_cells(
    values: NDArray[np.float64],
    is_range: bool,
    observation: int,
    action: int,
    reward: float,
    following: int,
    weight: float,
    out: Counts,
) -> int:
    """Writes the cells of one step, at most `CELLS_PER_STEP`, and returns their number.

    `reward` is one that the problem admits, or NaN if unknown. `following` is an observation's
    index, `END`, `UNKNOWN` or `NO_TRANSITION`. With the position x = (r - low) / (high - low):

        REWARDS              1 at the nearest value; for a range, 1 - x at low and x at high
        SQUARES              x^2, for a range
        TRANSITIONS          1 at what followed
        TRANSITION_REWARDS   x at what followed, and TRANSITION_SQUARES x^2, if both are known
    """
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


@inlined
def _append(
    out: Counts, size: int, table: int, pair: tuple[int, int], outcome: int, weight: float
) -> int:
    cell = out[size]
    cell["table"], cell["outcome"], cell["weight"] = table, outcome, weight
    cell["observation"], cell["action"] = pair
    return size + (weight != 0)


@compiled
def _sum_steps(
    values: NDArray[np.float64],
    is_range: bool,
    observations: NDArray[np.int64],
    actions: NDArray[np.int64],
    rewards: NDArray[np.float64],
    following: NDArray[np.int64],
    weights: NDArray[np.float64],
    scratch: Counts,
    slots: Counts,
) -> None:
    """Adds up equal cells in `slots`, a hash table whose length is a power of 2. Sorting the cells
    of each line, as `total` would, takes longer than reading the log."""
    for k in range(len(observations)):
        step = observations[k], actions[k], rewards[k], following[k], weights[k]
        for cell in scratch[: step_cells(values, is_range, *step, scratch)]:
            key = _key(cell)
            slot = (key * _HASH_FACTOR >> 32) & (len(slots) - 1)
            while slots[slot]["weight"] != 0 and _key(slots[slot]) != key:
                slot = (slot + 1) & (len(slots) - 1)
            cell["weight"] += slots[slot]["weight"]
            slots[slot] = cell


@inlined
def _key(cell: np.void) -> int:
    pair = (np.int64(cell["observation"]) << 10) + cell["action"]
    return int((((pair << 16) + cell["outcome"] - UNKNOWN) << 3) + cell["table"])


def tables_of(shape: Shape) -> tuple[Table, ...]:
    """The tables that have bounds. Horizon 1 has no transitions."""
    return (Table.REWARDS,) if shape.horizon == 1 else (Table.REWARDS, Table.TRANSITIONS)


def outcome_count(shape: Shape, table: Table) -> int:
    return shape.observations + 1 if table in TABLES_BY_FOLLOWING else len(shape.reward.values)


def pair_of(shape: Shape, counts: Counts) -> NDArray[np.int64]:
    return np.asarray(counts["observation"].astype(np.int64) * shape.actions + counts["action"])


def known_outcomes(shape: Shape, counts: Counts, table: Table) -> Sparse:
    """One table as a (pairs, outcomes) matrix. END is the last column of the transitions."""
    chosen = counts[(counts["table"] == table) & (counts["outcome"] != UNKNOWN)]
    columns = np.where(chosen["outcome"] == END, shape.observations, chosen["outcome"])
    size = (shape.pairs, outcome_count(shape, table))
    return csr_array((chosen["weight"].copy(), (pair_of(shape, chosen), columns)), shape=size)


def lines_per_pair(shape: Shape, counts: Counts, table: Table) -> NDArray[np.float64]:
    """(pairs,) the lines that inform a table, whether their outcome is known or not."""
    chosen = counts[counts["table"] == table]
    return np.bincount(pair_of(shape, chosen), chosen["weight"], shape.pairs).astype(np.float64)


def matrix_cells(shape: Shape, matrix: Sparse, table: Table) -> Counts:
    """The inverse of `known_outcomes`."""
    entries = matrix.tocoo()
    observation, action = np.divmod(entries.row, shape.actions)
    is_end = (entries.col == shape.observations) & (table == Table.TRANSITIONS)
    return cells(table, observation, action, np.where(is_end, END, entries.col), entries.data)
