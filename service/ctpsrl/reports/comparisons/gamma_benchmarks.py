"""Benchmarks for judging a gamma: the strength of recorded columns, and what experiments show."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np

from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.comparison.breakdown import greatest_gamma, least_gamma
from ctpsrl.inference.comparison.policies import FixedPolicy, Logs, actions_of
from ctpsrl.inference.comparison.sampling_error import Risk
from ctpsrl.inference.estimators.episodes.estimator import EpisodeEstimator, Solver
from ctpsrl.inference.estimators.rows.estimator import RowEstimator
from ctpsrl.inference.segments.profiles import label_strength
from ctpsrl.reports.comparisons.data import ComparisonData
from ctpsrl.reports.comparisons.records import LeastGamma, RecordedGamma
from ctpsrl.reports.comparisons.requests import Question

_COLUMNS_LISTED = 5
_MAX_DATASETS_TESTED, _MAX_ACTIONS_TESTED = 3, 4


def recorded_gammas(
    data: ComparisonData, question: Question, breakdown: float | None
) -> list[RecordedGamma]:
    """Return the columns that most change the odds of the actions that the policies take.

    If the logs show that something unrecorded lasts, a column that is weaker than the `breakdown`
    point says nothing about it. Such columns are left out, so that they do not reassure.
    """
    problem, shape = data.problem, data.problem.shape
    strengths = list(data.partition.profile.strengths)
    # If some actions are unavailable, the action depends on the observation even without any bias.
    if shape.observations > 1 and not shape.unavailable:
        for dataset in (data.datasets[k] for k in _confounded(data)):
            strengths.append(label_strength(problem, dataset.name, dataset.rows(shape)))
    taken = np.concatenate([actions_of(policy, shape) for policy in question.policies])
    found, least = [], (breakdown or 1) if data.violation else 1
    for each in strengths if taken.size else ():
        gammas = np.where(np.isin(np.arange(len(each.gammas)), taken), each.gammas, 1.0)
        if (gamma := float(f"{gammas.max():.3g}")) > least:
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
    if data.violation or (data.fits and data.problem.features):
        search = _given_history if data.violation else _given_features
        return [
            LeastGamma(data.datasets[k].name, "randomised", search(data, k, trial, confidence))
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
    policies = _common_actions(logs, logged, trial)
    contrasts = [estimator.contrast(placed, (policy, None), None)[0] for policy in policies]
    at, other = order.index(logged), order.index(trial)
    error = min(1 - confidence, 0.5) / len(contrasts)

    def conflict(gamma: float) -> float:
        gaps = (
            each.conflicts.gaps(each.terms, 1, data.gammas(gamma), error)[0] for each in contrasts
        )
        return max(float(max(each[at, other], each[other, at])) for each in gaps)

    return _end_of(conflict)


def _given_history(
    data: ComparisonData, logged: int, trial: int, confidence: float
) -> float | None:
    """Do as `_given_features` does, for the returns of whole episodes and for their first rewards.

    Later steps cannot be compared by themselves, because each log has brought other cases there.
    """
    logs = data.by_segment.logs
    logs = replace(logs, shape=replace(logs.shape, costs=()))
    first_step = replace(logs, shape=replace(logs.shape, horizon=1, returns=None))
    estimators = [EpisodeEstimator(each) for each in (logs, first_step)]
    policies = _common_actions(logs, logged, trial)
    risk = Risk(min(1 - confidence, 0.5) / len(policies) / len(estimators))

    def conflict(gamma: float) -> float:
        solvers = (Solver(each, 0, data.gammas(gamma), risk) for each in estimators)
        return max(each.disagreement(p, (logged, trial)) for each in solvers for p in policies)

    return _end_of(conflict)


def _common_actions(logs: Logs, logged: int, trial: int) -> list[FixedPolicy]:
    rows = np.minimum(*(logs.datasets[k].rows(logs.shape).sum(axis=0) for k in (logged, trial)))
    actions = np.argsort(-rows, kind="stable")[:_MAX_ACTIONS_TESTED].tolist()
    return [FixedPolicy.of_actions(logs.shape, action) for action in actions]


def _end_of(conflict: Callable[[float], float]) -> float | None:
    """Return the gamma at which a conflict ends, or None if it never does."""
    if conflict(1.0) <= 0:
        return 1.0
    return None if conflict(math.inf) > 0 else greatest_gamma(conflict)


def _confounded(data: ComparisonData) -> list[int]:
    return [k for k in data.logged if data.is_confounded[k]]
