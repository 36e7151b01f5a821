"""The stored format of counts, and the functions that read it.

Counts summarise logs and live traffic as a vector of cells. A cell has the weight of the rows with
one observation, action and outcome in one table. An observation with an action is called a pair. A
reward's position is the reward scaled to [0, 1].
"""

from collections.abc import Iterable
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from ctpsrl.domain.problem import Shape
from ctpsrl.jit import Floats


class Table(IntEnum):
    """What a cell counts. The numbers are stored, so they never change."""

    REWARDS = 0
    TRANSITIONS = 1
    # For a reward range only: the sum of the rewards' squared positions in the range, at outcome 0.
    # `REWARDS` has only the range's two ends, which keep the mean. This table keeps the spread.
    SQUARES = 2
    # For rows with a known transition: the sum of the rewards' positions by next observation, and
    # the sum of their squares at outcome 0. They record which reward goes with which transition.
    TRANSITION_REWARDS = 3
    TRANSITION_SQUARES = 4
    # For rows with a propensity p: the first three tables again, with each row weighted by the
    # inverse odds of its action, (1 - p) / p, and then by their square.
    REWARDS_BY_ODDS = 5
    TRANSITIONS_BY_ODDS = 6
    SQUARES_BY_ODDS = 7
    REWARDS_BY_SQUARED_ODDS = 8
    TRANSITIONS_BY_SQUARED_ODDS = 9
    SQUARES_BY_SQUARED_ODDS = 10
    # A histogram of propensities: outcome k has the rows with 2^(-k / 8) <= p < 2^(-(k - 1) / 8).
    PROPENSITIES = 11
    # For live outcomes only: `REWARDS` and `SQUARES` by baseline action, at the outcome
    # baseline action * OUTCOMES_A_PICK + outcome.
    REWARDS_BY_PICK = 12
    SQUARES_BY_PICK = 13


BY_PICK = {Table.REWARDS: Table.REWARDS_BY_PICK, Table.SQUARES: Table.SQUARES_BY_PICK}
OUTCOMES_A_PICK = 256

TABLES_BY_FOLLOWING = (
    Table.TRANSITIONS,
    Table.TRANSITION_REWARDS,
    Table.TRANSITIONS_BY_ODDS,
    Table.TRANSITIONS_BY_SQUARED_ODDS,
)
# The first of the three weighted tables, by the power of the inverse odds.
FIRST_WEIGHTED_TABLE = {1: Table.REWARDS_BY_ODDS, 2: Table.REWARDS_BY_SQUARED_ODDS}
# A smaller propensity counts as 2^-256, so that squared odds stay finite.
BINS_PER_OCTAVE, OCTAVES = 8, 256

# These outcomes are negative, so that they keep their meaning when observations are appended.
END = -1
UNKNOWN = -2
# The next observation of a step that counts only for the rewards. It is never stored.
NO_TRANSITION = -3

# A cell's key packs its table and then these fields, so keys sort in the same order as cells.
INDEX_BITS, ACTION_BITS = 20, 16
_KEY_FIELDS = (("observation", INDEX_BITS), ("action", ACTION_BITS), ("outcome", INDEX_BITS))

# Packed and little-endian, because these bytes are stored.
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
"""A vector of `CELL`s. The result of `total` is sorted and holds each cell once."""

Sparse = csr_array


def cells(
    table: Table, observation: ArrayLike, action: ArrayLike, outcome: ArrayLike, weight: ArrayLike
) -> Counts:
    """Build cells of one table from columns, which are broadcast against each other."""
    columns = np.broadcast_arrays(table, np.atleast_1d(observation), action, outcome, weight)
    result = np.empty(len(columns[0]), CELL)
    for name, column in zip(CELL.names or (), columns, strict=True):
        result[name] = column
    return result


def total(parts: Iterable[Counts], *, keeps_zeros: bool = False) -> Counts:
    """Add up several counts. Cells of weight 0 are dropped, unless `keeps_zeros` is set."""
    keys, weights = [np.empty(0, np.int64)], [np.empty(0)]
    for part in parts:
        key = part["table"].astype(np.int64)
        for name, bits in _KEY_FIELDS:
            key = (key << bits) + (part[name] - UNKNOWN)
        keys.append(key)
        weights.append(part["weight"])
    return sum_by_key(np.concatenate(keys), np.concatenate(weights), keeps_zeros)


def sum_by_key(keys: NDArray[np.int64], weights: Floats, keeps_zeros: bool = False) -> Counts:
    """Sum weights by key and unpack the keys. This is several times faster than sorting cells."""
    kept = (weights != 0) | keeps_zeros
    keys, group = np.unique(keys[kept], return_inverse=True)
    summed = np.empty(len(keys), CELL)
    summed["weight"] = np.bincount(group, weights[kept], len(keys))
    for name, bits in reversed(_KEY_FIELDS):
        summed[name] = (keys & (1 << bits) - 1) + UNKNOWN
        keys = keys >> bits
    summed["table"] = keys
    return summed


