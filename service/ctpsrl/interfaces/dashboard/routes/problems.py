"""The list of problems, and the forms that create and delete one."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated

from fastapi import Query, Request, Response

from ctpsrl.app.catalog import overview, problems
from ctpsrl.app.context import Context
from ctpsrl.app.keys import Grant, Role
from ctpsrl.domain.errors import Conflict, Invalid, NotFound, Refusal
from ctpsrl.domain.fields import LARGEST_ID
from ctpsrl.domain.pagination import PageRequest
from ctpsrl.interfaces.dashboard.forms import name_in, problem_in
from ctpsrl.interfaces.dashboard.page_routes import (
    PROBLEM,
    TheForm,
    go_to,
    page_router,
    unless_gone,
    wants_part,
)
from ctpsrl.interfaces.dashboard.templating import render
from ctpsrl.interfaces.http.guarded_routes import TheContext, TheGrant, needs
from ctpsrl.interfaces.http.parameters import PathName

router = page_router()

_PROBLEMS_A_PAGE = 50


@router.get("/", openapi_extra=needs(Role.READ, any_problem=True))
def problems_page(
    request: Request,
    context: TheContext,
    grant: TheGrant,
    after: Annotated[int, Query(ge=0, le=LARGEST_ID)] = 0,
) -> Response:
    page = problems.list_problems(context, PageRequest(_PROBLEMS_A_PAGE, after), grant.problem)
    listed = []
    for problem in page.items:
        with suppress(NotFound):
            listed.append((problem, overview.problem_summary(context, problem.name)))
    return render(request, "problems.html", listed=listed, next=page.next)


def require_new_problem(context: Context, grant: Grant, name: str) -> None:
    """Refuse a name that is in use, since declaring it again would append labels for ever."""
    grant.require(Role.ADMIN, name)
    try:
        problems.problem_definition(context, name)
    except NotFound:
        return
    raise Conflict("problem_exists", f"There is a problem {name!r} already. Choose another name.")


def _form_page(request: Request, typed: Mapping[str, str], refusal: Refusal | None) -> Response:
    status = refusal.status if refusal else 200
    return render(request, "new_problem.html", status, typed=typed, refusal=refusal)


@router.get("/new", openapi_extra=needs(Role.ADMIN, any_problem=True))
def new_problem_page(request: Request, grant: TheGrant) -> Response:
    return _form_page(request, {"name": grant.problem or ""}, None)


@router.post("/new", openapi_extra=needs(Role.ADMIN, any_problem=True))
def create_problem(
    request: Request, context: TheContext, grant: TheGrant, form: TheForm
) -> Response:
    try:
        name = name_in(form, "name", "problem")
        require_new_problem(context, grant, name)
        problems.put_problem(context, name, problem_in(form))
    except Refusal as refusal:
        if wants_part(request):
            raise
        return _form_page(request, form, refusal)
    return go_to(f"/problems/{name}/logs")


@router.get(PROBLEM)
def open_problem(context: TheContext, problem: PathName) -> Response:
    page = "bounds" if overview.problem_summary(context, problem).rows else "logs"
    return go_to(f"/problems/{problem}/{page}")


@router.post(PROBLEM + "/delete")
def delete_problem(context: TheContext, problem: PathName, form: TheForm) -> Response:
    if form.get("name", "").strip() != problem:
        raise Invalid("not_confirmed", f"Nothing was deleted. To confirm, type {problem!r}.")
    with unless_gone("problem_not_found"):
        problems.delete_problem(context, problem)
    return go_to("/")
