"""The mean outcome of a log's own policy, which needs no assumption about hidden bias."""

from collections.abc import Sequence

import numpy as np

from ctpsrl.inference.arrays import group_sums, ratio
from ctpsrl.inference.comparison.cells import Cells
from ctpsrl.inference.estimators.counts.influence import Influence
from ctpsrl.inference.estimators.counts.worst_case import OutcomeValues
from ctpsrl.jit import Floats


class LoggedMean:
    """The mean outcome of a log's own policy at each observation, with `Intersection`'s methods.

    `shifts` has what each action adds to the outcome. An observation with no rows gets the worst
    value.
    """

    def __init__(self, cells: Cells, dataset: int, outcomes: OutcomeValues, shifts: Floats) -> None:
        self._cells, self._dataset, self._outcomes = cells, dataset, outcomes
        self._shifts, self._least = shifts[cells.pairs % len(shifts)], outcomes.least + shifts.min()
        totals = group_sums(cells.observation, cells.rows * self._shifts, len(cells.visits))
        totals = totals + cells.by_observation @ outcomes.values
        self.values = ratio(totals, cells.visits, self._least)
        self._spread_of_shifts = float(np.ptp(shifts))
        self.conflict = np.zeros(len(cells.visits), bool)

    def add_influence(
        self, weights: Floats, influences: Sequence[Influence], is_rewards: bool
    ) -> Floats:
        cells, outcomes, influence = self._cells, self._outcomes, influences[self._dataset]
        each, span = ratio(weights, cells.visits), outcomes.span
        of_pair, mean = each[cells.observation], self.values[cells.observation]
        deviations = outcomes.values[cells.outcome] + (self._shifts - mean)[cells.pair_index]
        influence.direct += of_pair[cells.pair_index] * deviations
        influence.worst[:-1] += of_pair * (self._least - mean)
        widest = span + self._spread_of_shifts
        influence.unseen_range[:-1] += of_pair * widest * (cells.pair_visits < 2)
        if is_rewards:
            rise = outcomes.known[-1] - outcomes.known[0]
            influence.slopes[0, :-1] += of_pair * rise
            influence.at_stake[int(rise < 0), :-1] += of_pair * span
        slopes = np.asarray(each @ cells.by_observation)
        slopes[-1] += weights @ (cells.visits == 0)
        return outcomes.fold_unknown(slopes)
