"""What the logs tell."""

import hashlib
from typing import Annotated

from fastapi import Body, Query, Request, Response
from pydantic import Field

from ctpsrl.app.catalog import analysis
from ctpsrl.app.keys import Role
from ctpsrl.domain import limits
from ctpsrl.domain.requests import (
    LARGEST_ID,
    CaseIn,
    ComparisonIn,
    EvaluationIn,
    require_version_alone,
)
from ctpsrl.interfaces.http.guarded_routes import PROBLEM, TheContext, needs, new_router
from ctpsrl.interfaces.http.parameters import (
    By,
    Datasets,
    Observations,
    PathName,
    Step,
    ThePage,
    TheSelection,
)
from ctpsrl.reports.comparisons.records import Comparison
from ctpsrl.reports.pages import BoundsPage, CaseSegments, EvaluationPage, ReportPage

router = new_router("What the logs tell")


def _name_basis(response: Response, consulted: analysis.Consulted) -> None:
    """Pages belong together if this is equal. `version` does not tell where a `gamma` is tried."""
    basis = repr((consulted.problem_id, consulted.key)).encode()
    response.headers["X-Basis"] = hashlib.sha256(basis).hexdigest()[:16]


@router.get(PROBLEM + "/bounds")
def get_bounds(
    request: Request,
    response: Response,
    context: TheContext,
    problem: PathName,
    selection: TheSelection,
    page: ThePage,
    observations: Observations = None,
    version: Annotated[
        int | None,
        Query(ge=1, le=LARGEST_ID, description="Stored bounds, as the audit names them."),
    ] = None,
) -> BoundsPage:
    """One item for each observation and action: the datasets' intersection, and each one's own.
    Features play no part at horizon 1. Above it, their segments are the observations."""
    if version is None:
        consulted = analysis.consult(context, problem, selection)
    else:
        require_version_alone(request.query_params.keys())
        consulted = analysis.consult_version(context, problem, version)
    _name_basis(response, consulted)
    return consulted.bounds_page(observations or (), page)


@router.get(PROBLEM + "/report")
def get_report(
    response: Response,
    context: TheContext,
    problem: PathName,
    selection: TheSelection,
    page: ThePage,
    observations: Observations = None,
    step: Step = 0,
    by: By = None,
) -> ReportPage:
    """What the logs alone decide: value intervals, actions ruled out, and advice. Where the problem
    has features, an item is a segment, and its `observation` a rule."""
    consulted, findings = analysis.report(context, problem, selection, step, by or ())
    _name_basis(response, consulted)
    return consulted.report_page(findings, observations or (), page)


@router.post(PROBLEM + "/comparisons", openapi_extra=needs(Role.READ))
def compare_policies(
    context: TheContext,
    problem: PathName,
    body: ComparisonIn,
    selection: TheSelection,
    observations: Observations = None,
    by: By = None,
    sequential: Annotated[
        bool, Query(description="An interval that holds however often you look.")
    ] = False,
) -> Comparison:
    """Whether `policy` is better than `against`, over all cases or those at `observation`, and how
    much hidden bias would change that. It stores nothing."""
    policy, against = body.sides()
    return analysis.compare(
        context, problem, policy, against, selection, observations or (), by or (), sequential
    )


@router.post(PROBLEM + "/segments", openapi_extra=needs(Role.READ))
def find_segments(
    context: TheContext,
    problem: PathName,
    body: Annotated[list[CaseIn], Field(max_length=limits.BATCH_ITEMS, fail_fast=True), Body()],
    datasets: Datasets = None,
    by: By = None,
) -> CaseSegments:
    """The segment that each case falls in, in order, as the report names it."""
    return analysis.segments_of(context, problem, datasets, by or (), body)


@router.post(PROBLEM + "/evaluations", openapi_extra=needs(Role.READ))
def evaluate_policy(
    response: Response,
    context: TheContext,
    problem: PathName,
    body: EvaluationIn,
    selection: TheSelection,
    page: ThePage,
) -> EvaluationPage:
    """The interval that holds a policy's value, from each observation as the start. Features play
    no part at horizon 1. Above it, the policy names segments, or labels for all within them."""
    consulted = analysis.consult(context, problem, selection)
    _name_basis(response, consulted)
    return consulted.evaluation_page(body.policy, page)
