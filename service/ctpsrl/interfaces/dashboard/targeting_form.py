"""The settings of a stored policy, as the fields of the Targeting page's form."""

from collections.abc import Sequence
from typing import Any

from starlette.datastructures import QueryParams

from ctpsrl.domain.action_limit import Limit
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.policy_settings import PolicyIn
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.domain.validation import parse_body
from ctpsrl.interfaces.dashboard.forms import choice_in, number_in
from ctpsrl.reports.targeting.records import PolicySummary


def settings_in(
    form: QueryParams, datasets: Sequence[str], old: PolicySummary | None
) -> dict[str, Any]:
    """Parse every setting. `datasets` are all the problem's, and `old` is the stored policy."""
    ticked, gamma = form.getlist("dataset"), form.get("gamma", "").strip()
    # Ticking every dataset includes later ones too, unless the policy names exactly these.
    is_all = set(ticked) == set(datasets) != set((old and old.datasets) or ())
    depth = form.get("depth", "")
    body = {
        "form": choice_in(form, "form", "rules", "model"),
        "depth": int(depth) if depth.isdecimal() and len(depth) == 1 else depth,
        "limit": _limit_in(form),
        "gamma": number_in(gamma, "Gamma", "1.5") if gamma else None,
        "datasets": None if is_all else ticked,
    }
    return parse_body(PolicyIn, body).model_dump()


def _limit_in(form: QueryParams) -> Limit | None:
    kind = choice_in(form, "limit", "none", "share", "cost")
    if kind == "cost":
        if not (cost := number_in(form.get("cost", ""), "The greatest mean cost", "0.05")) >= 0:
            raise Invalid("invalid_request", "The greatest mean cost must be 0 or more.")
        return {"cost": cost}
    if kind == "share":
        if not 0 <= (percent := number_in(form.get("percent", ""), "The share", "20")) <= 100:
            raise Invalid("invalid_request", "The share must be from 0 to 100.")
        if not (actions := form.getlist("limited")):
            raise Invalid("invalid_request", "Tick the actions whose share is limited.")
        return {"actions": actions, "share": float(f"{percent / 100:.15g}")}
    return None


def settings_typed(
    problem: ProblemSpec, datasets: Sequence[str], settings: PolicySummary | PolicyIn
) -> QueryParams:
    """Return the form's values for these settings: the inverse of `settings_in`."""
    limit = settings.limit or {}
    costly = [problem.actions[action] for action, _ in problem.costs]
    fields = {
        "form": settings.form,
        "depth": settings.depth,
        "limit": "cost" if "cost" in limit else "share" if limit else "none",
        "percent": f"{100 * limit['share']:.15g}" if "share" in limit else "",
        "cost": f"{limit['cost']:.15g}" if "cost" in limit else "",
        "gamma": f"{settings.gamma:.15g}" if settings.gamma else "",
    }
    used = datasets if settings.datasets is None else settings.datasets
    ticked = [("limited", each) for each in limit.get("actions", costly)]
    return QueryParams([*fields.items(), *ticked, *(("dataset", each) for each in used)])
