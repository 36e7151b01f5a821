"""Counts of outcomes: the one form in which logs and live traffic reach the mathematics."""

from collections.abc import Iterable
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from ctpsrl.domain.problem import Reward, Shape
from ctpsrl.jit import compiled, inlined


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
    # Of the lines that have a propensity p: the first three tables again, with each line weighted
    # by the odds against its action, (1 - p) / p, and then by their square.
    REWARDS_BY_ODDS = 5
    TRANSITIONS_BY_ODDS = 6
    SQUARES_BY_ODDS = 7
    REWARDS_BY_SQUARED_ODDS = 8
    TRANSITIONS_BY_SQUARED_ODDS = 9
    SQUARES_BY_SQUARED_ODDS = 10
    # Their histogram: outcome k has the lines with 2^(-k / 8) <= p < 2^(-(k - 1) / 8).
    PROPENSITIES = 11
    # Live only: `REWARDS` and `SQUARES` by the baseline's pick, at
    # the outcome pick * OUTCOMES_A_PICK + outcome.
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
# By the power of the odds, what is added to the number of a table to get its weighted one.
_WEIGHTED_FROM = {1: Table.REWARDS_BY_ODDS, 2: Table.REWARDS_BY_SQUARED_ODDS}
# A smaller propensity counts as 2^-256, so that squared odds stay finite.
_BINS_PER_OCTAVE, _OCTAVES = 8, 256

# Negative, so that they keep their meaning when observations are appended.
END = -1
UNKNOWN = -2
# In place of what followed, for a step that informs only the rewards. It is never stored.
NO_TRANSITION = -3

CELLS_PER_STEP = 6
# 2^64 over the golden ratio, as a signed number: it spreads neighbouring keys far apart.
_HASH_FACTOR = -0x61C8864680B583EB
# A cell's key is its table and then these, in so many bits, so keys sort as cells do.
_INDEX_BITS, _ACTION_BITS = 20, 16
_KEY_FIELDS = (("observation", _INDEX_BITS), ("action", _ACTION_BITS), ("outcome", _INDEX_BITS))
_BITS_AFTER_TABLE = 2 * _INDEX_BITS + _ACTION_BITS
_SLOT = np.dtype([("key", "i8"), ("weight", "f8")])
_FEWEST_SLOTS, _MOST_SLOTS = 2**8, 2**20
_PARTS_BEFORE_SUMMING = 16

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


def total(parts: Iterable[Counts], *, keeps_zeros: bool = False) -> Counts:
    """The sum of several counts, without cells of weight 0 unless it `keeps_zeros`."""
    keys, weights = [np.empty(0, np.int64)], [np.empty(0)]
    for part in parts:
        key = part["table"].astype(np.int64)
        for name, bits in _KEY_FIELDS:
            key = (key << bits) + (part[name] - UNKNOWN)
        keys.append(key)
        weights.append(part["weight"])
    return _summed(np.concatenate(keys), np.concatenate(weights), keeps_zeros)


def _summed(
    keys: NDArray[np.int64], weights: NDArray[np.float64], keeps_zeros: bool = False
) -> Counts:
    """Cells from their keys. Sorting and copying packed cells takes several times as long."""
    kept = (weights != 0) | keeps_zeros
    keys, group = np.unique(keys[kept], return_inverse=True)
    summed = np.empty(len(keys), CELL)
    summed["weight"] = np.bincount(group, weights[kept], len(keys))
    for name, bits in reversed(_KEY_FIELDS):
        summed[name] = (keys & (1 << bits) - 1) + UNKNOWN
        keys = keys >> bits
    summed["table"] = keys
    return summed


def count_steps(
    reward: Reward,
    observation: ArrayLike,
    action: ArrayLike,
    rewards: ArrayLike,
    weight: ArrayLike = 1.0,
    following: ArrayLike = NO_TRANSITION,
    propensity: ArrayLike | None = None,
) -> Counts:
    """The total of `step_cells` over (steps,) columns, which are broadcast against each other.
    `propensity` is the probability with which the action was chosen, or NaN if unknown."""
    counter = StepCounter(reward)
    counter.add(observation, action, rewards, weight, following, propensity)
    return counter.counts()


