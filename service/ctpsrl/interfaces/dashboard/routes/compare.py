"""Two sides of the visitor's choosing, and how much hidden bias their verdict can bear."""

from dataclasses import asdict
from functools import partial
from typing import cast

from fastapi import Request, Response

from ctpsrl.app.catalog import analysis
from ctpsrl.app.catalog.segments import division_of
from ctpsrl.domain.errors import Invalid, NotFound, OverLimit
from ctpsrl.ingest.importer.option_names import for_page
from ctpsrl.interfaces.dashboard.dataset_selection import TheChosen
from ctpsrl.interfaces.dashboard.downloads import download
from ctpsrl.interfaces.dashboard.page_routes import PROBLEM, page_router
from ctpsrl.interfaces.dashboard.policy_fields import Cases, SideFields
from ctpsrl.interfaces.dashboard.templating import render
from ctpsrl.interfaces.http.guarded_routes import TheContext
from ctpsrl.interfaces.http.parameters import PathName
from ctpsrl_client import types
from ctpsrl_client.display.report_html import comparison_document

router = page_router()


@router.get(PROBLEM + "/compare")
def compare_page(
    request: Request,
    context: TheContext,
    problem: PathName,
    chosen: TheChosen,
    observation: str = "",
    sequential: bool = False,
    as_file: bool = False,
) -> Response:
    selection, contents = chosen.selection, context.catalog.contents_named(problem)
    cases = Cases(division_of(context, contents, selection.datasets, chosen.by)[1])
    # The most logged actions: sides that were picked for their outcomes would need a wider margin.
    defaults = (f"action:{action}" for action in (cases.usual * 2)[:2])
    policy, against = sides = [
        SideFields(field, request.query_params, cases, default)
        for field, default in zip(("policy", "against"), defaults, strict=True)
    ]
    stale = [label for side in sides if side.choice == "actions" for label in side.stale]
    labels = [cases.problem.observations[at] for at in cases.offered]
    known = (each.observations.find(observation) for each in (cases.problem, contents.problem))
    if observation and all(found is None for found in known):
        stale, observation = [*stale, observation], ""
    page_with = partial(
        render,
        request,
        "compare.html",
        **chosen.form,
        sides=sides,
        cases=cases,
        labels=list(dict.fromkeys(filter(None, [*labels, observation]))),
        observation=observation,
        sequential=sequential,
        stale=stale,
        document=None,
        refusal=None,
    )
    if not chosen.has_logs:
        return page_with()
    within = [observation] if observation else []
    try:
        found = analysis.compare(
            context,
            problem,
            policy.given(),
            against.given(),
            selection,
            within,
            chosen.by,
            sequential,
        )
    except (Invalid, NotFound, OverLimit) as refusal:
        return page_with(status=refusal.status, refusal=refusal)
    document = comparison_document(problem, cast(types.Comparison, asdict(found)), for_page)
    return download(document, problem, "comparison") if as_file else page_with(document=document)
