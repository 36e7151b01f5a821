"""Accumulate each row's influence on a lower bound, over all the places where the row is used."""

import numpy as np

from ctpsrl.inference.arrays import group_sums, ratio
from ctpsrl.inference.comparison.cells import Cells
from ctpsrl.inference.comparison.sampling_error import Scores
from ctpsrl.jit import Floats


class Influence:
    """The influence of the rows in one table of one dataset. For one row it is

        shared(observation) + direct(cell) + inverse_odds * through_odds(cell)

    A row that both policies use gets the terms of both, so that they cancel.
    """

    def __init__(self, cells: Cells, is_rewards: bool) -> None:
        self._cells, self._is_rewards = cells, is_rewards
        self.shared = np.zeros(len(cells.visits))
        self.direct, self.through_odds = np.zeros((2, len(cells.pair_index)))
        # Arrays by pair have one extra entry, which absorbs the terms of pairs that have no rows.
        size = len(cells.pairs) + 1
        self.worst = np.zeros(size)
        # The range of the influence, for pairs whose single row cannot show a variance.
        self.unseen_range = np.zeros(size)
        # For rewards: the rise in `direct` and in `through_odds` from the lowest reward to the
        # highest.
        self.slopes = np.zeros((2, size))
        # The size of that rise in `direct`, separately for the policy and for the one it is
        # compared against.
        self.at_stake = np.zeros((2, size))

    def cancel_unknown(self, unknown_outcome: int) -> float:
        """Undo the worst case for unknown rewards in rows that both policies share.

        Each policy assumed its own worst value, but the reward is a single number and cancels.
        Return the amount by which the lower bound rises.
        """
        cells = self._cells
        gain = self.at_stake.min(axis=0)[cells.pair_index] * (cells.outcome == unknown_outcome)
        self.direct += gain
        observations = cells.observation[cells.pair_index]
        gained = group_sums(observations, gain * cells.count, len(cells.visits))
        self.shared -= ratio(gained, cells.visits)
        return float(gained.sum())

    def scores(self, position: Floats) -> Scores:
        """Return the scores of one group for each pair, and one for each observation.

        `position` is where each outcome lies in the reward's range, from 0 to 1.
        """
        cells, a, b = self._cells, self.direct, self.through_odds
        n, (a_slope, b_slope) = cells.rows, self.slopes[:, :-1]
        mean = cells.by_pair(a * cells.count + b * cells.inverse_odds) / n
        squares = cells.sum_squares(a - mean[cells.pair_index], b)
        excess = np.array([a_slope**2, 2 * a_slope * b_slope, b_slope**2]) * cells.excess_spread
        variance = np.maximum(squares - excess.sum(axis=0), 0) / np.maximum(n - 1, 1)
        lone = np.where(n < 2, self.unseen_range[:-1] * self._lone_deviation(position), 0.0)
        worst = np.minimum(self.worst[:-1], mean - lone)
        shared, visited = self.shared[cells.observation], cells.visits > 0
        pairs = Scores(n, mean + shared, variance + lone**2, worst + shared)
        none = np.zeros(visited.sum())
        # These groups are empty. They allow for a row with an action that was never logged.
        return Scores.join([pairs, Scores(none, none, none, self.shared[visited])])

    def _lone_deviation(self, position: Floats) -> Floats | float:
        """Estimate the deviation of a pair's only row, as a share of the range.

        Its distance from the dataset's mean overestimates that on average. Transitions have no
        common scale, so they get the largest possible value.
        """
        if not self._is_rewards:
            return 0.5
        cells = self._cells
        totals = cells.by_pair(cells.count * np.append(position, 0)[cells.outcome])
        return np.asarray(abs(totals / cells.rows - totals.sum() / max(cells.rows.sum(), 1)))
