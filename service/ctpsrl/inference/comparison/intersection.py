"""The least mean worth that several datasets allow together.

The greatest of their bounds would be valid with unlimited data. With few lines it follows luck, so
a row averages the datasets that are not clearly worse than another. Any average is valid too.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ctpsrl.inference.comparison.cells import Cells, Floats, ratio
from ctpsrl.inference.comparison.influence import Influence
from ctpsrl.inference.comparison.worst_case import CriticalValues, OutcomeValues, WorstCase

Flags = NDArray[np.bool_]

_ROUNDING = 1e-9


@dataclass(frozen=True)
class SensitivitySpec:
    """How the datasets are read: each one's limit on its bias, and whether a row that has a less
    biased one keeps to that, unless another is clearly better."""

    gammas: tuple[float, ...]
    caution: CriticalValues
    keeps_to_least_bias: bool


class Intersection:
    """`values` has the bound for each row. `conflict` is where the datasets clearly cannot describe
    one world. There it is the least of their bounds, which holds if any one of them is right."""

    def __init__(
        self, cells: Sequence[Cells], rows: int, worth: OutcomeValues, reading: SensitivitySpec
    ) -> None:
        self._worth, self._cells, self._reading = worth, cells, reading
        self._cases = self._worst_cases(worth)
        lower = np.array([case.values for case in self._cases]).reshape(len(cells), rows)
        self._weights, self.conflict = np.ones_like(lower), np.zeros(rows, bool)
        if len(cells) > 1:
            self._weights, self.conflict = self._weighed(lower)
        self._unweighed = 1 - self._weights.sum(axis=0)
        self.values = (self._weights * lower).sum(axis=0) + self._unweighed * worth.least

    def _worst_cases(self, worth: OutcomeValues) -> list[WorstCase]:
        each = zip(self._cells, self._reading.gammas, strict=True)
        return [WorstCase(cells, worth, gamma, self._reading.caution) for cells, gamma in each]

    def _weighed(self, lower: Floats) -> tuple[Floats, Flags]:
        """(datasets, rows) weights, by the lines behind each bound, and the (rows,) conflicts."""
        gammas, clear = np.array(self._reading.gammas)[:, None], self._reading.caution.clear
        lines = np.array([cells.lines for cells in self._cells])
        visits = np.array([cells.row_visits for cells in self._cells])
        # Which actions a confounded log happened to take must not decide whether it is used.
        sizes = np.where(gammas == 1, lines, visits)
        variance = np.array([case.variance() for case in self._cases])
        rounding = _ROUNDING * (self._worth.most - self._worth.least)

        kept = (sizes > 0) & ~_clearly_below(lower + rounding, lower, variance, sizes > 0, clear)
        if self._reading.keeps_to_least_bias:
            kept &= gammas == np.where(kept, gammas, math.inf).min(axis=0)
        shares, per_visit = ratio(lines, visits), ratio(np.ones_like(visits), visits)
        unsure = (shares * (1 - shares) + per_visit) * per_visit
        among = kept & (gammas > 1)
        kept &= ~(among & _clearly_below(shares, shares, unsure, among, clear))
        weights = ratio(sizes * kept, (sizes * kept).sum(axis=0, keepdims=True))

        upper = -np.array(
            [case.values for case in self._worst_cases(OutcomeValues(-self._worth.known))]
        )
        informed = lines > 0
        conflict = informed & _clearly_below(upper + rounding, lower, variance, informed, clear)
        least = np.where(informed, lower, math.inf).argmin(axis=0) == np.arange(len(lower))[:, None]
        return np.where(conflict.any(axis=0), least, weights), np.asarray(conflict.any(axis=0))

    def add_influence(
        self, weights: Floats, influences: Sequence[Influence], is_rewards: bool
    ) -> Floats:
        """As for one dataset's `WorstCase`."""
        slopes = np.zeros(len(self._worth.known))
        slopes[self._worth.worst] = weights @ self._unweighed
        for case, own, influence in zip(self._cases, self._weights, influences, strict=True):
            added = case.add_influence(weights * own, influence, is_rewards)
            slopes[: len(added)] += added
        return slopes


def _clearly_below(
    figures: Floats, rivals: Floats, variance: Floats, among: Flags, errors: float
) -> Flags:
    """(datasets, rows) where a figure is below the surest of the rivals by so many errors."""
    surest = np.where(among, rivals - errors * np.sqrt(variance), -math.inf).argmax(axis=0)
    at = surest, np.arange(len(surest))
    return np.asarray(rivals[at] - figures > errors * np.sqrt(variance + variance[at]))
