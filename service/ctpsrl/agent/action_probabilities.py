"""Estimate how likely an agent is to serve each action, from draws that are never served."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ctpsrl.agent.decision_maker import DecisionMaker
from ctpsrl.agent.decision_requests import DecisionContext, parse_context
from ctpsrl.agent.limit.choices import TIE_BREAK
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.live_requests import OddsIn
from ctpsrl.domain.pagination import Page, PageRequest
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.learners.base import Case
from ctpsrl.reports.pages import bytes_of_actions
from ctpsrl_client.messages import Message, Operation

_TIES_TRIED = 100


@dataclass(frozen=True)
class ActionOdds:
    """The probability that an action is served, and the return that is expected if it is.

    `value` is the posterior mean of the return from this step on, net of costs. 90% of the
    posterior lies between `value_lower` and `value_upper`.
    """

    action: str
    probability: float
    value: float
    value_lower: float
    value_upper: float


@dataclass(frozen=True)
class ObservationPolicy:
    observation: str
    actions: list[ActionOdds]


@dataclass(frozen=True)
class PolicyPage(Page[ObservationPolicy]):
    items: list[ObservationPolicy]
    step: int
    draws: int


@dataclass(frozen=True)
class PolicyQuery:
    """An estimate's options. If `draws` is None, as many are made as fit in about `seconds`."""

    step: int = 0
    observations: Sequence[str] = ()
    draws: int | None = None
    seconds: float = 2.0
    allowed: frozenset[int] | None = None
    baseline: str | None = None


def estimate_policy(
    problem: ProblemSpec, agent: DecisionMaker, query: PolicyQuery, page: PageRequest
) -> PolicyPage:
    """Estimate each action's probability and value, for one page of observations.

    The caller must not change `agent` during the call.
    """
    if problem.features:
        raise Invalid(
            "needs_features",
            "What this agent serves depends on a case's features, so it has no table of actions. "
            "Ask for the `odds` of a case instead.",
        )
    step, baseline = problem.step_of(query.step), None
    shown, cursor = page.of_slice(
        problem.observations_among(query.observations), bytes_of_actions(problem)
    )
    if query.baseline is not None:
        if not agent.settings.uses_baseline:
            raise Invalid("invalid_request", "`baseline` is for an agent that `uses_baseline`.")
        baseline = problem.actions.require(query.baseline, "action")
    cases = [Case(observation, None, baseline, step=step) for observation in shown]
    items, draws = _evaluate(problem, agent, cases, step, query)
    return PolicyPage(items, cursor, step, draws)


def case_of(problem: ProblemSpec, request: OddsIn) -> DecisionContext:
    """Validate a request for odds against the problem."""
    case = parse_context(problem, request, ("", problem.step_of(request.step)))
    if not case.step and (request.previous_action, request.previous_reward) != (None, None):
        detail = "Step 0 has no `previous_action` or `previous_reward`. Give a later `step`."
        raise Invalid("invalid_request", detail)
    if request.previous_action is not None:
        case.previous_action = problem.actions.require(request.previous_action, "action")
    if (reward := request.previous_reward) is not None and not problem.reward.admits(reward):
        detail = f"`previous_reward` is {reward:.15g}; it must be {problem.reward}."
        raise Invalid("reward_out_of_range", detail)
    case.previous_reward = reward
    return case


def case_odds(problem: ProblemSpec, agent: DecisionMaker, request: OddsIn) -> ObservationPolicy:
    """Estimate each action's probability and value, for one context with features.

    The caller must not change `agent` during the call.
    """
    case = case_of(problem, request)
    if not problem.features:
        detail = Message(
            "The problem has no features. See the policy {how}.", how=Operation("get_policy")
        )
        raise Invalid("no_features", detail)
    return _evaluate(problem, agent, [case], case.step, PolicyQuery(allowed=case.allowed))[0][0]


def _evaluate(
    problem: ProblemSpec, agent: DecisionMaker, cases: Sequence[Case], step: int, query: PolicyQuery
) -> tuple[list[ObservationPolicy], int]:
    """Return the estimates for each context, and the number of posterior draws that were made."""
    scores, values = agent.learner.assess(cases, step, query.draws, query.seconds)
    draws, actions = len(scores), range(len(problem.actions))
    available = problem.shape.available[[case.observation for case in cases]]
    offered = available & np.isin(actions, list(query.allowed or actions))
    unretired = offered & ~np.isin(actions, list(agent.retired))
    offered = np.where(unretired.any(axis=1, keepdims=True), unretired, offered)
    if agent.settings.mode == "safe":
        servable = agent.safety.servable[[case.observation for case in cases]]
        has_logs = (servable & offered).any(axis=1, keepdims=True)
        rankings, sign = agent.safe_rankings(cases), problem.shape.sign
        merits = sign * agent.safe_values(cases, rankings) if agent.price else -rankings.argsort()
        scores = np.where(has_logs, merits, sign * values[0])[None]
    if agent.price:
        # Cases that are tied at the price get the action at random.
        ties = _TIES_TRIED if len(scores) == 1 else len(scores)
        raised = 1 + TIE_BREAK * (np.arange(ties)[:, None, None] + 0.5) / ties
        scores = scores - agent.prices / raised
    scores = np.where(offered, scores, -np.inf)
    is_best = scores == scores.max(axis=2, keepdims=True)
    probabilities = (is_best / is_best.sum(axis=2, keepdims=True)).mean(axis=0)
    figures = np.stack([probabilities, *values], axis=-1).tolist()
    return [
        ObservationPolicy(
            problem.observations[case.observation],
            [ActionOdds(problem.actions[a], *rows[a]) for a in np.flatnonzero(flags).tolist()],
        )
        for case, rows, flags in zip(cases, figures, available, strict=True)
    ], draws
