"""A new estimator needs only its own class and an entry in `ESTIMATORS`."""

import numpy as np
import pyarrow as pa
import pytest

from ctpsrl.domain.problem import Labels, ProblemSpec, Reward
from ctpsrl.inference import estimators
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.comparison.estimator import LowerBound
from ctpsrl.inference.comparison.sampling_error import Scores
from ctpsrl.inference.rows import RowBatch
from ctpsrl.inference.segments.partition import undivided
from ctpsrl.inference.step_counter import count_steps
from ctpsrl.reports.comparisons.compare import compare
from ctpsrl.reports.comparisons.data import ComparisonData
from ctpsrl.reports.comparisons.requests import ComparisonOptions


class ByUnit:
    """Score each unit of a trial that has one observation and two equally likely actions."""

    def __init__(self, logs):
        self.logs = logs
        self.rows = RowBatch.join([batch for batches in logs.rows.values() for batch in batches])

    @staticmethod
    def applies_to(logs):
        return bool(logs.rows)

    def work(self, policies):
        return len(self.rows)

    def scorer(self, gammas, risk):
        def mean_of(policy):
            if policy is None:
                return 0.0, np.zeros(len(self.rows))
            weights = policy.at(self.rows.actions) / policy.at(self.rows.actions).sum()
            mean = weights @ self.rows.rewards
            return mean, weights * (self.rows.rewards - mean)

        def lower_bound(policy, against, among):
            (first, gains), (second, losses) = mean_of(policy), mean_of(against)
            scores = np.bincount(self.rows.units.to_numpy(), gains - losses)
            ones = np.ones(len(scores))
            return [LowerBound(first - second, [Scores(ones, scores, 0 * ones, scores)])]

        return lower_bound


def test_an_estimator_that_reads_rows_answers_comparisons(monkeypatch):
    problem, visits = ProblemSpec(Labels(["all"]), Labels("ab"), 1, Reward((0.0, 1.0))), 9
    units = np.repeat(np.arange(2000), visits)
    actions, rewards = units % 2, np.random.default_rng(0).integers(2, size=2000)[units] * 1.0
    rows = RowBatch(0 * units, actions, rewards, np.ones(len(units)), units=pa.array(units))
    datasets = [Dataset("test", count_steps(problem.reward, 0, actions, rewards), confounded=False)]

    def compared():
        data = ComparisonData(
            problem, datasets, undivided(problem, datasets), rows={"test": [rows]}
        )
        return compare(data, "a", "b", ComparisonOptions())

    by_row = compared()
    monkeypatch.setattr(estimators, "ESTIMATORS", [ByUnit, *estimators.ESTIMATORS])
    by_unit = compared()
    assert by_unit.estimate == pytest.approx(by_row.estimate)
    # All of a unit's visits are alike, so they are worth one row.
    widths = [each.upper - each.lower for each in (by_unit, by_row)]
    assert widths[0] / widths[1] == pytest.approx(np.sqrt(visits), rel=0.03)
