"""The mean worth of what a log's own policy met. It needs no assumption on hidden causes."""

from collections.abc import Sequence

import numpy as np

from ctpsrl.inference.comparison.cells import Cells, Floats, ratio
from ctpsrl.inference.comparison.influence import Influence
from ctpsrl.inference.comparison.worst_case import OutcomeValues


class LoggedMean:
    """As `Intersection`, with a row for each observation. One with no lines gets the worst."""

    def __init__(self, cells: Cells, dataset: int, worth: OutcomeValues) -> None:
        self._cells, self._dataset, self._worth = cells, dataset, worth
        self.values = ratio(cells.by_observation @ worth.values, cells.visits, worth.least)
        self.conflict = np.zeros(len(cells.visits), bool)

    def add_influence(
        self, weights: Floats, influences: Sequence[Influence], is_rewards: bool
    ) -> Floats:
        cells, worth, influence = self._cells, self._worth, influences[self._dataset]
        each, span = ratio(weights, cells.visits), worth.most - worth.least
        of_row, mean = each[cells.observation], self.values[cells.observation]
        influence.direct += of_row[cells.row] * (worth.values[cells.outcome] - mean[cells.row])
        influence.worst[:-1] += of_row * (worth.least - mean)
        influence.unseen_range[:-1] += of_row * span * (cells.row_visits < 2)
        if is_rewards:
            rise = worth.known[-1] - worth.known[0]
            influence.slopes[0, :-1] += of_row * rise
            influence.at_stake[int(rise < 0), :-1] += of_row * span
        slopes = np.asarray(each @ cells.by_observation)
        slopes[-1] += weights @ (cells.visits == 0)
        return worth.folded(slopes)
