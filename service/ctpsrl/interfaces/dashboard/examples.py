"""Example requests for the page of an agent that has had no traffic."""

import json
import shlex

from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.problem import ProblemSpec

_FEATURES_SHOWN = 5


def first_calls(
    agent_url: str, problem: ProblemSpec, settings: AgentSettings, *, needs_key: bool
) -> str:
    """Return curl commands for one decision and its outcome, with labels quoted for a shell."""
    episode = {"episode": "visit-1", "step": 0}
    outcome = {**episode, "reward": problem.reward.high, "terminated": True}
    decision: dict[str, object] = {**episode, "observation": problem.observations[0]}
    if settings.traffic < 1 or settings.halt_on_harm or settings.uses_baseline:
        offered = problem.offered(0, None) or frozenset(range(len(problem.actions)))
        first = min(offered - settings.retired_actions(problem) or offered)
        decision |= {"baseline": problem.actions[first], "unit": "customer-1"}
    if problem.features:
        shown = problem.features[:_FEATURES_SHOWN]
        decision["features"] = {name: 1 if kind == "number" else "a" for name, kind in shown}
    bodies = {"decisions": decision, "transitions": [outcome]}
    headers = ["-H 'Content-Type: application/json'"]
    if needs_key:
        headers.append('-H "Authorization: Bearer $CTPSRL_API_KEY"')
    return "\n\n".join(
        f"curl {shlex.quote(f'{agent_url}/{route}')} \\\n  {' '.join(headers)} \\\n"
        f"  -d {shlex.quote(json.dumps(body, ensure_ascii=False))}"
        for route, body in bodies.items()
    )
