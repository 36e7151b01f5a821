"""Figures to judge a gamma by: what recorded columns amount to, and what randomised data demand."""

from typing import Literal

import numpy as np

from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.comparison.gamma_lower_bound import least_gamma
from ctpsrl.inference.comparison.policies import Shares
from ctpsrl.inference.counts import Table, lines_per_pair
from ctpsrl.inference.segments.profiles import label_strength
from ctpsrl.reports.comparisons.records import LeastGamma, RecordedGamma
from ctpsrl.reports.comparisons.requests import Question
from ctpsrl.reports.comparisons.subject import ComparisonData

_COLUMNS_LISTED = 5
_DATASETS_RECONCILED = 3


def recorded_gammas(subject: ComparisonData, question: Question) -> list[RecordedGamma]:
    """The strongest columns, for the actions that the sides take."""
    problem, shape = subject.problem, subject.problem.shape
    strengths = list(subject.division.profile.strengths)
    # An action that is not on offer everywhere follows the observation with no bias at all.
    if shape.observations > 1 and not shape.unavailable:
        for dataset in (subject.datasets[k] for k in _confounded(subject)):
            lines = lines_per_pair(shape, dataset.counts, Table.REWARDS)
            strengths.append(
                label_strength(problem, dataset.name, lines.reshape(-1, shape.actions))
            )
    pairs = [side.pairs for side in question.sides if isinstance(side, Shares)]
    taken = np.concatenate([np.empty(0, int), *pairs]) % shape.actions
    found = []
    for each in strengths if taken.size else ():
        gammas = np.where(np.isin(np.arange(len(each.gammas)), taken), each.gammas, 1.0)
        if (gamma := float(f"{gammas.max():.3g}")) > 1:
            action = int(gammas.argmax())
            where, name = each.where[action], problem.actions[action]
            found.append(RecordedGamma(each.dataset, each.column, where, name, gamma))
    return sorted(found, key=lambda each: -each.gamma)[:_COLUMNS_LISTED]


def least_gammas(subject: ComparisonData, confidence: float) -> list[LeastGamma]:
    logs, limits = subject.strata_for(()).logs, subject.gammas(None)
    tests = [k for k in subject.logged if limits[k] == 1 and not subject.is_confounded[k]]
    sources: dict[Literal["randomised", "live"], Dataset | None] = {
        "randomised": logs.datasets[tests[0]] if tests else None,
        "live": subject.live,
    }
    return [
        LeastGamma(logged.name, source, least_gamma(logs.shape, logged, test, confidence))
        for source, test in sources.items()
        if test
        for logged in (logs.datasets[k] for k in _confounded(subject)[:_DATASETS_RECONCILED])
    ]


def _confounded(subject: ComparisonData) -> list[int]:
    return [k for k in subject.logged if subject.is_confounded[k]]
