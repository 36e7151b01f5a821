"""The settings of a stored policy, as the fields of the Targeting page's form."""

from collections.abc import Sequence
from typing import Any

from starlette.datastructures import QueryParams

from ctpsrl.domain.policy_settings import PolicyIn
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.domain.validation import parse_body
from ctpsrl.interfaces.dashboard.forms import choice_in, number_in
from ctpsrl.interfaces.dashboard.limit_form import limit_in, limit_typed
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
        "limit": limit_in(form),
        "gamma": number_in(gamma, "Gamma", "1.5") if gamma else None,
        "datasets": None if is_all else ticked,
    }
    return parse_body(PolicyIn, body).model_dump()


def settings_typed(
    problem: ProblemSpec, datasets: Sequence[str], settings: PolicySummary | PolicyIn
) -> QueryParams:
    """Return the form's values for these settings: the inverse of `settings_in`."""
    fields = {
        "form": settings.form,
        "depth": settings.depth,
        "gamma": f"{settings.gamma:.15g}" if settings.gamma else "",
    }
    used = datasets if settings.datasets is None else settings.datasets
    limit = limit_typed(problem, settings.limit).multi_items()
    return QueryParams([*fields.items(), *limit, *(("dataset", each) for each in used)])
