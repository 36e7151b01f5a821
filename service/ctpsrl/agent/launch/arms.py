"""Which arm an episode is in, and what each arm serves."""

from ctpsrl.agent.decision_requests import DecisionContext
from ctpsrl.agent.launch.assignment import chance, choose_with_floor, place_of
from ctpsrl.agent.records import Arm, Decision, Plan, Votes
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import ProblemSpec


def arm_of(salt: str, seed: int | None, unit: str | None, number: int, traffic: float) -> Arm:
    """`number` counts the agent's episodes."""
    if traffic in (0, 1):
        return "agent" if traffic else "baseline"
    place = chance(seed, "arm", number) if unit is None else place_of(salt, unit)
    return "agent" if place < traffic else "baseline"


def baseline_of(
    problem: ProblemSpec, settings: AgentSettings, question: DecisionContext, is_needed: bool
) -> int | None:
    """It is needed whichever arm the episode gets, so that a caller's mistake shows at once."""
    baseline, field = question.baseline, "baseline"
    if baseline is None and settings.uses_baseline:
        detail = "The agent `uses_baseline`, so a request needs a `baseline`: the staff's pick."
        raise Invalid("baseline_required", detail)
    if baseline is None and is_needed:
        if settings.default_action is None or question.fallback:
            raise Invalid(
                "baseline_required",
                "The agent does not decide all the traffic, so a request needs a `baseline`: the "
                "action that you would take without it. Or give the agent a `default_action`.",
            )
        baseline, field = problem.actions.find(settings.default_action), "default_action"
    if baseline is not None and question.offered is not None and baseline not in question.offered:
        raise Invalid(
            "baseline_not_allowed",
            f"The `{field}` is {problem.actions[baseline]!r}, which is not allowed or not "
            "available here. Give a `baseline` that is.",
        )
    return baseline


def apply_floor(
    decision: Decision, offered: frozenset[int] | None, plan: Plan, settings: AgentSettings
) -> None:
    rankings = (
        plan.rankings if isinstance(plan, Votes) else [plan.at(decision.step, decision.observation)]
    )
    luck = chance(settings.seed, "floor", decision.number)
    decision.action, decision.probability, decision.source = choose_with_floor(
        rankings, offered, settings.min_probability, luck
    )


def serve_baseline(decision: Decision, baseline: int) -> None:
    if decision.arm == "agent":
        decision.recommended = decision.action
    decision.arm, decision.action, decision.probability = "baseline", baseline, 1.0


def fall_back(decision: Decision, baseline: int) -> None:
    """No arm was served, so an episode that begins thus tells nothing of the lift."""
    serve_baseline(decision, baseline)
    decision.source = "fallback"
    if not decision.step:
        decision.traffic = None
