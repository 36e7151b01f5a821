"""Decide what a policy learns from, and refuse the problems that cannot have one."""

from typing import NamedTuple

import numpy as np

from ctpsrl.domain import limits
from ctpsrl.domain.action_limit import Budget
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.policy_settings import PolicyIn
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.targeting.holdout import Holdout
from ctpsrl.inference.targeting.learning import Task
from ctpsrl.reports.comparisons.data import ComparisonData
from ctpsrl_client.messages import Message, Operation

_MIN_ROWS_ON_A_SIDE = 10


class Prepared(NamedTuple):
    task: Task
    holdout: Holdout


def require_suited(name: str, problem: ProblemSpec, settings: PolicyIn) -> None:
    """Make the checks that need no rows."""
    if problem.horizon > 1:
        detail = Message(
            "A stored policy makes a single decision, and this problem's horizon is {horizon}. For "
            "episodes, create an agent {how}.",
            horizon=problem.horizon,
            how=Operation("create_agent", problem=name, agent="live"),
        )
        raise Invalid("needs_horizon_1", detail)
    what, remedy = "For a stored policy, the number of actions", "Use an agent."
    limits.require_within(what, len(problem.actions), limits.POLICY_ACTIONS, remedy)
    if settings.limit:
        Budget.of(problem, settings.limit)


def todays_dataset(data: ComparisonData) -> int:
    """Return the log whose policy makes the decisions today: the largest that is no experiment."""
    return next((k for k in data.logged if data.datasets[k].confounded), data.logged[0])


def prepare(data: ComparisonData, settings: PolicyIn) -> Prepared:
    if not data.fits:
        raise _too_few(
            "the datasets have none. A saved agent holds only their counts"
            if data.logged
            else "the datasets have none"
        )
    problem, fit, names = data.problem, data.fits[0], [each.name for each in data.datasets]
    holdout = Holdout.of(fit, names)
    is_training = ~holdout.unseen(problem, fit, names)
    is_known = ~np.isnan(fit.sample.rows.rewards)
    if (rows := int(is_known.sum())) < limits.LEAST_POLICY_ROWS:
        raise _too_few(f"the datasets have {rows}")
    if min((is_known & side).sum() for side in (is_training, ~is_training)) < _MIN_ROWS_ON_A_SIDE:
        raise _too_few("these rows come from too few units to hold some of them out")
    # A confounded log is taken at face value only if there is nothing better.
    declared = data.gammas(None)
    gammas = declared if any(declared[k] == 1 for k in data.logged) else data.gammas(1.0)
    is_robust = settings.gamma is not None and any(data.is_confounded)
    task = Task(
        problem,
        fit,
        is_training,
        holdout.keys(problem, fit, names),
        gammas,
        Budget.of(problem, settings.limit) if settings.limit else None,
        settings.depth if settings.form == "rules" else None,
        todays_dataset(data) if is_robust else None,
        data.gammas(settings.gamma),
    )
    return Prepared(task, holdout)


def _too_few(reason: str) -> Invalid:
    least = limits.LEAST_POLICY_ROWS
    detail = f"A policy needs at least {least} logged rows with a reward, and {reason}."
    return Invalid("too_few_rows", detail)
