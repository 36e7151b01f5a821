"""Summarise logged or live steps as counts."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ctpsrl.domain.problem import Reward
from ctpsrl.inference.counts import (
    ACTION_BITS,
    BINS_PER_OCTAVE,
    CELL,
    FIRST_WEIGHTED_TABLE,
    INDEX_BITS,
    NO_TRANSITION,
    OCTAVES,
    UNKNOWN,
    Counts,
    Table,
    move_tables,
    sum_by_key,
    total,
)
from ctpsrl.inference.rows import RowBatch
from ctpsrl.jit import Floats, compiled, inlined

CELLS_PER_STEP = 6
# 2^64 divided by the golden ratio, as a signed number. It spreads neighbouring keys far apart.
_HASH_FACTOR = -0x61C8864680B583EB
_BITS_AFTER_TABLE = 2 * INDEX_BITS + ACTION_BITS
_SLOT = np.dtype([("key", "i8"), ("weight", "f8")])
_MIN_SLOTS, _MAX_SLOTS = 2**8, 2**20
_PARTS_BEFORE_SUMMING = 16


def count_steps(
    reward: Reward,
    observation: ArrayLike,
    action: ArrayLike,
    rewards: ArrayLike,
    weight: ArrayLike = 1.0,
    following: ArrayLike = NO_TRANSITION,
    propensity: ArrayLike | None = None,
) -> Counts:
    """Count the steps in columns that are broadcast against each other.

    `propensity` is the probability with which the action was chosen, or NaN if that is unknown. The
    other arguments are as for `step_cells`.
    """
    counter = StepCounter(reward)
    counter.add(observation, action, rewards, weight, following, propensity)
    return counter.counts()


class StepCounter:
    """Count steps as `count_steps` does, when they arrive a batch at a time."""

    def __init__(self, reward: Reward) -> None:
        self._plain, self._binned = _CellSums(reward), _CellSums(reward)
        self._weighted = {power: _CellSums(reward) for power in FIRST_WEIGHTED_TABLE}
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
        p = np.where(unknown, 1.0, np.maximum(propensity, 2.0**-OCTAVES, dtype=np.float64))
        weight = np.where(unknown, 0.0, weight)
        for power, sums in self._weighted.items():
            sums.add(observation, action, rewards, weight * ((1 - p) / p) ** power, following)
        # Counting the propensity's bin as the next observation gives a histogram of the bins.
        self._binned.add(
            observation, action, np.nan, weight, np.ceil(-BINS_PER_OCTAVE * np.log2(p))
        )

    def add_batch(self, batch: RowBatch) -> None:
        """Add the rows of a batch, whose totals must have been split."""
        following = NO_TRANSITION if batch.following is None else batch.following
        steps = batch.observations, batch.actions, batch.rewards, batch.weights
        self.add(*steps, following, batch.propensities)

    def counts(self) -> Counts:
        if not self._has_propensities:
            return self._plain.counts()
        parts = [self._plain.counts()]
        for power, sums in self._weighted.items():
            parts.append(
                move_tables(
                    sums.counts(), Table.REWARDS, Table.SQUARES, FIRST_WEIGHTED_TABLE[power]
                )
            )
        binned = self._binned.counts()
        parts.append(move_tables(binned, Table.TRANSITIONS, Table.TRANSITIONS, Table.PROPENSITIES))
        return np.concatenate(parts)


class _CellSums:
    """Sum equal cells in a hash table. Sorting them would take longer than reading the log."""

    def __init__(self, reward: Reward) -> None:
        self._reward = reward
        self._slots, self._used = np.zeros(_MIN_SLOTS, _SLOT), 0
        # The contents of earlier hash tables, each of which was replaced when half full.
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
            self._parts.append(self._slot_counts())
            if len(self._parts) >= _PARTS_BEFORE_SUMMING:
                self._parts = [total(self._parts)]
            self._slots, self._used = np.zeros(min(4 * len(self._slots), _MAX_SLOTS), _SLOT), 0

    def _slot_counts(self) -> Counts:
        return sum_by_key(self._slots["key"] - 1, self._slots["weight"])

    def counts(self) -> Counts:
        return total([*self._parts, self._slot_counts()]) if self._parts else self._slot_counts()


@compiled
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
    """Write one step's cells, at most `CELLS_PER_STEP`, to `out`, and return their number.

    `reward` is one that the problem admits, or NaN if it is unknown. `following` is the index of
    the next observation, `END`, `UNKNOWN` or `NO_TRANSITION`. With the reward's position x = (r -
    low) / (high - low), a step of weight 1 adds:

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
    values: Floats,
    is_range: bool,
    observations: NDArray[np.int32],
    actions: NDArray[np.int32],
    rewards: Floats,
    following: NDArray[np.int32],
    weights: Floats,
    start: int,
    scratch: Counts,
    slots: NDArray[np.void],
    used: int,
) -> tuple[int, int]:
    """Add steps from `start` until the hash table `slots` is half full.

    Return the index of the next step and the number of slots in use. The number of slots is a power
    of 2. A slot holds its cell's key plus 1, so that 0 marks an empty slot.
    """
    for k in range(start, len(observations)):
        if 2 * used > len(slots):
            return k, used
        o, a, y = int(observations[k]), int(actions[k]), int(following[k])
        for c in range(step_cells(values, is_range, o, a, rewards[k], y, weights[k], scratch)):
            key = _key(scratch[c]) + 1
            # The table is added after hashing, so that one step's cells share a cache line.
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
    key = (np.int64(cell["table"]) << INDEX_BITS) + cell["observation"] - UNKNOWN
    key = (key << ACTION_BITS) + cell["action"] - UNKNOWN
    return int((key << INDEX_BITS) + cell["outcome"] - UNKNOWN)