class StepCounter:
    """`count_steps` for steps that come a batch at a time."""

    def __init__(self, reward: Reward) -> None:
        self._plain, self._binned = _CellSums(reward), _CellSums(reward)
        self._weighted = {power: _CellSums(reward) for power in _WEIGHTED_FROM}
        self._has_propensities = False

    def add(
        self,
        observation: ArrayLike,
        action: ArrayLike,
        rewards: ArrayLike,
        weight: ArrayLike = 1.0,
        following: ArrayLike = NO_TRANSITION,
        propensity: ArrayLike | None = None,
    ) -> None:
        self._plain.add(observation, action, rewards, weight, following)
        if propensity is None or (unknown := np.isnan(propensity)).all():
            return
        self._has_propensities = True
        p = np.where(unknown, 1.0, np.maximum(propensity, 2.0**-_OCTAVES, dtype=np.float64))
        weight = np.where(unknown, 0.0, weight)
        for power, sums in self._weighted.items():
            sums.add(observation, action, rewards, weight * ((1 - p) / p) ** power, following)
        # With its bin in place of what followed, the table of transitions is the histogram.
        self._binned.add(
            observation, action, np.nan, weight, np.ceil(-_BINS_PER_OCTAVE * np.log2(p))
        )

    def counts(self) -> Counts:
        if not self._has_propensities:
            return self._plain.counts()
        parts = [self._plain.counts()]
        for power, sums in self._weighted.items():
            parts.append(_moved(sums.counts(), Table.REWARDS, Table.SQUARES, _WEIGHTED_FROM[power]))
        binned = self._binned.counts()
        parts.append(_moved(binned, Table.TRANSITIONS, Table.TRANSITIONS, Table.PROPENSITIES))
        return np.concatenate(parts)


def _moved(counts: Counts, first: int, last: int, to: int) -> Counts:
    """The tables from `first` to `last`, numbered from `to`."""
    chosen = counts[(counts["table"] >= first) & (counts["table"] <= last)]
    chosen["table"] = chosen["table"].astype(np.int64) + (to - first)
    return chosen


class _CellSums:
    """Adds equal cells up in a hash table, as sorting the cells of each line would take longer
    than reading the log."""

    def __init__(self, reward: Reward) -> None:
        self._reward = reward
        self._slots, self._used = np.zeros(_FEWEST_SLOTS, _SLOT), 0
        # What earlier tables held when they were half full.
        self._parts: list[Counts] = []

    def add(
        self,
        observation: ArrayLike,
        action: ArrayLike,
        rewards: ArrayLike,
        weight: ArrayLike,
        following: ArrayLike,
    ) -> None:
        given = np.broadcast_arrays(np.atleast_1d(observation), action, rewards, following, weight)
        o, a, y = (np.array(given[k], np.int32) for k in (0, 1, 3))
        r, w = (np.array(given[k], np.float64) for k in (2, 4))
        values, is_range = np.array(self._reward.values, np.float64), self._reward.is_range
        done, scratch = 0, np.empty(CELLS_PER_STEP, CELL)
        while True:
            done, self._used = _sum_steps(
                values, is_range, o, a, r, y, w, done, scratch, self._slots, self._used
            )
            if done == len(o):
                return
            self._parts.append(self._held())
            if len(self._parts) >= _PARTS_BEFORE_SUMMING:
                self._parts = [total(self._parts)]
            self._slots, self._used = np.zeros(min(4 * len(self._slots), _MOST_SLOTS), _SLOT), 0

    def _held(self) -> Counts:
        return _summed(self._slots["key"] - 1, self._slots["weight"])

    def counts(self) -> Counts:
        return total([*self._parts, self._held()]) if self._parts else self._held()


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
    observations: NDArray[np.int32],
    actions: NDArray[np.int32],
    rewards: NDArray[np.float64],
    following: NDArray[np.int32],
    weights: NDArray[np.float64],
    start: int,
    scratch: Counts,
    slots: NDArray[np.void],
    used: int,
) -> tuple[int, int]:
    """From the step `start` until `slots`, whose length is a power of 2, is half full. Returns the
    next step and the slots used. A slot holds its cell's key plus 1, so that 0 is an empty one."""
    for k in range(start, len(observations)):
        if 2 * used > len(slots):
            return k, used
        o, a, y = int(observations[k]), int(actions[k]), int(following[k])
        for c in range(step_cells(values, is_range, o, a, rewards[k], y, weights[k], scratch)):
            key = _key(scratch[c]) + 1
            # One step's cells in different tables lie side by side, which spares cache misses.
            mixed = (key & (1 << _BITS_AFTER_TABLE) - 1) * _HASH_FACTOR
            mixed = (mixed ^ mixed >> 32) * _HASH_FACTOR >> 32
            slot = (mixed + scratch[c]["table"]) & (len(slots) - 1)
            while slots[slot]["key"] != key and slots[slot]["key"] != 0:
                slot = (slot + 1) & (len(slots) - 1)
            used += slots[slot]["key"] == 0
            slots[slot]["key"] = key
            slots[slot]["weight"] += scratch[c]["weight"]
    return len(observations), used


