"""The pages of stored policies, and the forms that fit and delete them."""

from contextlib import suppress
from dataclasses import asdict
from typing import cast

from fastapi import Request, Response
from starlette.datastructures import QueryParams

from ctpsrl.app.catalog import datasets, problems
from ctpsrl.app.context import Context
from ctpsrl.app.targeting import policies
from ctpsrl.domain import limits
from ctpsrl.domain.errors import Conflict, NotFound, Refusal
from ctpsrl.domain.pagination import PageRequest
from ctpsrl.domain.policy_settings import PolicyIn
from ctpsrl.interfaces.dashboard.forms import name_in
from ctpsrl.interfaces.dashboard.page_routes import (
    PROBLEM,
    TheForm,
    download,
    go_to,
    page_router,
    unless_gone,
    wants_part,
)
from ctpsrl.interfaces.dashboard.targeting_form import settings_in, settings_typed
from ctpsrl.interfaces.dashboard.templating import render
from ctpsrl.interfaces.http.guarded_routes import TheContext
from ctpsrl.interfaces.http.parameters import PathName
from ctpsrl.reports.targeting.records import PolicyView
from ctpsrl_client import types
from ctpsrl_client.display.policy_html import policy_document, policy_html
from ctpsrl_client.display.policy_view import recommended_instead, verdict_of

router = page_router()

_TARGETING = PROBLEM + "/targeting"
POLICY = _TARGETING + "/{policy}"
_ALL = PageRequest(limits.POLICIES, most_bytes=limits.POLICIES * limits.PAGE_BYTES)


def _info(policy: PolicyView) -> types.PolicyInfo:
    return cast(types.PolicyInfo, asdict(policy))


def _page(
    request: Request,
    context: Context,
    problem: str,
    policy: PolicyView | None,
    typed: QueryParams | None = None,
    refusal: Refusal | None = None,
) -> Response:
    """Show one policy, or else the list of them. The form shows what was `typed`, if anything."""
    definition = problems.problem_definition(context, problem)[1]
    stored = datasets.list_datasets(context, problem, PageRequest()).items
    if typed is None:
        typed = settings_typed(definition, [each.name for each in stored], policy or PolicyIn())
    values: dict[str, object]
    if policy:
        info = _info(policy)
        values = {"answer": policy_html(info, "page"), "instead": recommended_instead(info)}
    else:
        listed = policies.list_policies(context, problem, _ALL).items
        values = {"listed": [(each, verdict_of(_info(each))) for each in listed]}
    return render(
        request,
        "policy.html" if policy else "policies.html",
        refusal.status if refusal else 200,
        problem=problem,
        definition=definition,
        datasets=stored,
        used=[each for each in stored if each.name in typed.getlist("dataset")],
        policy=policy,
        typed=typed,
        refusal=refusal,
        most_depth=limits.RULE_DEPTH,
        **values,
    )


def _new_name(context: Context, problem: str, form: QueryParams) -> str:
    """Refuse a name that is in use, since another system may be assigning actions with it."""
    name = name_in(form, "name", "policy")
    with suppress(NotFound):
        policies.get_policy(context, problem, name)
        detail = f"There is a policy {name!r} already. Open it to change it, or use another name."
        raise Conflict("policy_exists", detail)
    return name


def _fit(
    request: Request, context: Context, problem: str, old: PolicyView | None, form: QueryParams
) -> Response:
    stored = [each.name for each in datasets.list_datasets(context, problem, PageRequest()).items]
    try:
        name = old.name if old else _new_name(context, problem, form)
        policies.put_policy(context, problem, name, settings_in(form, stored, old))
    except Refusal as refusal:
        if wants_part(request):
            raise
        return _page(request, context, problem, old, form, refusal)
    return go_to(f"/problems/{problem}/targeting/{name}")


@router.get(_TARGETING)
def policies_page(request: Request, context: TheContext, problem: PathName) -> Response:
    first = policies.list_policies(context, problem, PageRequest(1))
    if first.items and not first.next and "all" not in request.query_params:
        return go_to(f"/problems/{problem}/targeting/{first.items[0].name}")
    return _page(request, context, problem, None)


@router.post(_TARGETING)
def create_policy(
    request: Request, context: TheContext, problem: PathName, form: TheForm
) -> Response:
    return _fit(request, context, problem, None, form)


@router.get(POLICY)
def policy_page(
    request: Request,
    context: TheContext,
    problem: PathName,
    policy: PathName,
    as_file: bool = False,
) -> Response:
    found = policies.get_policy(context, problem, policy)
    if as_file:
        return download(policy_document(problem, _info(found), "page"), problem, policy)
    return _page(request, context, problem, found)


@router.post(POLICY)
def change_policy(
    request: Request, context: TheContext, problem: PathName, policy: PathName, form: TheForm
) -> Response:
    return _fit(request, context, problem, policies.get_policy(context, problem, policy), form)


@router.post(POLICY + "/refit")
def refit_policy(context: TheContext, problem: PathName, policy: PathName) -> Response:
    # A page that is out of date must not bring a deleted policy back.
    policies.get_policy(context, problem, policy)
    policies.put_policy(context, problem, policy, {})
    return go_to(f"/problems/{problem}/targeting/{policy}")


@router.post(POLICY + "/delete")
def delete_policy(context: TheContext, problem: PathName, policy: PathName) -> Response:
    with unless_gone("policy_not_found"):
        policies.delete_policy(context, problem, policy)
    return go_to(f"/problems/{problem}/targeting", all=1)
