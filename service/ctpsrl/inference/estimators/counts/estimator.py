"""Bound the difference between two policies from counts, with a score for each group of rows."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from ctpsrl.inference.comparison.estimator import LowerBound, Scorer
from ctpsrl.inference.comparison.policies import FixedPolicy, LoggedPolicy, Logs, Policy
from ctpsrl.inference.comparison.sampling_error import Risk, Scores
from ctpsrl.inference.counts import Table
from ctpsrl.inference.estimators.counts.influence import Influence
from ctpsrl.inference.estimators.counts.intersection import SensitivitySpec
from ctpsrl.inference.estimators.counts.returns import Returns
from ctpsrl.inference.estimators.counts.worst_case import CriticalValues
from ctpsrl.jit import Integers

# The work for one dataset at one step, for each pair or cell that a policy uses at that step, and
# for each cell when the scores are computed.
_WORK_PER_STEP, _WORK_PER_USED_CELL, _WORK_PER_SCORED_CELL = 40_000, 15, 8


class CountEstimator:
    """Adjust for the observation and for logged propensities, using only each dataset's counts."""

    def __init__(self, logs: Logs) -> None:
        self.logs = logs

    @staticmethod
    def applies_to(logs: Logs) -> bool:
        return True

    def work(self, policies: Sequence[Policy]) -> float:
        # With several datasets, upper bounds are computed too, to detect conflicts.
        work, passes = 0.0, 2 if len(self.logs.datasets) > 1 else 1
        for table, datasets in self.logs.cells.items():
            steps = 1 if table == Table.REWARDS else self.logs.shape.horizon - 1
            work += _WORK_PER_SCORED_CELL * sum(len(cells.count) for cells in datasets)
            for policy in policies:
                if isinstance(policy, LoggedPolicy):
                    work += steps * (_WORK_PER_STEP + len(datasets[policy.dataset].count))
                    continue
                assert isinstance(policy, FixedPolicy)
                for cells in datasets:
                    used = np.diff(cells.first_cell) @ (policy.at(cells.pairs) > 0)
                    used += len(policy.pairs)
                    work += passes * steps * (_WORK_PER_STEP + _WORK_PER_USED_CELL * float(used))
        return work

    def scorer(self, gammas: Sequence[float], risk: Risk) -> Scorer:
        # Over many observations, a small randomised log gives tighter bounds than a large
        # confounded one. At a single observation it is the other way round. So if the datasets'
        # gammas differ, both values of `prefers_least_bias` are tried.
        limits = {gamma for gamma, rows in zip(gammas, self.logs.visits, strict=True) if rows.any()}
        preferences = (True, False) if len(limits) > 1 else (True,)
        critical = _critical_values(self.logs, risk.shared_by(len(preferences)))
        specs = [SensitivitySpec(tuple(gammas), critical, each) for each in preferences]
        solvers = [_Solver(self.logs, spec) for spec in specs]
        return lambda *question: [solver.lower_bound(*question) for solver in solvers]


class _Solver:
    """Compute lower bounds for one `SensitivitySpec`, and cache each policy's returns."""

    def __init__(self, logs: Logs, spec: SensitivitySpec) -> None:
        self._logs, self._spec = logs, spec
        self._cache: dict[tuple[Policy | None, Policy | None], Returns] = {}

    def _returns(self, policy: Policy | None, against: Policy | None) -> Returns:
        if (key := (policy, against)) not in self._cache:
            if policy is not None and against is not None:
                gains, losses = self._returns(policy, None), self._returns(None, against)
                self._cache[key] = Returns.of_difference(self._logs, self._spec, gains, losses)
            elif alone := policy or against:
                self._cache[key] = Returns(self._logs, self._spec, alone, 1 if policy else -1)
        return self._cache[key]

    def lower_bound(
        self, policy: Policy | None, against: Policy | None, among: Integers | None
    ) -> LowerBound:
        logs, reward, returns = self._logs, self._logs.shape.reward, self._returns(policy, against)
        values = returns.values[0]
        is_among = np.zeros(len(values), bool)
        is_among[slice(None) if among is None else among] = True
        population = logs.population.sum(axis=0) * is_among
        mix = population * logs.scale
        if not mix.any():
            mix[np.where(is_among, values, math.inf).argmin()] = 1
        value = float(mix @ values / mix.sum())
        # The frequency of each observation is estimated too, so rows have influence through it.
        of_mix = (values - value) * logs.scale / mix.sum() * is_among

        influences = {
            table: [Influence(cells, table == Table.REWARDS) for cells in datasets]
            for table, datasets in logs.cells.items()
        }
        returns.add_influence(mix / mix.sum(), influences)
        is_episodic = Table.TRANSITIONS in influences
        value += sum(each.cancel_unknown(len(reward.values)) for each in influences[Table.REWARDS])
        for each in () if is_episodic else influences[Table.REWARDS]:
            each.shared += of_mix
        # Counts do not link a row's reward to its transition, so each table is a separate part.
        position = reward.position(np.asarray(reward.values, np.float64))
        parts = [[each.scores(position) for each in own] for own in influences.values()]
        parts[-1].append(Scores(population * is_episodic, of_mix, np.zeros_like(of_mix), of_mix))
        if effects := logs.design_effects:
            factors = [*effects, max(effects)]
            parts = [list(map(Scores.inflated, own, factors)) for own in parts]
        bias = self._stationarity_bias(policy, 1) + self._stationarity_bias(against, -1)
        return LowerBound(value, list(map(Scores.join, parts)), bias, returns.has_conflict())

    def _stationarity_bias(self, policy: Policy | None, sign: int) -> float:
        """Measure the error of assuming that a logged policy is the same at every step.

        This needs the log's mean return, so it is 0 unless all episodes were logged in full.
        """
        logs = self._logs
        if not isinstance(policy, LoggedPolicy):
            return 0.0
        if (mean := logs.mean_return(policy.dataset)) is None:
            return 0.0
        returns = self._returns(policy, None) if sign > 0 else self._returns(None, policy)
        modelled = np.average(returns.values[0], weights=logs.population[policy.dataset])
        return float(modelled) - sign * mean


def _critical_values(logs: Logs, risk: Risk) -> CriticalValues:
    """Apply a Bonferroni correction for the choices that depend on the data."""
    if risk.error is None:
        return CriticalValues(0.0, 0.0)
    critical = risk.critical_value(logs.size)
    observed = max(int(np.count_nonzero(logs.visits.sum(axis=0))), 1)
    choices = 4 * max(len(logs.datasets), 1) ** 2 * observed
    return CriticalValues(critical, -float(ndtri_exp(log_ndtr(-critical) - math.log(choices))))
