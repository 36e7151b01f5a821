"""Counts of outcomes: the one form in which logs and live traffic reach the mathematics."""

from collections.abc import Iterable
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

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
    PAYOFFS = 3
    PAYOFF_SQUARES = 4


# Negative, so that they keep their meaning when observations are appended.
END = -1
UNKNOWN = -2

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


def count_rewards(
    reward: Reward,
    observation: ArrayLike,
    action: ArrayLike,
    rewards: ArrayLike,
    weight: ArrayLike = 1.0,
) -> Counts:
    """Counts of admitted rewards, one per (observation, action) given. NaN is unknown."""
    o, a, r, w = np.broadcast_arrays(observation, action, np.atleast_1d(rewards), weight)
    known = ~np.isnan(r)
    unknown = cells(Table.REWARDS, o[~known], a[~known], UNKNOWN, w[~known])
    o, a, r, w = o[known], a[known], r[known].astype(np.float64), w[known]
    if not reward.is_range:
        return total([unknown, cells(Table.REWARDS, o, a, reward.nearest(r), w)])
    position = reward.position(r)
    return total(
        [
            unknown,
            cells(Table.REWARDS, o, a, 0, w * (1 - position)),
            cells(Table.REWARDS, o, a, 1, w * position),
            cells(Table.SQUARES, o, a, 0, w * position**2),
        ]
    )


def count_transitions(
    observation: ArrayLike, action: ArrayLike, following: ArrayLike, weight: ArrayLike = 1.0
) -> Counts:
    """Counts of what followed: an observation's index, `END` or `UNKNOWN`."""
    return total([cells(Table.TRANSITIONS, observation, action, following, weight)])


def count_payoffs(
    reward: Reward, observation: ArrayLike, action: ArrayLike, following: ArrayLike, paid: ArrayLike
) -> Counts:
    """For the lines given to `count_transitions` whose reward and outcome are both known."""
    position = reward.position(np.asarray(paid, np.float64))
    return total(
        [
            cells(Table.PAYOFFS, observation, action, following, position),
            cells(Table.PAYOFF_SQUARES, observation, action, 0, position**2),
        ]
    )


def tables_of(shape: Shape) -> tuple[Table, ...]:
    """The tables that have bounds. Horizon 1 has no transitions."""
    return (Table.REWARDS,) if shape.horizon == 1 else (Table.REWARDS, Table.TRANSITIONS)


def outcome_count(shape: Shape, table: Table) -> int:
    by_following = table in (Table.TRANSITIONS, Table.PAYOFFS)
    return shape.observations + 1 if by_following else len(shape.reward.values)


def pair_of(shape: Shape, counts: Counts) -> NDArray[np.int64]:
    return np.asarray(counts["observation"].astype(np.int64) * shape.actions + counts["action"])


def known_outcomes(shape: Shape, counts: Counts, table: Table) -> Sparse:
    """One table as a (rows, outcomes) matrix. END is the last column of the transitions."""
    chosen = counts[(counts["table"] == table) & (counts["outcome"] != UNKNOWN)]
    columns = np.where(chosen["outcome"] == END, shape.observations, chosen["outcome"])
    size = (shape.pairs, outcome_count(shape, table))
    return csr_array((chosen["weight"].copy(), (pair_of(shape, chosen), columns)), shape=size)


def lines_per_pair(shape: Shape, counts: Counts, table: Table) -> NDArray[np.float64]:
    """(rows,) the lines that inform a table, whether their outcome is known or not."""
    chosen = counts[counts["table"] == table]
    return np.bincount(pair_of(shape, chosen), chosen["weight"], shape.pairs).astype(np.float64)


def matrix_cells(shape: Shape, matrix: Sparse, table: Table) -> Counts:
    """The inverse of `known_outcomes`."""
    entries = matrix.tocoo()
    observation, action = np.divmod(entries.row, shape.actions)
    is_end = (entries.col == shape.observations) & (table == Table.TRANSITIONS)
    return cells(table, observation, action, np.where(is_end, END, entries.col), entries.data)