@inlined
def _key(cell: np.void) -> int:
    key = (np.int64(cell["table"]) << _INDEX_BITS) + cell["observation"] - UNKNOWN
    key = (key << _ACTION_BITS) + cell["action"] - UNKNOWN
    return int((key << _INDEX_BITS) + cell["outcome"] - UNKNOWN)


def tables_of(shape: Shape) -> tuple[Table, ...]:
    """The tables that have bounds. Horizon 1 has no transitions."""
    return (Table.REWARDS,) if shape.horizon == 1 else (Table.REWARDS, Table.TRANSITIONS)


def outcome_count(shape: Shape, table: Table) -> int:
    if table == Table.PROPENSITIES:
        return _BINS_PER_OCTAVE * _OCTAVES + 1
    if table in BY_PICK.values():
        return shape.actions * OUTCOMES_A_PICK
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


def has_propensities(counts: Counts) -> bool:
    """Whether there are lines, and every one has a propensity."""
    with_one = counts["weight"][counts["table"] == Table.PROPENSITIES].sum()
    if with_one <= 0:
        return False
    # For a range, the lines are a sum of fractions, which rounding moves.
    lines = counts["weight"][counts["table"] == Table.REWARDS].sum()
    return bool(lines - with_one <= 1e-8 * lines)


def lacks_needed_propensities(counts: Counts) -> bool:
    """Whether some lines have no propensity, while those of the others vary within a pair. Then
    the actions depended on more than the observation, and nothing can correct for it."""
    binned = total([counts[counts["table"] == Table.PROPENSITIES]])
    same_pair = (np.diff(binned["observation"]) == 0) & (np.diff(binned["action"]) == 0)
    return bool(same_pair.any()) and not has_propensities(counts)


def without_propensities(counts: Counts) -> Counts:
    """What the same lines would give if none had a propensity."""
    return counts[counts["table"] < Table.REWARDS_BY_ODDS]


def weighted_by_odds(counts: Counts, power: int) -> Counts:
    """`REWARDS`, `TRANSITIONS` and `SQUARES`, with each line weighted by ((1 - p) / p)^power for
    its propensity p. `power` is 1 or 2."""
    first = _WEIGHTED_FROM[power]
    return _moved(counts, first, first + Table.SQUARES, Table.REWARDS)


def least_propensity(shape: Shape, counts: Counts) -> NDArray[np.float64]:
    """(pairs,) rounded down by less than an eighth of an octave; 1 for a pair without any."""
    chosen, last = counts[counts["table"] == Table.PROPENSITIES], np.zeros(shape.pairs, np.int32)
    np.maximum.at(last, pair_of(shape, chosen), chosen["outcome"])
    return np.asarray(2.0 ** (-last / _BINS_PER_OCTAVE))


def lines_below(counts: Counts, propensity: float) -> float:
    """Those whose propensity is surely less than this, as far as the histogram tells."""
    chosen = counts[counts["table"] == Table.PROPENSITIES]
    upper_ends = 2.0 ** ((1 - chosen["outcome"]) / _BINS_PER_OCTAVE)
    return float(chosen["weight"][upper_ends <= propensity].sum())
