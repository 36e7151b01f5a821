"""Estimate the probability of an action at one step, among the episodes that reached it."""

import math
from collections.abc import Sequence

import numpy as np

from ctpsrl.inference.arrays import group_sums, ratio
from ctpsrl.jit import Flags, Floats, Integers

# Groups count as different beyond this many standard errors.
_CRITICAL = 3.0
_MIN_PRIOR_ROWS = 0.05


def calibrated(chances: Floats, taken: Flags, groupings: Sequence[Integers]) -> Floats:
    """Adjust the odds of an action in groups of rows that clearly took it more or less often.

    This finds what the log's choices owed to the history, as when an episode keeps its first
    action. Groups are shrunk towards `chances` as in a beta-binomial model, whose dispersion is
    estimated by moments.
    """
    for groups in groupings:
        rows = np.bincount(groups).astype(np.float64)
        seen, due, variance = (
            group_sums(groups, each, 0)
            for each in (taken.astype(np.float64), chances, chances * (1 - chances))
        )
        if not (count := np.count_nonzero(is_tested := (rows > 1) & (variance > 0))):
            continue
        # A floor under the variance keeps one unexpected row from looking significant.
        squares = (seen - due) ** 2 / np.maximum(variance, 0.25)
        excess = (squares[is_tested] - 1).sum()
        prior = np.full(len(rows), math.inf)
        if excess > _CRITICAL * math.sqrt(2 * count):
            prior[:] = max((rows[is_tested] - 1).sum() / excess - 1, _MIN_PRIOR_ROWS)
        prior[squares > _CRITICAL**2 + 2 * math.log(count)] = _MIN_PRIOR_ROWS
        trust = rows / (rows + prior)
        yes, no = (
            (1 + trust * (ratio(found, expected, 1.0) - 1))[groups]
            for found, expected in ((seen, due), (rows - seen, rows - due))
        )
        chances = ratio(chances * yes, chances * yes + (1 - chances) * no)
    return chances
