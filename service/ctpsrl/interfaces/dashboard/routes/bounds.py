"""The report's page: its answer, the datasets' intervals and their intersection, and advice."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Annotated, Literal, cast

import numpy as np
from fastapi import Query, Request, Response

from ctpsrl.app.catalog import analysis
from ctpsrl.app.catalog.analysis import SelectedBounds
from ctpsrl.domain.pagination import PageRequest
from ctpsrl.domain.queries import ReportQuery
from ctpsrl.interfaces.dashboard.bounds_chart import BoundsChart, Measure
from ctpsrl.interfaces.dashboard.dataset_selection import TheDatasetSelection
from ctpsrl.interfaces.dashboard.figures import ranked
from ctpsrl.interfaces.dashboard.page_routes import PROBLEM, download, page_router
from ctpsrl.interfaces.dashboard.pagination import PageNumber, matching, paged
from ctpsrl.interfaces.dashboard.policy_fields import fields_of
from ctpsrl.interfaces.dashboard.templating import link, render
from ctpsrl.interfaces.http.guarded_routes import TheContext
from ctpsrl.interfaces.http.parameters import PathName, Step
from ctpsrl.reports.facts import Facts
from ctpsrl.reports.findings import Findings
from ctpsrl_client import types
from ctpsrl_client.display.answer_html import lead_html
from ctpsrl_client.display.markup import tag
from ctpsrl_client.display.report_html import report_document, standings_html
from ctpsrl_client.display.report_view import STANDINGS_SHOWN, most_saved, whole_view

router = page_router()

_OBSERVATIONS_A_PAGE = 10

Show = Literal["all", "conflicts", "decided", "ruled-out", "open"]


def _by_importance(facts: Facts, show: Show) -> list[int]:
    has_conflict = np.asarray(facts.conflict.any(axis=1))
    wanted = {
        "all": np.ones_like(has_conflict),
        "conflicts": has_conflict,
        "decided": facts.decided,
        "ruled-out": np.asarray(facts.ruled_out.any(axis=1)),
        "open": ~facts.decided,
    }[show]
    return [o for o in ranked(has_conflict, facts.rows.sum(axis=1)) if wanted[o]]


def _report(bounds: SelectedBounds, findings: Findings, shown: Sequence[int]) -> types.Report:
    page = bounds.report_page(findings, (), PageRequest(limit=1))
    return cast(types.Report, asdict(replace(page, items=findings.items(shown))))


@router.get(PROBLEM + "/bounds")
def bounds_page(
    request: Request,
    context: TheContext,
    problem: PathName,
    chosen: TheDatasetSelection,
    step: Step = 0,
    measure: Measure = "return",
    show: Show = "all",
    search: Annotated[str, Query(alias="q")] = "",
    observation: str | None = None,
    page: PageNumber = 1,
    as_file: bool = False,
) -> Response:
    """Show the report. With `observation`, show only that one, and page through its actions."""
    page_with = partial(
        render, request, "bounds.html", **chosen.form, step=step, measure=measure, show=show
    )
    if not chosen.has_logs:
        return page_with(findings=None)
    query = ReportQuery.model_construct(**dict(chosen.selection), step=step, by=chosen.by)
    bounds, findings = analysis.report_findings(context, problem, query)
    definition, facts = bounds.problem.declared, findings.facts
    if observation is None:
        names = [facts.naming.short(label) for label in facts.problem.observations]
        found = matching(names, _by_importance(facts, show), search)
    else:
        found = list(findings.among([observation])[:1])
    if as_file:
        report = _report(bounds, findings, found[: most_saved(len(definition.actions))])
        document = report_document(whole_view(problem, report, len(found)), report, "page")
        return download(document, problem, "report")
    if definition.horizon == 1:
        measure = "return"
    colours = {dataset.name: index for index, dataset in enumerate(chosen.form["datasets"])}
    chart = BoundsChart(facts, measure, colours, findings.summary.conflicts)
    listing = paged(found, page, _OBSERVATIONS_A_PAGE)
    figures = [chart.figure(o, None if observation is None else page) for o in listing.items]
    report = _report(bounds, findings, _by_importance(facts, "all")[:STANDINGS_SHOWN])
    standings = standings_html(report, tag("a", f"See every {facts.noun}", href="#observations"))
    selected = chosen.form["shared"]
    to_compare = partial(link, f"/problems/{problem}/compare")
    picks = [fields_of(each.policy.side, each.against.side) for each in findings.lead.comparisons]
    links = [to_compare([*fields.items(), *selected]) if fields else None for fields in picks]
    return page_with(
        lead=lead_html(report, "page", standings, links),
        to_compare=next(filter(None, links), to_compare(selected)),
        definition=definition,
        measure=measure,
        findings=findings,
        listing=listing,
        shown=list(zip(figures, findings.items(listing.items), strict=True)),
    )
