"""The form that shows what an agent with features would do in a given context."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ctpsrl.agent.action_probabilities import ActionOdds
from ctpsrl.agent.decision_log import AuditEntry
from ctpsrl.app.agents import lifecycle
from ctpsrl.app.context import Context
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.interfaces.dashboard.forms import context_in

_FIELDS_SHOWN = 30
_ACTIONS_SHOWN = 25


@dataclass(frozen=True)
class Prediction:
    """The form's values, with the likeliest actions and the segment, or else an error."""

    observation: str
    fields: dict[str, str]
    actions: list[ActionOdds]
    segment: str = ""
    error: str | None = None


def predict(
    context: Context,
    problem: str,
    agent: str,
    definition: ProblemSpec,
    query: Mapping[str, str],
    recent: Sequence[AuditEntry],
    wanted: Sequence[str],
    step: int = 0,
) -> Prediction:
    """Predict for the context in `query`, or else for that of the latest decision.

    The first of the `wanted` features get a field in the form.
    """
    declared = set(definition.feature_names)
    shown = [name for name in wanted if name in declared][:_FIELDS_SHOWN]
    names = [name for name in definition.feature_names if name in shown]
    if "try" in query or not recent:
        observation = query.get("observation") or definition.observations[0]
        fields = {name: query.get(f"f.{name}", "") for name in names}
    else:
        observation, latest = recent[0].observation, recent[0].features or {}
        fields = {name: _text(latest.get(name, "")) for name in names}
    try:
        given = context_in(definition, observation, fields, step)
        odds = lifecycle.get_odds(context, problem, agent, given)
    except Invalid as error:
        return Prediction(observation, fields, [], error=error.detail)
    sign = definition.shape.sign
    likeliest = sorted(odds.actions, key=lambda each: (-each.probability, -sign * each.value))
    return Prediction(observation, fields, likeliest[:_ACTIONS_SHOWN], odds.observation)


def _text(value: str | float) -> str:
    return value if isinstance(value, str) else repr(value).removesuffix(".0")
