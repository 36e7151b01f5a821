"""Bound the difference between two policies from a fitted sample of rows."""

from collections.abc import Sequence

import numpy as np

from ctpsrl.inference.comparison.difference import lower_limit
from ctpsrl.inference.comparison.estimator import LowerBound, Scorer
from ctpsrl.inference.comparison.policies import Logs, Placed, Policy, actions_of, difference_range
from ctpsrl.inference.comparison.sampling_error import Risk
from ctpsrl.inference.estimators.rows.contrast import Contrast
from ctpsrl.jit import Integers

Pair = tuple[Policy | None, Policy | None]

_CONTRASTS_KEPT = 6


class RowEstimator:
    """Adjust for features, times and propensities, and cluster the errors.

    If it is unclear which features may be used, there are several fits, and a bound holds for all.
    """

    def __init__(self, logs: Logs) -> None:
        self.logs = logs
        self._contrasts: dict[
            tuple[Placed, frozenset[Policy | None], bytes], tuple[Pair, Contrast]
        ] = {}

    @staticmethod
    def applies_to(logs: Logs) -> bool:
        return bool(logs.fits)

    def work(self, policies: Sequence[Policy]) -> float:
        fit = self.logs.fits[0].fit
        terms = 1 + sum(len(actions_of(each, self.logs.shape)) for each in policies)
        return float(len(fit.spreads) * len(fit.memberships) * terms)

    def contrast(self, placed: Placed, pair: Pair, among: Integers | None) -> tuple[Contrast, int]:
        """Return the contrast of the two policies or of their opposite, and its sign."""
        key = placed, frozenset(pair), b"" if among is None else among.tobytes()
        if (found := self._contrasts.pop(key, None)) is None:
            found = pair, self._new_contrast(placed, pair, among)
        self._contrasts = dict([*self._contrasts.items(), (key, found)][-_CONTRASTS_KEPT:])
        return found[1], 1 if found[0] == pair else -1

    def _new_contrast(self, placed: Placed, pair: Pair, among: Integers | None) -> Contrast:
        shape, target = self.logs.shape, self.logs.target
        weights = placed.weights * (among is None or np.isin(placed.strata, among))
        found = whole = Contrast(placed, shape, pair, weights, target.action)
        if target.overlap_of:
            if set(target.overlap_of) != set(pair):
                whole = Contrast(placed, shape, target.overlap_of, weights, None)
            found.restrict(whole.has_overlap)
        return found

    def scorer(self, gammas: Sequence[float], risk: Risk) -> Scorer:
        critical = risk.critical_value(self.logs.size)

        def of_fit(placed: Placed, pair: Pair, among: Integers | None) -> list[LowerBound]:
            contrast, sign = self.contrast(placed, pair, among)
            if contrast.weights.any():
                return contrast.lower_bounds(sign, gammas, critical)
            return [LowerBound(difference_range(self.logs.shape, *pair)[0], [])]

        def score(
            policy: Policy | None, against: Policy | None, among: Integers | None
        ) -> Sequence[LowerBound]:
            each = [of_fit(placed, (policy, against), among) for placed in self.logs.fits]
            if len(each) == 1:
                return each[0]
            added = (policy is not None) + (against is not None)
            return min(each, key=lambda bounds: lower_limit(bounds, risk, self.logs.size, added))

        return score
