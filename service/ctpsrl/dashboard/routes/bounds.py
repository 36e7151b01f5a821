"""What the logs tell: each dataset's intervals, their intersection, and the report's advice."""

from typing import Annotated, Literal

import numpy as np
from fastapi import Query, Request, Response

from ctpsrl import limits
from ctpsrl.api.parameters import By, PathName, Step, TheSelection
from ctpsrl.api.routing import TheContext
from ctpsrl.dashboard.bounds_drawing import DATASETS_DRAWN, BoundsDrawing, Measure
from ctpsrl.dashboard.figures import ranked
from ctpsrl.dashboard.listing import PageNumber, matching, paged
from ctpsrl.dashboard.rendering import render
from ctpsrl.dashboard.routing import PROBLEM, page_router
from ctpsrl.paging import PageRequest
from ctpsrl.report.facts import Facts
from ctpsrl.report.intervals import compare
from ctpsrl.services.catalog import answers, datasets

router = page_router()

_OBSERVATIONS_A_PAGE = 10
_CONFIDENCES = {0.0, 0.8, 0.9, 0.95, 0.99}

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
    return [o for o in ranked(has_conflict, facts.lines.sum(axis=1)) if wanted[o]]


@router.get(PROBLEM + "/bounds")
def bounds_page(
    request: Request,
    context: TheContext,
    problem: PathName,
    selection: TheSelection,
    step: Step = 0,
    measure: Measure = "return",
    show: Show = "all",
    search: Annotated[str, Query(alias="q")] = "",
    observation: str | None = None,
    page: PageNumber = 1,
    by: By = None,
) -> Response:
    """With `observation`, that one alone, and `page` is of its actions."""
    chosen = [name for name in by or () if name]
    consulted, findings = answers.report(context, problem, selection, step, chosen)
    definition, labels = consulted.problem.declared, findings.facts.problem.observations
    if definition.horizon == 1:
        measure = "return"
    stored = datasets.list_datasets(context, problem, PageRequest()).items
    colours = {dataset.name: index for index, dataset in enumerate(stored)}
    drawing = BoundsDrawing(findings.facts, compare(findings), measure, colours)
    if observation is None:
        found = matching(labels, _by_importance(findings.facts, show), search)
        listing = paged(found, page, _OBSERVATIONS_A_PAGE)
    else:
        listing = paged(findings.among([observation])[:1], 1, 1)
    figures = [drawing.figure(o, None if observation is None else page) for o in listing.items]
    return render(
        request,
        "bounds.html",
        problem=problem,
        definition=definition,
        datasets=stored,
        datasets_drawn=DATASETS_DRAWN,
        basis=consulted.basis,
        confidences=sorted(_CONFIDENCES | {selection.confidence}),
        step=step,
        by=list(dict.fromkeys(chosen)),
        most_by=limits.BY,
        measure=measure,
        show=show,
        findings=findings,
        listing=listing,
        shown=list(zip(figures, findings.items(listing.items), strict=True)),
    )
