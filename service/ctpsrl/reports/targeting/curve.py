"""The gain against the share of cases that is treated."""

import numpy as np

from ctpsrl.inference.comparison.policies import AS_LOGGED, CasePolicy
from ctpsrl.inference.targeting.learning import Task
from ctpsrl.jit import Flags, Floats, Integers
from ctpsrl.reports.targeting.held_out import HeldOut
from ctpsrl.reports.targeting.records import CurvePoint, GainCurve
from ctpsrl.reports.targeting.wording import Wording

_SHARES = 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0


def gain_curve(
    task: Task, gains: Floats, own: Integers, held_out: HeldOut, wording: Wording
) -> GainCurve | None:
    """`gains` are the model's, and `own` has the policy's action for each sampled row."""
    problem, fit = task.problem, task.fit
    weights = fit.weights / np.sum(fit.sample.sizes)
    is_treatment = _treatments(task, weights @ gains)
    gains = np.where(problem.shape.available[fit.sample.rows.observations], gains, -np.inf)
    inside, outside = (np.where(side, gains, -np.inf) for side in (is_treatment, ~is_treatment))
    # A case that has only one kind of action keeps it at every share.
    treated, untreated = (
        np.where(np.isfinite(each).any(axis=1), each.argmax(axis=1), gains.argmax(axis=1))
        for each in (inside, outside)
    )
    if task.today is not None:
        untreated, outside = np.full(len(gains), AS_LOGGED), np.zeros((len(gains), 1))
    if np.array_equal(treated, untreated):
        return None
    order = np.argsort(outside.max(axis=1) - inside.max(axis=1), kind="stable")
    rank = np.empty(len(order))
    rank[order] = np.cumsum(weights[order]) / weights.sum() - 1e-9
    analysis = held_out.analysis(task.gammas if task.today is None else task.robust_gammas)
    nobody, points = CasePolicy(untreated, task.today or 0), [CurvePoint(0.0, 0.0, 0.0, 0.0)]
    for share in _SHARES:
        policy = CasePolicy(np.where(rank <= share, treated, untreated), nobody.dataset)
        found = analysis.interval(policy, nobody)
        points.append(CurvePoint(share, found.value, found.lower, found.upper))
    labels = [problem.actions[k] for k in np.flatnonzero(is_treatment)]
    share = float(np.average(np.append(is_treatment, False)[own], weights=weights))
    return GainCurve(labels, share, points, wording.curve(labels))


def _treatments(task: Task, mean_gains: Floats) -> Flags:
    """Return the limited actions, or else the costly ones, or else all but the worst."""
    if task.today is not None:
        return np.ones(len(mean_gains), bool)
    usage = task.budget.usage if task.budget else np.zeros(1)
    for amounts in (usage, task.problem.shape.action_costs):
        if np.ptp(amounts):
            return np.asarray(amounts > amounts.min())
    return np.asarray(np.arange(len(mean_gains)) != mean_gains.argmin())
