"""What the logs tell."""

from typing import Annotated

from fastapi import Query, Request

from ctpsrl.api.parameters import Observations, PathName, Step, ThePage, TheSelection
from ctpsrl.api.routing import PROBLEM, TheContext, needs, new_router
from ctpsrl.report.pages import BoundsPage, EvaluationPage, ReportPage
from ctpsrl.schemas import LARGEST_ID, EvaluationIn, require_version_alone
from ctpsrl.services.catalog import answers
from ctpsrl.services.keys import Role

router = new_router("What the logs tell")


@router.get(PROBLEM + "/bounds")
def get_bounds(
    request: Request,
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
    """One item for each observation and action: the datasets' intersection, and each one's own."""
    if version is None:
        consulted = answers.consult(context, problem, selection)
    else:
        require_version_alone(request.query_params.keys())
        consulted = answers.consult_version(context, problem, version)
    return consulted.bounds_page(observations or (), page)


@router.get(PROBLEM + "/report")
def get_report(
    context: TheContext,
    problem: PathName,
    selection: TheSelection,
    page: ThePage,
    observations: Observations = None,
    step: Step = 0,
) -> ReportPage:
    """What the logs alone decide: value intervals, actions ruled out, and advice."""
    consulted = answers.consult(context, problem, selection)
    findings = answers.findings_at(context, consulted, step)
    return consulted.report_page(findings, observations or (), page)


@router.post(PROBLEM + "/evaluations", openapi_extra=needs(Role.READ))
def evaluate_policy(
    context: TheContext,
    problem: PathName,
    body: EvaluationIn,
    selection: TheSelection,
    page: ThePage,
) -> EvaluationPage:
    """The interval that holds a policy's value, from each observation as the start."""
    return answers.consult(context, problem, selection).evaluation_page(body.policy, page)
