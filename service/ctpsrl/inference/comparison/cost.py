"""How long one end of an interval takes, reckoned from sizes, so that equal requests fare alike."""

from collections.abc import Sequence

import numpy as np

from ctpsrl.inference.comparison.policies import Logs, Shares, Side
from ctpsrl.inference.counts import Table

# Seconds: for one dataset at one step; for each row and cell that a policy uses there; and for each
# cell of a table that is only summed.
_STEP, _USED, _SUMMED = 4e-4, 1.5e-7, 1e-8
# The margin passes over every cell about this often.
_PASSES = 8


def seconds_for_an_end(logs: Logs, sides: Sequence[Side]) -> float:
    seconds, several = 0.0, 2 if len(logs.datasets) > 1 else 1
    for table, whole in logs.cells.items():
        steps = 1 if table == Table.REWARDS else logs.shape.horizon - 1
        seconds += _PASSES * _SUMMED * sum(len(cells.row) for cells in whole)
        for side in sides:
            if not isinstance(side, Shares):
                seconds += steps * (_STEP + _SUMMED * len(whole[side.dataset].row))
                continue
            for cells in whole:
                used = np.diff(cells.first_cell) @ (side.at(cells.pairs) > 0) + len(side.pairs)
                seconds += several * steps * (_STEP + _USED * float(used))
    return seconds
