"""The fields of a form that set a limit, for a stored policy or for an agent."""

from starlette.datastructures import QueryParams

from ctpsrl.domain.action_limit import Limit
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.interfaces.dashboard.forms import choice_in, number_in


def limit_in(form: QueryParams) -> Limit | None:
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


def limit_typed(problem: ProblemSpec, given: Limit | None) -> QueryParams:
    """Return the form's values for a limit: the inverse of `limit_in`."""
    limit, costly = given or {}, [problem.actions[action] for action, _ in problem.costs]
    fields = {
        "limit": "cost" if "cost" in limit else "share" if limit else "none",
        "percent": f"{100 * limit['share']:.15g}" if "share" in limit else "",
        "cost": f"{limit['cost']:.15g}" if "cost" in limit else "",
    }
    named = (problem.actions.require(each, "action") for each in limit.get("actions", costly))
    return QueryParams([*fields.items(), *(("limited", problem.actions[each]) for each in named)])
