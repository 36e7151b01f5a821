"""The overlap and balance of a comparison, and the columns that it adjusts for."""

import numpy as np

from ctpsrl.inference.comparison.policies import FixedPolicy
from ctpsrl.inference.estimators.rows.balance import imbalances, propensity_histogram
from ctpsrl.inference.estimators.rows.contrast import Contrast
from ctpsrl.inference.estimators.rows.estimator import RowEstimator
from ctpsrl.inference.estimators.rows.sources import covered
from ctpsrl.inference.rows import Categories, Column
from ctpsrl.inference.segments.description import describe
from ctpsrl.reports.comparisons.data import ComparisonData
from ctpsrl.reports.comparisons.records import Balance, Overlap, PropensityBin
from ctpsrl.reports.comparisons.requests import Question
from ctpsrl.reports.comparisons.statements import listed

_ROWS_FOR_RULES = 20_000


def _columns(data: ComparisonData) -> dict[str, Column]:
    problem, fit = data.problem, data.fits[0]
    rows = fit.sample.rows
    columns = {problem.features[k].name: rows.features[k] for k in fit.features}
    if len(problem.observations) > 1:
        columns["observation"] = Categories(rows.observations, problem.observations)
    if fit.has_times and rows.times is not None:
        columns["time"] = rows.times
    return columns


def absent_features(data: ComparisonData) -> dict[int, str]:
    """Map each feature that some rows of a confounded log were uploaded without to that log."""
    if data.fits:
        used, absent = data.fits[0].features, data.fits[0].sample.absent
    elif data.episodes:
        used, absent = data.episodes.sample.features, data.episodes.sample.absent
    else:
        return {}
    logs = (k for k in data.logged if data.datasets[k].confounded)
    return {f: data.datasets[k].name for k in logs for f in used if f in absent[k]}


def adjusted_for(data: ComparisonData, question: Question) -> list[str]:
    if data.fits:
        absent = {data.problem.features[k].name for k in absent_features(data)}
        return [name for name in _columns(data) if name not in absent]
    if episodes := question.strata.logs.episodes:
        sample, problem = episodes.sample, data.problem
        names = [
            problem.features[k].name for k in sample.features if k not in absent_features(data)
        ]
        return (
            names + ["observation"] * (len(problem.observations) > 1) + ["time"] * sample.has_times
        )
    return ["observation"] * (len(question.strata.within) > 1)


def contrast_of(question: Question) -> tuple[Contrast, int]:
    estimator = question.strata.estimator
    assert isinstance(estimator, RowEstimator)
    return estimator.contrast(estimator.logs.fits[0], question.policies, question.among)


def balance_of(data: ComparisonData, question: Question) -> list[Balance]:
    """Return each column's balance, the worst before weighting first."""
    found = imbalances(_columns(data), *contrast_of(question)) if data.fits else ()
    return sorted((Balance(*each) for each in found), key=lambda each: -abs(each.before))


def overlap_of(data: ComparisonData, question: Question) -> Overlap | None:
    """Describe the overlap, without the answer among those cases. It is None above horizon 1."""
    if data.problem.horizon > 1 or not data.logged:
        return None
    if not data.fits:
        return _overlap_of_counts(data, question)
    contrast, sign = contrast_of(question)
    weights, has_overlap, names = contrast.asked, contrast.has_overlap, data.problem.actions
    share, others, rows = 0.0, None, np.flatnonzero(weights)[:_ROWS_FOR_RULES]
    if len(rows):
        share = 1 - float(weights @ ~has_overlap / weights.sum())
    if 0 < share < 1:
        others = describe({n: each[rows] for n, each in _columns(data).items()}, ~has_overlap[rows])
    terms = [(each.action, each) for each in contrast.terms if each.action is not None]
    lacking = {action for action, t in terms if (~covered(t.sources) * t.cases.asked).any()}
    shown = [action for action, term in sorted(terms, key=lambda each: -sign * each[1].sign)][:1]
    bins = [
        PropensityBin(float(edges[k]), float(edges[k + 1]), round(taken[k]), round(rest[k]))
        for edges, taken, rest in (propensity_histogram(contrast.fit, each) for each in shown)
        for k in range(len(taken))
    ]
    action = names[shown[0]] if shown else None
    return Overlap(
        share, others, [names[k] for k in sorted(lacking)], None, None, None, action, bins
    )


def _overlap_of_counts(data: ComparisonData, question: Question) -> Overlap:
    logs, problem = question.strata.logs, question.strata.problem
    rows = logs.population.sum(axis=0)
    if question.asked is not None:
        rows = rows * np.isin(np.arange(len(rows)), question.asked)
    is_lacking = ~logs.has_tried(*question.policies) & (rows > 0)
    share = 1 - float(rows @ is_lacking / rows.sum()) if rows.any() else 0.0
    ranked = sorted(np.flatnonzero(is_lacking).tolist(), key=lambda k: -rows[k])
    names, others = [problem.observations[k] for k in ranked], None
    if 0 < share < 1:
        others = f"{data.columns.get('observation', 'observation')} is {listed(names, 'or')}"
    unlogged = sum(each.rows(logs.shape) for each in logs.datasets) == 0
    pairs = [each.pairs for each in question.policies if isinstance(each, FixedPolicy)]
    at, actions = np.divmod(np.concatenate([np.empty(0, int), *pairs]), logs.shape.actions)
    lacking = np.unique(actions[is_lacking[at] & np.asarray(unlogged)[at, actions]]).tolist()
    return Overlap(share, others, [problem.actions[k] for k in lacking], None, None, None, None, [])
