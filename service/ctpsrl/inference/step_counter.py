"""Summarise logged or live steps as counts."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from ctpsrl.domain.problem import Reward
from ctpsrl.inference.counts import (
    ACTION_BITS,
    BINS_PER_OCTAVE,
    FIRST_WEIGHTED_TABLE,
    INDEX_BITS,
    NO_TRANSITION,
    OCTAVES,
    UNKNOWN,
    Counts,
    Table,
    move_tables,
    sum_by_key,
)
from ctpsrl.inference.rows import RowBatch
from ctpsrl.jit import Floats, Integers

_BITS_AFTER_TABLE = 2 * INDEX_BITS + ACTION_BITS
_MIN_ROWS_FOR_DENSE, _MAX_DENSE_CELLS = 2**10, 2**21
_MIN_ROWS_TO_SORT = 2**19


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

    A reward is one that the problem admits, or NaN if it is unknown. `following` is the index of
    the next observation, `END`, `UNKNOWN` or `NO_TRANSITION`. `propensity` is the probability with
    which the action was chosen, or NaN if that is unknown. With the reward's position x = (r - low)
    / (high - low), a step of weight 1 adds:

        REWARDS              1 at the nearest value; for a range, 1 - x at low and x at high
        SQUARES              x^2, for a range
        TRANSITIONS          1 at what followed
        TRANSITION_REWARDS   x at what followed, and TRANSITION_SQUARES x^2, if both are known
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
    """Split steps into cells, and sum the equal ones."""

    def __init__(self, reward: Reward) -> None:
        self._reward = reward
        self._tables: defaultdict[Table, _TableSums] = defaultdict(_TableSums)

    def add(
        self,
        observation: ArrayLike,
        action: ArrayLike,
        rewards: ArrayLike,
        weight: ArrayLike,
        following: ArrayLike,
    ) -> None:
        given = np.broadcast_arrays(np.atleast_1d(observation), action, rewards, following, weight)
        o, a, y = (np.asarray(given[k], np.int64) for k in (0, 1, 3))
        r, w = (np.asarray(given[k], np.float64) for k in (2, 4))
        for table, outcome, amount in _split(self._reward, r, y, w):
            self._tables[table].add(o, a, outcome, amount)

    def counts(self) -> Counts:
        keys, weights = [np.empty(0, np.int64)], [np.empty(0)]
        for table, sums in self._tables.items():
            for own_keys, own_weights in sums.parts():
                keys.append(own_keys + (table.value << _BITS_AFTER_TABLE))
                weights.append(own_weights)
        summed = sum_by_key(np.concatenate(keys), np.concatenate(weights))
        return summed if summed["weight"].all() else summed[summed["weight"] != 0]


def _split(
    reward: Reward, rewards: Floats, following: Integers, weights: Floats
) -> Iterator[tuple[Table, Integers | int, Floats]]:
    """Yield the outcome and the weight that each step adds to a table, as `count_steps` lists."""
    values, is_unknown = np.array(reward.values, np.float64), np.isnan(rewards)
    has_transitions = (following != NO_TRANSITION).any()
    if reward.is_range or has_transitions:
        # Unlike `maximum`, `fmax` gives an unknown reward the position 0.
        x = np.minimum(np.fmax((rewards - values[0]) / (values[-1] - values[0] or 1.0), 0.0), 1.0)
    if reward.is_range:
        yield Table.REWARDS, UNKNOWN * is_unknown, weights * (1 - x)
        yield Table.REWARDS, 1, weights * x
        yield Table.SQUARES, 0, weights * x**2
    else:
        nearest = np.searchsorted(values[:-1] + values[1:], 2 * rewards)
        yield Table.REWARDS, np.where(is_unknown, UNKNOWN, nearest), weights
    if has_transitions:
        outcomes, known = np.maximum(following, UNKNOWN), weights * (following > UNKNOWN)
        yield Table.TRANSITIONS, outcomes, weights * (following != NO_TRANSITION)
        yield Table.TRANSITION_REWARDS, outcomes, known * x
        yield Table.TRANSITION_SQUARES, 0, known * x**2


class _TableSums:
    """Sum one table's weights in an array with a place for every cell, if that is small enough.

    Other cells are summed by sorting their keys, which takes several times as long for each row.
    """

    def __init__(self) -> None:
        self._dense: Floats | None = None
        self._keys: list[Integers] = []
        self._weights: list[Floats] = []
        self._unsorted = 0

    def add(self, o: Integers, a: Integers, outcome: Integers | int, weights: Floats) -> None:
        y = outcome - UNKNOWN
        if len(weights) >= _MIN_ROWS_FOR_DENSE and (dense := self._with_room(o, a, y)) is not None:
            np.add.at(dense.reshape(-1), (o * dense.shape[1] + a) * dense.shape[2] + y, weights)
            return
        self._keys.append(_key(o, a, y))
        self._weights.append(weights.copy())
        self._unsorted += len(weights)
        if self._unsorted > max(_MIN_ROWS_TO_SORT, len(self._keys[0])):
            keys, group = np.unique(np.concatenate(self._keys), return_inverse=True)
            sums = np.bincount(group, np.concatenate(self._weights))
            self._keys, self._weights, self._unsorted = [keys], [np.asarray(sums, float)], 0

    def _with_room(self, o: Integers, a: Integers, y: Integers | int) -> Floats | None:
        """Return the array, enlarged to hold these cells, or None if it would be too large."""
        old = np.zeros((0, 0, 0)) if self._dense is None else self._dense
        shape = np.maximum(old.shape, [np.max(each) + 1 for each in (o, a, y)])
        if shape.prod() > _MAX_DENSE_CELLS or min(o.min(), a.min()) < 0:
            return None
        if shape.prod() > old.size:
            self._dense = np.zeros(shape)
            self._dense[tuple(map(slice, old.shape))] = old
        return self._dense

    def parts(self) -> Iterator[tuple[Integers, Floats]]:
        """Yield keys and their weights. A key may occur more than once."""
        if self._dense is not None:
            places = np.nonzero(self._dense)
            yield _key(*places), self._dense[places]
        yield from zip(self._keys, self._weights, strict=True)


def _key(o: Integers, a: Integers, y: Integers | int) -> Integers:
    """Pack cells as `total` does, without their table. `y` is the outcome minus `UNKNOWN`."""
    keys: Integers = ((((o - UNKNOWN) << ACTION_BITS) + a - UNKNOWN) << INDEX_BITS) + y
    return keys
