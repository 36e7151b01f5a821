"""The routes that analyse a problem's logs."""

import hashlib
from collections.abc import Hashable
from typing import Annotated, TypeVar

from fastapi import Body, Response
from pydantic import Field

from ctpsrl.app.catalog import analysis
from ctpsrl.app.comparisons import compare
from ctpsrl.app.keys import Role
from ctpsrl.domain import limits
from ctpsrl.domain.comparison_requests import ComparisonIn, EvaluationIn
from ctpsrl.domain.live_requests import CaseIn
from ctpsrl.domain.queries import (
    BoundsQuery,
    ComparisonQuery,
    ReportQuery,
    SegmentsQuery,
    Selection,
)
from ctpsrl.interfaces.http.guarded_routes import PROBLEM, TheContext, needs, new_router
from ctpsrl.interfaces.http.parameters import PathName, ThePage, from_query
from ctpsrl.reports.comparisons.records import Comparison
from ctpsrl.reports.pages import BoundsPage, CaseSegments, EvaluationPage, ReportPage

T = TypeVar("T")

router = new_router("Analysis")


def _with_basis(response: Response, page: T, key: Hashable) -> T:
    """Add the header `X-Basis`, which is equal for pages that rest on the same logs."""
    response.headers["X-Basis"] = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
    return page


@router.get(PROBLEM + "/bounds")
def get_bounds(
    response: Response,
    context: TheContext,
    problem: PathName,
    query: Annotated[BoundsQuery, from_query(BoundsQuery)],
    page: ThePage,
) -> BoundsPage:
    """Return the causal bounds of each observation and action: each dataset's own, and their
    intersection. Features play no part at horizon 1. Above it, their segments are the
    observations."""
    return _with_basis(response, *analysis.get_bounds(context, problem, query, page))


@router.get(PROBLEM + "/report")
def get_report(
    response: Response,
    context: TheContext,
    problem: PathName,
    query: Annotated[ReportQuery, from_query(ReportQuery)],
    page: ThePage,
) -> ReportPage:
    """Report what the logs alone decide: intervals for each action's value, the actions that are
    ruled out, and advice. With features, each item is a segment, and its `observation` is a
    rule."""
    return _with_basis(response, *analysis.get_report(context, problem, query, page))


@router.post(PROBLEM + "/comparisons", openapi_extra=needs(Role.READ))
def compare_policies(
    context: TheContext,
    problem: PathName,
    body: ComparisonIn,
    query: Annotated[ComparisonQuery, from_query(ComparisonQuery)],
) -> Comparison:
    """Test whether `policy` is better than `against`, and how much hidden bias would change the
    verdict. Nothing is stored."""
    return compare.compare_policies(context, problem, body.question(), query)


@router.post(PROBLEM + "/segments", openapi_extra=needs(Role.READ))
def find_segments(
    context: TheContext,
    problem: PathName,
    body: Annotated[list[CaseIn], Field(max_length=limits.BATCH_ITEMS, fail_fast=True), Body()],
    query: Annotated[SegmentsQuery, from_query(SegmentsQuery)],
) -> CaseSegments:
    """Return the segment that each context falls in, in order, named as in the report."""
    return analysis.find_segments(context, problem, body, query)


@router.post(PROBLEM + "/evaluations", openapi_extra=needs(Role.READ))
def evaluate_policy(
    response: Response,
    context: TheContext,
    problem: PathName,
    body: EvaluationIn,
    query: Annotated[Selection, from_query(Selection)],
    page: ThePage,
) -> EvaluationPage:
    """Return an interval for a policy's value, starting from each observation. Features play no
    part at horizon 1. Above it, the policy names segments, or a label for all its segments."""
    return _with_basis(response, *analysis.evaluate_policy(context, problem, body, query, page))
