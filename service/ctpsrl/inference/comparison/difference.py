"""Turn an estimator's scores into intervals for a mean return, or for a difference of two."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ctpsrl.inference.comparison.estimator import Estimator, LowerBound
from ctpsrl.inference.comparison.policies import LoggedPolicy, Policy, difference_range
from ctpsrl.inference.comparison.sampling_error import Risk, sampling_error
from ctpsrl.inference.sensitivity import MAX_GAMMA_IN_COMPARISONS
from ctpsrl.jit import Integers

_ROUNDING = 1e-9


class Estimate(NamedTuple):
    """An interval. `value` and `standard_error` are None unless the logs identify the quantity."""

    lower: float
    upper: float
    value: float | None
    standard_error: float | None
    has_conflict: bool


class Analysis:
    """Compute intervals with an estimator, given a limit on each dataset's hidden bias."""

    def __init__(self, estimator: Estimator, gammas: Sequence[float], risk: Risk) -> None:
        gammas = [gamma if gamma <= MAX_GAMMA_IN_COMPARISONS else math.inf for gamma in gammas]
        self._logs, self._risk, self._score = estimator.logs, risk, estimator.scorer(gammas, risk)
        self.rounding = _ROUNDING * max(map(abs, self._logs.shape.net_range()))

    def interval(
        self, policy: Policy, against: Policy | None = None, among: Integers | None = None
    ) -> Estimate:
        """Estimate `policy` minus `against` over the observations `among`, or over all."""
        if isinstance(policy, LoggedPolicy) and policy == against:
            return Estimate(0.0, 0.0, 0.0, 0.0, has_conflict=False)
        # The upper end is the negated lower end of the opposite difference.
        low_limit, low = self._lower_end(policy, against, among)
        high_limit, high = self._lower_end(against, policy, among)
        least, most = difference_range(self._logs.shape, policy, against)
        # The ends cross only if datasets disagree, and then neither can be trusted over the other.
        lower, upper = (np.clip(sorted((low_limit, -high_limit)), least, most) + 0.0).tolist()
        conflict = low.has_conflict or high.has_conflict or low_limit + high_limit > self.rounding
        value = float(low.value - low.bias)
        if abs(value + high.value - high.bias) > self.rounding:
            return Estimate(lower, upper, None, None, conflict)
        error = sum(scores.standard_error for scores in low.scores)
        return Estimate(lower, upper, min(max(value, lower), upper) + 0.0, error, conflict)

    def lower(self, policy: Policy | None, against: Policy | None, among: Integers | None) -> float:
        """Return only the interval's lower end, for half the work. A policy of None earns 0."""
        return self._lower_end(policy, against, among)[0]

    def _lower_end(
        self, policy: Policy | None, against: Policy | None, among: Integers | None
    ) -> tuple[float, LowerBound]:
        """Return the lower confidence limit, and the bound that gives the point estimate."""
        bounds = self._score(policy, against, among)
        added = (policy is not None) + (against is not None)
        return lower_limit(bounds, self._risk, self._logs.size, added), bounds[0]


def lower_limit(bounds: Sequence[LowerBound], risk: Risk, rows: float, added: int) -> float:
    """Return the highest confidence limit of the bounds, with `added` worst-case rows."""
    critical = risk.shared_by(len(bounds)).critical_value(rows)

    def limit(bound: LowerBound) -> float:
        error = sum(sampling_error(scores, critical, added) for scores in bound.scores)
        return float(bound.value - max(bound.bias, 0) - error)

    return max(map(limit, bounds))
