"""From lines to counts. `causal.counts.total` sorts, which is too slow for each line of a log."""

from collections import Counter

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from ctpsrl.causal.counts import END, UNKNOWN, Counts, Table, cells, total
from ctpsrl.logs.parsing.lines import Lines
from ctpsrl.problem import Shape

DENSE_CELLS = 2**21
_PARTS_BEFORE_SUMMING = 16


class Tally:
    """The counts of one dataset's lines. `totals` holds what the warnings report."""

    def __init__(self, shape: Shape, dense_cells: int) -> None:
        self._shape = shape
        self._rewards = _Sums(shape, Table.REWARDS, len(shape.reward.values), dense_cells)
        self._squares = _Sums(shape, Table.SQUARES, 1, dense_cells)
        self._transitions = _Sums(shape, Table.TRANSITIONS, shape.observations, dense_cells)
        self._payoffs = _Sums(shape, Table.PAYOFFS, shape.observations, dense_cells)
        self._payoff_squares = _Sums(shape, Table.PAYOFF_SQUARES, 1, dense_cells)
        self.totals = Counter[str]()

    def add(self, lines: Lines) -> None:
        row = lines.observation.astype(np.int32) * self._shape.actions + lines.action
        self._add_rewards(lines, row)
        if self._shape.horizon > 1:
            self._add_transitions(lines, row)
        self.totals["rows"] += int(lines.count.sum())
        self._note("past_horizon", lines.count, lines.episode_position >= self._shape.horizon)

    def _add_rewards(self, lines: Lines, row: NDArray[np.int32]) -> None:
        reward, unknown = self._shape.reward, np.isnan(lines.reward)
        self._note("unknown_rewards", lines.count, unknown)
        if not reward.is_range:
            outcome = reward.nearest(lines.reward)
            outcome[unknown] = UNKNOWN
            self._rewards.add(row, outcome, lines.count)
            return
        position = reward.position(lines.reward)
        position[unknown] = 0
        self._rewards.add(row, np.where(unknown, UNKNOWN, 0), lines.count * (1 - position))
        self._rewards.add(row, 1, lines.count * position)
        self._squares.add(row, 0, lines.count * position**2)

    def _add_transitions(self, lines: Lines, row: NDArray[np.int32]) -> None:
        outcome = np.where(lines.next_observation < 0, UNKNOWN, lines.next_observation)
        outcome[lines.terminated] = END
        # NaN, a line with no position, compares false and so informs both tables.
        weight = lines.count * ~(lines.episode_position >= self._shape.horizon - 1)
        self._note("unknown_transitions", weight, outcome == UNKNOWN)
        self._transitions.add(row, outcome, weight)
        position = np.nan_to_num(self._shape.reward.position(lines.reward), copy=False)
        payoff = weight * position * (outcome != UNKNOWN)
        self._payoffs.add(row, outcome, payoff)
        self._payoff_squares.add(row, 0, payoff * position)

    def _note(self, what: str, weight: NDArray[np.float64], chosen: NDArray[np.bool_]) -> None:
        self.totals[what] += int(weight[chosen].sum())

    def counts(self) -> Counts:
        of_rewards = (self._rewards, self._squares)
        of_transitions = (self._transitions, self._payoffs, self._payoff_squares)
        return total(sums.counts() for sums in (*of_rewards, *of_transitions))


class _Sums:
    """One table: an array of all its cells if they are few enough, else only those met."""

    def __init__(self, shape: Shape, table: Table, outcomes: int, dense_cells: int) -> None:
        self._table = table
        self._actions = shape.actions
        self._width = outcomes - UNKNOWN
        size = shape.pairs * self._width
        self._dense = np.zeros(size) if size <= dense_cells else None
        self._parts: list[Counts] = []

    def add(
        self,
        row: NDArray[np.int32],
        outcome: NDArray[np.integer] | int,
        weight: NDArray[np.float64],
    ) -> None:
        keys = row * np.int64(self._width)
        keys += outcome - UNKNOWN
        if self._dense is not None:
            np.add.at(self._dense, keys, weight)
            return
        hashed = pa.array(keys).dictionary_encode()
        sums = np.bincount(np.asarray(hashed.indices), weight)
        self._parts.append(self._cells(np.asarray(hashed.dictionary), sums))
        if len(self._parts) >= _PARTS_BEFORE_SUMMING:
            self._parts = [total(self._parts)]

    def counts(self) -> Counts:
        if self._dense is None:
            return total(self._parts)
        keys = np.flatnonzero(self._dense)
        return self._cells(keys, self._dense[keys])

    def _cells(self, keys: NDArray[np.int64], sums: ArrayLike) -> Counts:
        rows, outcome = np.divmod(keys, self._width)
        observation, action = np.divmod(rows, self._actions)
        return cells(self._table, observation, action, outcome + UNKNOWN, sums)
