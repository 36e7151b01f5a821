"""Assign episodes to the agent's arm or the baseline's, and serve the baseline action."""

import math
from collections.abc import Sequence

from ctpsrl.agent.decision_requests import DecisionContext
from ctpsrl.agent.launch.assignment import choose_with_floor, place_of, uniform
from ctpsrl.agent.records import Arm, Decision
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.jit import Floats
from ctpsrl.learners.base import Ranking
from ctpsrl_client.messages import Message, Option


def arm_of(salt: str, seed: int | None, unit: str | None, number: int, traffic: float) -> Arm:
    """Choose an arm by hashing the unit or, if there is no unit, the episode's `number`."""
    if traffic in (0, 1):
        return "agent" if traffic else "baseline"
    position = uniform(seed, "arm", number) if unit is None else place_of(salt, unit)
    return "agent" if position < traffic else "baseline"


def baseline_of(
    problem: ProblemSpec, settings: AgentSettings, context: DecisionContext, is_needed: bool
) -> int | None:
    """Return the request's baseline action, or else the default action if it may be served.

    Both arms check it, so that a mistake shows at once.
    """
    baseline, offered, field = context.baseline, context.offered, "baseline"
    if baseline is None and settings.uses_baseline:
        detail = "The agent `uses_baseline`, so a request needs a `baseline`: the staff's choice."
        raise Invalid("baseline_required", detail)
    if baseline is None and settings.default_action is not None and not context.fallback:
        baseline, field = problem.actions.find(settings.default_action), "default_action"
    if baseline is None and is_needed:
        raise Invalid(
            "baseline_required",
            "The traffic is split, so a request needs a `baseline`: the action that you would take "
            "without the agent. "
            + Message("Or set the agent's {option}.", option=Option("default_action")),
        )
    if baseline is None or offered is None or baseline in offered:
        return baseline
    if context.baseline is None and not is_needed:
        return None
    raise Invalid(
        "baseline_not_allowed",
        f"The `{field}` is {problem.actions[baseline]!r}, which is not allowed or not available "
        "here. Give a `baseline` that is.",
    )


def usual_action(rows: Floats, observation: int, offered: frozenset[int] | None) -> int:
    """Return the offered action that the logs took most often, or the first if they took none.

    `rows` counts the logged rows by declared observation and action.
    """
    here, anywhere = rows[observation], rows.sum(0)
    return max(sorted(offered or range(len(here))), key=lambda a: (here[a], anywhere[a]))


def choose(
    decision: Decision,
    offered: frozenset[int] | None,
    rankings: Sequence[Ranking],
    floor: float,
    seed: int | None,
) -> None:
    """Set the decision's action. Each offered one gets at least the probability `floor`."""
    actions, expected = rankings[0].actions, rankings[0].expected
    if floor:
        number = uniform(seed, "floor", decision.number)
        decision.action, decision.probability, decision.source = choose_with_floor(
            rankings, offered, floor, number
        )
    else:
        decision.action = (
            actions[0] if offered is None else next(a for a in actions if a in offered)
        )
    if expected is not None:
        reward = expected[decision.action]
        decision.expected = None if math.isnan(reward) else reward


def serve_baseline(decision: Decision, baseline: int) -> None:
    if decision.arm == "agent":
        decision.recommended = decision.action
    decision.arm, decision.action, decision.probability = "baseline", baseline, 1.0


def fall_back(decision: Decision, baseline: int) -> None:
    """Record that the caller served the baseline. At step 0, the episode leaves the lift."""
    serve_baseline(decision, baseline)
    decision.source = "fallback"
    if not decision.step:
        decision.traffic = None
