"""Each line's influence on a lower end, added up over all the places where the line is used."""

import numpy as np

from ctpsrl.inference.comparison.cells import Cells, Floats, ratio, sums
from ctpsrl.inference.comparison.sampling_error import Groups


class Influence:
    """Of the lines in one table of one dataset. For a line with the given odds it is

        shared(observation) + direct(cell) + odds * through_odds(cell)

    Lines that two sides share get both sides' terms, which is how they cancel.
    """

    def __init__(self, cells: Cells, is_rewards: bool) -> None:
        self._cells, self._is_rewards = cells, is_rewards
        self.shared = np.zeros(len(cells.visits))
        self.direct, self.through_odds = np.zeros((2, len(cells.row)))
        # One row more takes what is added for pairs without lines.
        rows = len(cells.pairs) + 1
        self.worst = np.zeros(rows)
        # The range of the influence, in so far as a row of one line cannot show its variance.
        self.unseen_range = np.zeros(rows)
        # (2, rows) for rewards: the two terms' rise from the least reward to the greatest.
        self.slopes = np.zeros((2, rows))
        # (2, rows) the size of the direct term's rise where rewards are gains, and where losses.
        self.at_stake = np.zeros((2, rows))

    def cancel_unknown(self, unknown_outcome: int) -> float:
        """An unknown reward was put at the worst for both sides, but it is one number. Where they
        share its line, that is undone. Returns what the lower end gains."""
        cells = self._cells
        gain = self.at_stake.min(axis=0)[cells.row] * (cells.outcome == unknown_outcome)
        self.direct += gain
        gained = sums(cells.observation[cells.row], gain * cells.count, len(cells.visits))
        self.shared -= ratio(gained, cells.visits)
        return float(gained.sum())

    def groups(self, position: Floats) -> Groups:
        """One for each row, and one for each observation. `position` is where each outcome lies in
        the reward's range, from 0 to 1."""
        cells, a, b = self._cells, self.direct, self.through_odds
        n, (a_slope, b_slope) = cells.lines, self.slopes[:, :-1]
        mean = cells.by_row(a * cells.count + b * cells.odds) / n
        a = a - mean[cells.row]
        squares = a * (a * cells.count + 2 * b * cells.odds) + b * b * cells.squared_odds
        rounded = np.array([a_slope**2, 2 * a_slope * b_slope, b_slope**2]) * cells.rounding
        variance = np.maximum(cells.by_row(squares) - rounded.sum(axis=0), 0) / np.maximum(n - 1, 1)
        lone = np.where(n < 2, self.unseen_range[:-1] * self._lone_deviation(position), 0.0)
        worst = np.minimum(self.worst[:-1], mean - lone)
        shared, visited = self.shared[cells.observation], cells.visits > 0
        rows = Groups(n, mean + shared, variance + lone**2, worst + shared)
        none = np.zeros(visited.sum())
        # No lines are left over, but one could have taken an action that none did.
        return Groups.joined([rows, Groups(none, none, none, self.shared[visited])])

    def _lone_deviation(self, position: Floats) -> Floats | float:
        """Of a row's only line, as a share of the range: from the dataset's mean, which overstates
        it on average. Transitions have no common scale, so they get the greatest possible."""
        if not self._is_rewards:
            return 0.5
        cells = self._cells
        totals = cells.by_row(cells.count * np.append(position, 0)[cells.outcome])
        return np.asarray(abs(totals / cells.lines - totals.sum() / max(cells.lines.sum(), 1)))
