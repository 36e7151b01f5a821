"""Parsing of form fields into the API's request bodies, so that the same checks apply."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from starlette.datastructures import QueryParams

from ctpsrl.domain import limits
from ctpsrl.domain.declaration import ProblemChange, available_labels
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.live_requests import OddsIn
from ctpsrl.domain.problem import NAME_PATTERN, Goal, Metric, ProblemSpec
from ctpsrl.domain.requests import AgentIn, ProblemIn
from ctpsrl.domain.validation import parse_body
from ctpsrl.ingest.importer.available import available_specs, parse_available
from ctpsrl.ingest.importer.costs import parse_costs
from ctpsrl.ingest.importer.metrics import parse_metrics
from ctpsrl.ingest.validation_errors import shown

_NO_LIMIT = "no limit"
_ACTIONS_LISTED = 8
_NAME_RULE = "up to 64 letters, digits, dots, hyphens and underscores, with a letter or digit first"


def name_in(form: QueryParams, field: str, kind: str) -> str:
    name = form.get(field, "").strip()
    if not re.fullmatch(NAME_PATTERN, name):
        raise Invalid("invalid_request", f"The {kind} needs a name of {_NAME_RULE}.")
    return name


def choice_in(form: QueryParams, field: str, *choices: str) -> str:
    if (chosen := form.get(field, "")) not in choices:
        raise Invalid("invalid_request", f"The form's {field} must be {' or '.join(choices)}.")
    return chosen


def number_in(text: str, what: str, example: str = "0.5") -> float:
    try:
        return float(text)
    except ValueError:
        detail = f"{what} must be a number such as {example}, and {shown(text)} is not."
        raise Invalid("invalid_request", detail) from None


def reward_in(form: QueryParams) -> ProblemChange:
    return parse_body(ProblemIn, {"reward": _reward(form)}).change()


def _reward(form: QueryParams) -> dict[str, Any]:
    if choice_in(form, "reward", "values", "range") == "range":
        ends = {"min": "The least reward", "max": "The greatest reward"}
        return {end: number_in(form.get(end, ""), what) for end, what in ends.items()}
    # A comma separates values only before a space, so that a decimal comma (0,5) is refused.
    texts = re.split(r"[,;]?\s+|;", form.get("values", "").strip())
    return {"values": [number_in(text, "With spaces between them, each reward") for text in texts]}


def _labels(form: QueryParams, field: str) -> list[str] | None:
    return [line.strip() for line in form.get(field, "").splitlines() if line.strip()] or None


def horizon_in(form: QueryParams) -> int | None:
    if not (text := form.get("horizon", "").strip()):
        return None
    if not re.fullmatch(r"[0-9]{1,4}", text) or not 1 <= int(text) <= limits.HORIZON:
        detail = f"The horizon must be a whole number from 1 to {limits.HORIZON:,}."
        raise Invalid("invalid_request", detail)
    return int(text)


def goal_in(form: QueryParams) -> Goal:
    return "min" if form.get("goal") == "min" else "max"


def missing_reward_in(form: QueryParams) -> float | None:
    if not (text := form.get("missing_reward", "").strip()):
        return None
    if not abs(number := number_in(text, "What an empty reward means")) <= limits.REWARD_MAGNITUDE:
        detail = f"What an empty reward means must be within ±{limits.REWARD_MAGNITUDE:g}."
        raise Invalid("invalid_request", detail)
    return number


def gamma_in(text: str) -> float | None:
    """Parse a gamma. None means that each dataset keeps its declared gamma."""
    if not (text := text.strip()):
        return None
    if text.casefold() == _NO_LIMIT:
        return math.inf
    if not (gamma := number_in(text, f"Gamma, unless it is “{_NO_LIMIT}”,", "1.5")) >= 1:
        raise Invalid("invalid_request", "Gamma must be 1 or more. 1 means no hidden bias.")
    return gamma


def gamma_text(gamma: float | None) -> str:
    return "" if gamma is None else _NO_LIMIT if gamma == math.inf else f"{gamma:.15g}"


def share_in(text: str) -> float:
    """Parse a share of the traffic that is typed in percent."""
    if not 0 <= (percent := number_in(text, "The share", "10")) <= 100:
        raise Invalid("invalid_request", "The share must be from 0 to 100.")
    return percent / 100


def traffic_in(form: QueryParams) -> dict[str, Any]:
    """Parse an agent's traffic settings."""
    share = share_in(form.get("percent", ""))
    given = {"traffic": share, "default_action": form.get("default_action") or None}
    given["halt_on_harm"] = "halt_on_harm" in form
    return parse_body(AgentIn, given).model_dump(exclude_unset=True)


