"""The form that shows what an agent with features would do in a given context, and why."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ctpsrl.agent.decision_log import AuditEntry
from ctpsrl.app.agents.explanations import Explainer, Prediction
from ctpsrl.domain.errors import Invalid
from ctpsrl.interfaces.dashboard.forms import context_in

_FIELDS_SHOWN = 30
_PREVIOUS = "previous_action", "previous_reward"
# The agent treats all the categories that it does not know alike, so this one stands for them.
_OTHER = "(any other)"


@dataclass(frozen=True)
class CaseForm:
    """The form's values and each category's choices, with a prediction or else an error."""

    observation: str
    step: int
    previous: dict[str, str]
    fields: dict[str, str]
    choices: dict[str, list[str]]
    prediction: Prediction | None
    error: str | None = None


def case_form(
    query: Mapping[str, str],
    recent: Sequence[AuditEntry],
    explainer: Explainer,
    wanted: Sequence[str],
    step: int,
) -> CaseForm:
    """Predict for the context in `query`, or else for that of the latest decision.

    The first of the `wanted` features get a field in the form.
    """
    definition = explainer.problem
    kinds = dict(definition.features)
    shown = [name for name in wanted if name in kinds][:_FIELDS_SHOWN]
    names = [name for name in kinds if name in shown]
    if "try" in query or not (recent and explainer.recent):
        observation = query.get("at") or definition.observations[0]
        fields = {name: query.get(f"f.{name}", "") for name in names}
        previous = {name: query.get(name, "") for name in _PREVIOUS}
    else:
        observation, latest, last = (
            recent[0].observation,
            recent[0].features or {},
            explainer.recent[0],
        )
        action = "" if last.previous_action is None else definition.actions[last.previous_action]
        reward = "" if last.previous_reward is None else _text(last.previous_reward)
        step, previous = recent[0].step, dict(zip(_PREVIOUS, (action, reward), strict=True))
        fields = {name: _text(latest.get(name, "")) for name in names}
    choices = {
        name: list(dict.fromkeys(["", *explainer.categories(name), fields[name], _OTHER]))
        for name in names
        if kinds[name] == "category"
    }
    try:
        prediction = explainer.predict(context_in(definition, observation, fields, step, previous))
    except Invalid as error:
        return CaseForm(observation, step, previous, fields, choices, None, error.detail)
    return CaseForm(observation, step, previous, fields, choices, prediction)


def _text(value: str | float) -> str:
    return value if isinstance(value, str) else repr(value).removesuffix(".0")