def move_tables(counts: Counts, first: int, last: int, to: int) -> Counts:
    """Select the tables from `first` to `last`, and renumber them to start at `to`."""
    chosen = counts[(counts["table"] >= first) & (counts["table"] <= last)]
    chosen["table"] = chosen["table"].astype(np.int64) + (to - first)
    return chosen


def tables_of(shape: Shape) -> tuple[Table, ...]:
    """Return the tables that have bounds. There are no transitions at horizon 1."""
    return (Table.REWARDS,) if shape.horizon == 1 else (Table.REWARDS, Table.TRANSITIONS)


def outcome_count(shape: Shape, table: Table) -> int:
    if table == Table.PROPENSITIES:
        return BINS_PER_OCTAVE * OCTAVES + 1
    if table in BY_PICK.values():
        return shape.actions * OUTCOMES_A_PICK
    return shape.observations + 1 if table in TABLES_BY_FOLLOWING else len(shape.reward.values)


def pair_of(shape: Shape, counts: Counts) -> NDArray[np.int64]:
    return np.asarray(counts["observation"].astype(np.int64) * shape.actions + counts["action"])


def known_outcomes(shape: Shape, counts: Counts, table: Table) -> Sparse:
    """Return a table as a (pairs, outcomes) matrix. `END` is the last column of transitions."""
    chosen = counts[(counts["table"] == table) & (counts["outcome"] != UNKNOWN)]
    columns = np.where(chosen["outcome"] == END, shape.observations, chosen["outcome"])
    size = (shape.pairs, outcome_count(shape, table))
    return csr_array((chosen["weight"].copy(), (pair_of(shape, chosen), columns)), shape=size)


def lines_per_pair(shape: Shape, counts: Counts, table: Table) -> Floats:
    """Count each pair's rows in a table, including those whose outcome is unknown."""
    chosen = counts[counts["table"] == table]
    return np.bincount(pair_of(shape, chosen), chosen["weight"], shape.pairs).astype(np.float64)


def matrix_cells(shape: Shape, matrix: Sparse, table: Table) -> Counts:
    """Convert a matrix to cells. This is the inverse of `known_outcomes`."""
    entries = matrix.tocoo()
    observation, action = np.divmod(entries.row, shape.actions)
    is_end = (entries.col == shape.observations) & (table == Table.TRANSITIONS)
    return cells(table, observation, action, np.where(is_end, END, entries.col), entries.data)


def has_propensities(counts: Counts) -> bool:
    """Return whether there are rows, and all of them have a propensity."""
    with_propensity = counts["weight"][counts["table"] == Table.PROPENSITIES].sum()
    if with_propensity <= 0:
        return False
    # For a reward range, the number of rows is a sum of fractions and has rounding error.
    rows = counts["weight"][counts["table"] == Table.REWARDS].sum()
    return bool(rows - with_propensity <= 1e-8 * rows)


def lacks_needed_propensities(counts: Counts) -> bool:
    """Return whether some rows lack a propensity, while the others' vary within a pair.

    The actions then depended on more than the observation, and weighting cannot correct for that.
    """
    binned = total([counts[counts["table"] == Table.PROPENSITIES]])
    same_pair = (np.diff(binned["observation"]) == 0) & (np.diff(binned["action"]) == 0)
    return bool(same_pair.any()) and not has_propensities(counts)


def without_propensities(counts: Counts) -> Counts:
    """Return the counts that the same rows would give if none had a propensity."""
    return counts[counts["table"] < Table.REWARDS_BY_ODDS]


def weighted_by_odds(counts: Counts, power: int) -> Counts:
    """Return `REWARDS`, `TRANSITIONS` and `SQUARES` with rows weighted by ((1 - p) / p)^power."""
    first = FIRST_WEIGHTED_TABLE[power]
    return move_tables(counts, first, first + Table.SQUARES, Table.REWARDS)


def least_propensity(shape: Shape, counts: Counts) -> Floats:
    """Return each pair's smallest propensity, rounded down to its bin, or 1 if it has none."""
    chosen, last = counts[counts["table"] == Table.PROPENSITIES], np.zeros(shape.pairs, np.int32)
    np.maximum.at(last, pair_of(shape, chosen), chosen["outcome"])
    return np.asarray(2.0 ** (-last / BINS_PER_OCTAVE))


def lines_below(counts: Counts, propensity: float) -> float:
    """Count the rows whose bin of the histogram lies wholly below `propensity`."""
    chosen = counts[counts["table"] == Table.PROPENSITIES]
    upper_ends = 2.0 ** ((1 - chosen["outcome"]) / BINS_PER_OCTAVE)
    return float(chosen["weight"][upper_ends <= propensity].sum())
