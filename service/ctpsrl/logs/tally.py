"""From lines to counts."""

from collections import Counter

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctpsrl.causal.counts import END, UNKNOWN, Counts, Table, cells, total
from ctpsrl.logs.lines import Lines
from ctpsrl.problem import Shape

_PARTS_BEFORE_SUMMING = 16


class Tally:
    """The counts of one dataset's lines. `totals` holds what the warnings report."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._parts: list[Counts] = []
        self.totals = Counter[str]()

    def add(self, lines: Lines) -> None:
        shape = self._shape
        row = lines.observation.astype(np.int64) * shape.actions + lines.action
        self._add_rewards(lines, row)
        if shape.horizon > 1:
            outcome = np.where(lines.next_observation < 0, UNKNOWN, lines.next_observation)
            outcome[lines.terminated] = END
            # NaN, a line with no position, compares false and so informs both tables.
            weight = np.where(lines.episode_position >= shape.horizon - 1, 0.0, lines.count)
            self._add(Table.TRANSITIONS, row, outcome, weight)
        self.totals["rows"] += int(lines.count.sum())
        past = lines.episode_position >= shape.horizon
        self.totals["past_horizon"] += int(lines.count[past].sum())
        if len(self._parts) >= _PARTS_BEFORE_SUMMING:
            self._parts = [self.counts()]

    def _add_rewards(self, lines: Lines, row: NDArray[np.int64]) -> None:
        reward, unknown = self._shape.reward, np.isnan(lines.reward)
        if not reward.is_range:
            outcome = np.where(unknown, UNKNOWN, reward.nearest(lines.reward))
            self._add(Table.REWARDS, row, outcome, lines.count)
            return
        position = np.where(unknown, 0.0, reward.position(lines.reward))
        self._add(Table.REWARDS, row, unknown * UNKNOWN, lines.count * (1 - position))
        self._add(Table.REWARDS, row, 1, lines.count * position)
        self._add(Table.SQUARES, row, 0, lines.count * position**2)

    def _add(
        self,
        table: Table,
        row: NDArray[np.int64],
        outcome: NDArray[np.integer] | int,
        weight: NDArray[np.float64],
    ) -> None:
        """Sum by hashing first: `total` sorts, which is too slow for every line of a log."""
        keys = pa.array((row << 16) + (outcome - UNKNOWN)).dictionary_encode()
        sums = np.bincount(np.asarray(keys.indices), weight, len(keys.dictionary))
        rows, shifted = np.divmod(np.asarray(keys.dictionary), 1 << 16)
        observation, action = np.divmod(rows, self._shape.actions)
        self._parts.append(cells(table, observation, action, shifted + UNKNOWN, sums))

    def counts(self) -> Counts:
        return total(self._parts)
