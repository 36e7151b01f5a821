"""Benchmarks for judging a gamma: the strength of recorded columns, and what experiments show."""

import math
from typing import Literal

import numpy as np

from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.comparison.breakdown import greatest_gamma, least_gamma
from ctpsrl.inference.comparison.policies import FixedPolicy
from ctpsrl.inference.estimators.rows.estimator import RowEstimator
from ctpsrl.inference.segments.profiles import label_strength
from ctpsrl.reports.comparisons.data import ComparisonData
from ctpsrl.reports.comparisons.records import LeastGamma, RecordedGamma
from ctpsrl.reports.comparisons.requests import Question

_COLUMNS_LISTED = 5
_MAX_DATASETS_TESTED, _MAX_ACTIONS_TESTED = 3, 4


def recorded_gammas(data: ComparisonData, question: Question) -> list[RecordedGamma]:
    """Return the columns that most change the odds of the actions that the policies take."""
    problem, shape = data.problem, data.problem.shape
    strengths = list(data.partition.profile.strengths)
    # If some actions are unavailable, the action depends on the observation even without any bias.
    if shape.observations > 1 and not shape.unavailable:
        for dataset in (data.datasets[k] for k in _confounded(data)):
            strengths.append(label_strength(problem, dataset.name, dataset.rows(shape)))
    pairs = [policy.pairs for policy in question.policies if isinstance(policy, FixedPolicy)]
    taken = np.concatenate([np.empty(0, int), *pairs]) % shape.actions
    found = []
    for each in strengths if taken.size else ():
        gammas = np.where(np.isin(np.arange(len(each.gammas)), taken), each.gammas, 1.0)
        if (gamma := float(f"{gammas.max():.3g}")) > 1:
            action = int(gammas.argmax())
            where, name = each.where[action], problem.actions[action]
            found.append(RecordedGamma(each.dataset, each.column, where, name, gamma))
    return sorted(found, key=lambda each: -each.gamma)[:_COLUMNS_LISTED]


def least_gammas(data: ComparisonData, confidence: float) -> list[LeastGamma]:
    """Return the smallest gamma at which each confounded log agrees with randomised outcomes."""
    logs, limits = data.strata_for(()).logs, data.gammas(None)
    randomised = [k for k in data.logged if limits[k] == 1 and not data.is_confounded[k]]
    sources: dict[Literal["randomised", "live"], Dataset | None] = {
        "randomised": logs.datasets[randomised[0]] if randomised else None,
        "live": data.live,
    }
    if data.fits and data.problem.features:
        return [
            LeastGamma(
                data.datasets[k].name, "randomised", _given_features(data, k, trial, confidence)
            )
            for trial in randomised[:1]
            for k in _confounded(data)[:_MAX_DATASETS_TESTED]
        ]
    return [
        LeastGamma(logged.name, source, least_gamma(logs.shape, logged, outcomes, confidence))
        for source, outcomes in sources.items()
        if outcomes
        for logged in (logs.datasets[k] for k in _confounded(data)[:_MAX_DATASETS_TESTED])
    ]


def _given_features(
    data: ComparisonData, logged: int, trial: int, confidence: float
) -> float | None:
    """Return the smallest gamma at which the two logs agree on their commonest actions."""
    logs, estimator = data.by_label.logs, data.by_label.estimator
    assert isinstance(estimator, RowEstimator)
    placed, order = logs.fits[0], list(logs.fits[0].fit.memberships)
    if logged not in order or trial not in order:
        return 1.0
    rows = np.minimum(*(data.datasets[k].rows(logs.shape).sum(axis=0) for k in (logged, trial)))
    actions = np.argsort(-rows, kind="stable")[:_MAX_ACTIONS_TESTED].tolist()
    policies = (FixedPolicy.of_actions(logs.shape, action) for action in actions)
    contrasts = [estimator.contrast(placed, (policy, None), None)[0] for policy in policies]
    at, other = order.index(logged), order.index(trial)
    error = min(1 - confidence, 0.5) / len(contrasts)

    def conflict(gamma: float) -> float:
        gaps = (
            each.conflicts.gaps(each.terms, 1, data.gammas(gamma), error)[0] for each in contrasts
        )
        return max(float(max(each[at, other], each[other, at])) for each in gaps)

    if conflict(1.0) <= 0:
        return 1.0
    return None if conflict(math.inf) > 0 else greatest_gamma(conflict)


def _confounded(data: ComparisonData) -> list[int]:
    return [k for k in data.logged if data.is_confounded[k]]
