"""Combine each dataset's lower bound on an expected outcome.

With unlimited data, the highest of the bounds would be valid. With few rows it would follow noise,
so each pair averages the datasets that are not clearly worse than another. Any average is valid.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ctpsrl.inference.arrays import ratio
from ctpsrl.inference.comparison.cells import Cells
from ctpsrl.inference.estimators.counts.influence import Influence
from ctpsrl.inference.estimators.counts.worst_case import CriticalValues, OutcomeValues, WorstCase
from ctpsrl.jit import Flags, Floats

_ROUNDING = 1e-9


@dataclass(frozen=True)
class SensitivitySpec:
    """The limit on each dataset's hidden bias, and the rule for choosing among the datasets.

    With `prefers_least_bias`, a pair uses only the least biased datasets, unless another is clearly
    better.
    """

    gammas: tuple[float, ...]
    critical: CriticalValues
    prefers_least_bias: bool


class Intersection:
    """Compute `values`, the combined lower bound for each pair.

    `conflict` marks the pairs at which the datasets clearly contradict each other. They get the
    lowest of the bounds, which holds if any one dataset is right.
    """

    def __init__(
        self, cells: Sequence[Cells], n_pairs: int, outcomes: OutcomeValues, spec: SensitivitySpec
    ) -> None:
        self._outcomes, self._cells, self._spec = outcomes, cells, spec
        self._bounds = self._worst_cases(outcomes)
        lower = np.array([bound.values for bound in self._bounds]).reshape(len(cells), n_pairs)
        self._weights, self.conflict = np.ones_like(lower), np.zeros(n_pairs, bool)
        if len(cells) > 1:
            self._weights, self.conflict = self._choose_weights(lower)
        self._unweighted = 1 - self._weights.sum(axis=0)
        self.values = (self._weights * lower).sum(axis=0) + self._unweighted * outcomes.least

    def _worst_cases(self, outcomes: OutcomeValues) -> list[WorstCase]:
        each = zip(self._cells, self._spec.gammas, strict=True)
        return [WorstCase(cells, outcomes, gamma, self._spec.critical) for cells, gamma in each]

    def _choose_weights(self, lower: Floats) -> tuple[Floats, Flags]:
        """Return the weight of each dataset at each pair, and the pairs that have a conflict."""
        gammas, z = np.array(self._spec.gammas)[:, None], self._spec.critical.choice
        rows = np.array([cells.rows for cells in self._cells])
        visits = np.array([cells.pair_visits for cells in self._cells])
        # Whether a confounded log is used must not depend on which actions it happened to take.
        sizes = np.where(gammas == 1, rows, visits)
        variance = np.array([bound.variance() for bound in self._bounds])
        rounding = _ROUNDING * self._outcomes.span

        kept = (sizes > 0) & ~_clearly_below(lower + rounding, lower, variance, sizes > 0, z)
        if self._spec.prefers_least_bias:
            kept &= gammas == np.where(kept, gammas, math.inf).min(axis=0)
        shares, per_visit = ratio(rows, visits), ratio(np.ones_like(visits), visits)
        share_variance = (shares * (1 - shares) + per_visit) * per_visit
        among = kept & (gammas > 1)
        kept &= ~(among & _clearly_below(shares, shares, share_variance, among, z))
        weights = ratio(sizes * kept, (sizes * kept).sum(axis=0, keepdims=True))

        negated = self._worst_cases(OutcomeValues(-self._outcomes.known))
        upper = -np.array([bound.values for bound in negated])
        informed = rows > 0
        conflict = informed & _clearly_below(upper + rounding, lower, variance, informed, z)
        least = np.where(informed, lower, math.inf).argmin(axis=0) == np.arange(len(lower))[:, None]
        return np.where(conflict.any(axis=0), least, weights), np.asarray(conflict.any(axis=0))

    def add_influence(
        self, weights: Floats, influences: Sequence[Influence], is_rewards: bool
    ) -> Floats:
        """Apply `WorstCase.add_influence` to each dataset, with its weight."""
        slopes = np.zeros(len(self._outcomes.known))
        slopes[self._outcomes.worst] = weights @ self._unweighted
        for bound, own, influence in zip(self._bounds, self._weights, influences, strict=True):
            added = bound.add_influence(weights * own, influence, is_rewards)
            slopes[: len(added)] += added
        return slopes


def _clearly_below(
    values: Floats, rivals: Floats, variance: Floats, among: Flags, errors: float
) -> Flags:
    """Mark the values that are more than `errors` standard errors below the best of `rivals`.

    Arrays have shape (datasets, pairs). At each pair, the best rival is the one with the highest
    lower confidence limit.
    """
    best = np.where(among, rivals - errors * np.sqrt(variance), -math.inf).argmax(axis=0)
    at = best, np.arange(len(best))
    return np.asarray(rivals[at] - values > errors * np.sqrt(variance + variance[at]))
