"""What an agent with features would do for one case, and what it has learned overall."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy.special import ndtri

from ctpsrl.agent.action_probabilities import (
    ActionOdds,
    ObservationPolicy,
    PolicyQuery,
    estimate_policy,
)
from ctpsrl.agent.decision_maker import DecisionMaker
from ctpsrl.agent.decision_requests import ContextRequest, DecisionContext, parse_context
from ctpsrl.agent.feature_model import FittedModel
from ctpsrl.agent.features import contexts_of_decisions
from ctpsrl.agent.records import Decision
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.pagination import PageRequest
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.learners.linear.feature_importance import importances, log_uses
from ctpsrl_client.messages import Message, Operation

_DRAWS = 400
_MOST_DRAWN_VALUES = 100_000
_DEVIATIONS_FOR_90_PERCENT = float(ndtri(0.95))


def case_odds(
    problem: ProblemSpec, agent: DecisionMaker, case: ContextRequest, step: int = 0
) -> ObservationPolicy:
    """From draws that the agent does not use. An action that is not allowed has no chance. Above
    horizon 1, `agent` is a copy."""
    step, question = problem.step_of(step), parse_context(problem, case)
    if problem.goes_by_segments:
        rule = problem.observations[question.observation]
        query = PolicyQuery(step, [rule], allowed=question.allowed)
        return estimate_policy(problem, agent, query, PageRequest()).items[0]
    return _modelled_odds(problem, agent, question)


def _modelled_odds(
    problem: ProblemSpec, agent: DecisionMaker, question: DecisionContext
) -> ObservationPolicy:
    if agent.fitted is None:
        detail = Message(
            "The problem has no features. See the policy {how}.", how=Operation("get_policy")
        )
        raise Invalid("no_features", detail)
    actions, learner = len(problem.actions), agent.fitted.learner
    case = agent.fitted.cases(problem, [question.observation], [question.features])
    if agent.settings.mode == "safe":
        rankings = np.array([agent.safe_rankings([question])[0].actions])
    else:
        # The same streams every time, so that a figure moves only with the outcomes.
        draws = min(_DRAWS, _MOST_DRAWN_VALUES // actions)
        rankings = learner.rank(case[np.zeros(draws, np.int64)], 0, 0).actions
    offered = set(question.offered or range(actions))
    is_allowed = np.isin(rankings, list(offered - agent.retired or offered))
    chosen = rankings[np.arange(len(rankings)), is_allowed.argmax(axis=1)]
    chances = np.bincount(chosen, minlength=actions) / len(chosen)

    [means], [deviations] = learner.estimate(case)
    positions = means + np.outer([0, -1, 1], _DEVIATIONS_FOR_90_PERCENT * deviations)
    if problem.goal == "min":
        positions = 1 - positions[[0, 2, 1]]
    values = problem.reward.low + positions[:, :actions].clip(0, 1) * _span(problem)
    figures = zip(problem.actions, chances.tolist(), *values.tolist(), strict=True)
    label = problem.observations[question.observation]
    listed = compress(figures, problem.shape.available[question.observation])
    return ObservationPolicy(label, [ActionOdds(*each) for each in listed])


def _span(problem: ProblemSpec) -> float:
    return problem.reward.high - problem.reward.low


@dataclass(frozen=True)
class Explanation:
    """Over so many recent `cases`, in the reward's units and with a gain always for the better.

    `importances` is what would be lost without each feature, greatest first. `logs` has for each
    confounded log its names, its use, and the gains of imitating it and of believing it.
    """

    cases: int
    importances: list[tuple[str, float]]
    logs: list[tuple[tuple[str, ...], str, float, float]]


def explain(problem: ProblemSpec, fitted: FittedModel, recent: Sequence[Decision]) -> Explanation:
    labelled, span = fitted.progress.labelled, _span(problem)
    cases = contexts_of_decisions(problem, recent, labelled)
    names = [name for name, kind in problem.features if kind == "number"]
    names += ["(the observation)"] * labelled
    names += [name for name, kind in problem.features if kind == "category"]
    losses = zip(names, (span * importances(fitted.learner, cases)).tolist(), strict=True)
    logs = [
        (each.names, str(each.use), span * each.imitating.mean, span * each.believing.mean)
        for each in log_uses(fitted.learner, cases)
    ]
    return Explanation(len(cases), sorted(losses, key=lambda pair: -pair[1]), logs)
