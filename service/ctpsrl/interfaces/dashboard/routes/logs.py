"""The page of a problem's datasets and uploads, and its forms."""

from typing import Annotated

from fastapi import Path, Query, Request, Response
from pydantic import Field

from ctpsrl.app.catalog import datasets, overview, problems, uploads
from ctpsrl.domain import limits
from ctpsrl.domain.declaration import DatasetChange, ProblemChange
from ctpsrl.domain.fields import LARGEST_ID
from ctpsrl.domain.pagination import PageRequest
from ctpsrl.interfaces.dashboard.access import own_path
from ctpsrl.interfaces.dashboard.forms import (
    choice_in,
    constraints_in,
    constraints_typed,
    costs_in,
    feature_uses_in,
    metrics_in,
    reward_in,
)
from ctpsrl.interfaces.dashboard.page_routes import (
    PROBLEM,
    TheForm,
    go_to,
    page_router,
    unless_gone,
)
from ctpsrl.interfaces.dashboard.templating import render
from ctpsrl.interfaces.http.guarded_routes import TheContext
from ctpsrl.interfaces.http.parameters import PathName

router = page_router()

_UPLOADS_A_PAGE = 20

Position = Annotated[int, Query(ge=0, le=LARGEST_ID)]
Uploads = Annotated[
    list[Annotated[int, Field(ge=1, le=LARGEST_ID)]] | None, Query(max_length=limits.DATASETS)
]


@router.get(PROBLEM + "/logs")
def logs_page(
    request: Request,
    context: TheContext,
    problem: PathName,
    after: Position = 0,
    stored: Uploads = None,
    repeat: Uploads = None,
) -> Response:
    """Show the logs, with receipts for the uploads that were just `stored` or a `repeat`."""
    wanted = sorted({*(stored or ()), *(repeat or ())})
    receipts = [
        upload
        for number in wanted
        for upload in uploads.list_uploads(context, problem, PageRequest(1, number - 1)).items
        if upload.upload == number
    ]
    definition = problems.problem_definition(context, problem)[1]
    return render(
        request,
        "logs.html",
        problem=problem,
        definition=definition,
        constraints=constraints_typed(definition),
        datasets=datasets.list_datasets(context, problem, PageRequest()).items,
        coverage=overview.coverage(context, problem),
        uploads=uploads.list_uploads(context, problem, PageRequest(_UPLOADS_A_PAGE, after)),
        receipts=receipts,
        is_any_gone=len(receipts) < len(wanted),
        repeats=set(repeat or ()) - set(stored or ()),
    )


@router.post(PROBLEM + "/constraints")
def declare_constraints(context: TheContext, problem: PathName, form: TheForm) -> Response:
    problems.problem_definition(context, problem)
    problems.put_problem(context, problem, constraints_in(form))
    return go_to(f"/problems/{problem}/logs")


@router.post(PROBLEM + "/costs")
def declare_costs(context: TheContext, problem: PathName, form: TheForm) -> Response:
    problems.problem_definition(context, problem)
    problems.put_problem(context, problem, costs_in(form))
    return go_to(own_path(form.get("next", f"/problems/{problem}/logs")))


@router.post(PROBLEM + "/metrics")
def declare_metrics(context: TheContext, problem: PathName, form: TheForm) -> Response:
    problems.problem_definition(context, problem)
    problems.put_problem(context, problem, ProblemChange(metrics=metrics_in(form)))
    return go_to(f"/problems/{problem}/logs")


@router.post(PROBLEM + "/features")
def declare_features(context: TheContext, problem: PathName, form: TheForm) -> Response:
    definition = problems.problem_definition(context, problem)[1]
    problems.put_problem(context, problem, feature_uses_in(form, definition))
    return go_to(f"/problems/{problem}/logs")


@router.post(PROBLEM + "/reward")
def widen_reward(context: TheContext, problem: PathName, form: TheForm) -> Response:
    problems.widen_reward(context, problem, reward_in(form))
    return go_to(f"/problems/{problem}/logs")


@router.post(PROBLEM + "/datasets/{dataset}")
def declare_dataset(
    context: TheContext, problem: PathName, dataset: PathName, form: TheForm
) -> Response:
    confounded = choice_in(form, "confounded", "yes", "no") == "yes"
    # The form shows the present gamma, so an empty one has been cleared.
    gamma = (form["gamma"].strip() or "none") if "gamma" in form else None
    change = DatasetChange.typed(confounded, gamma)
    # A page that is out of date must not bring a deleted dataset back.
    datasets.get_dataset(context, problem, dataset)
    datasets.put_dataset(context, problem, dataset, change)
    return go_to(f"/problems/{problem}/logs")


@router.post(PROBLEM + "/datasets/{dataset}/delete")
def delete_dataset(context: TheContext, problem: PathName, dataset: PathName) -> Response:
    with unless_gone("dataset_not_found"):
        datasets.delete_dataset(context, problem, dataset)
    return go_to(f"/problems/{problem}/logs")


@router.post(PROBLEM + "/uploads/{upload}/withdraw")
def withdraw_upload(
    context: TheContext, problem: PathName, upload: Annotated[int, Path(ge=1, le=LARGEST_ID)]
) -> Response:
    with unless_gone("upload_not_found"):
        uploads.withdraw_upload(context, problem, upload)
    return go_to(f"/problems/{problem}/logs")