def guardrails_in(form: QueryParams) -> dict[str, Any]:
    """Parse an agent's guardrails. A metric whose field is empty has none."""
    typed = zip(form.getlist("metric"), form.getlist("harm"), strict=False)
    guardrails = {
        name: number_in(text, f"The tolerated harm in {name!r}", "0.002")
        for name, text in typed
        if text.strip()
    }
    return parse_body(AgentIn, {"guardrails": guardrails}).model_dump(exclude_unset=True)


def context_in(
    problem: ProblemSpec,
    observation: str,
    fields: Mapping[str, str],
    step: int,
    previous: Mapping[str, str],
) -> OddsIn:
    kinds = dict(problem.features)
    features: dict[str, str | float | None] = {
        name: number_in(text, f"The feature {name!r}") if kinds[name] == "number" else text
        for name, text in fields.items()
        if text.strip()
    }
    body: dict[str, object] = {"observation": observation, "features": features, "step": step}
    if step:
        reward = previous["previous_reward"].strip()
        body["previous_action"] = previous["previous_action"] or None
        body["previous_reward"] = number_in(reward, "The previous reward") if reward else None
    return parse_body(OddsIn, body)


def problem_in(form: QueryParams) -> ProblemChange:
    """Parse a problem's declaration. Each label is on a line of its own."""
    body = {
        "observations": _labels(form, "observations"),
        "actions": _labels(form, "actions"),
        "horizon": horizon_in(form) or 1,
        "reward": _reward(form),
        "goal": goal_in(form),
        "costs": costs_in(form).costs,
    }
    change = parse_body(ProblemIn, body | _constraints(form)).change()
    return replace(change, metrics=metrics_in(form))


def metrics_in(form: QueryParams) -> list[Metric]:
    """Parse the field of `parts/metric_field.html`."""
    return parse_metrics(_labels(form, "metrics") or ())


def constraints_in(form: QueryParams) -> ProblemChange:
    """Parse only `returns` and `available`. An empty field removes its constraint."""
    return parse_body(ProblemIn, _constraints(form)).change()


def costs_in(form: QueryParams) -> ProblemChange:
    """Parse only the field of `parts/costs.html`. An empty one removes all costs."""
    return parse_body(ProblemIn, {"costs": parse_costs(_labels(form, "costs") or ())}).change()


def costs_typed(problem: ProblemSpec) -> str:
    """Return the text of that field. If the actions are few, the free ones are listed too."""
    costs, is_short = problem.shape.action_costs.tolist(), len(problem.actions) <= _ACTIONS_LISTED
    each = zip(problem.actions, costs, strict=True)
    return "\n".join(f"{action} = {cost:.15g}" for action, cost in each if cost or is_short)


def feature_uses_in(form: QueryParams, problem: ProblemSpec) -> ProblemChange:
    """Parse which features are ticked. They are sent by index, since a name can be long."""

    def ticked(field: str) -> list[str]:
        indices = set(form.getlist(field))
        return [name for k, name in enumerate(problem.feature_names) if str(k) in indices]

    return ProblemChange(known_beforehand=ticked("known"), removed_features=ticked("removed"))


def _constraints(form: QueryParams) -> dict[str, Any]:
    ends = {"min": "The least return", "max": "The greatest return"}
    texts = {end: form.get(f"returns_{end}", "").strip() for end in ends}
    returns = {end: number_in(texts[end], ends[end]) for end in ends if any(texts.values())}
    available = parse_available(_labels(form, "available") or ())
    return {"returns": returns or None, "available": available}


def constraints_typed(problem: ProblemSpec) -> dict[str, object]:
    """Return the form's values for a problem's constraints: the inverse of `constraints_in`."""
    least, most = problem.returns or ("", "")
    available = "\n".join(available_specs(available_labels(problem)))
    return {"returns_min": least, "returns_max": most, "available": available}
