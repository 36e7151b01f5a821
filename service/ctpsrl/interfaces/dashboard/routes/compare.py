"""The page that compares two policies, and shows how much hidden bias the verdict survives."""

from dataclasses import asdict
from functools import partial
from typing import cast

from fastapi import Request, Response

from ctpsrl.app.catalog.audits import audited_state
from ctpsrl.app.catalog.segments import partition_of
from ctpsrl.app.comparisons.choices import choices_of
from ctpsrl.app.comparisons.compare import compare_policies
from ctpsrl.domain.errors import Invalid, NotFound
from ctpsrl.domain.queries import ComparisonQuery
from ctpsrl.interfaces.dashboard.dataset_selection import TheDatasetSelection
from ctpsrl.interfaces.dashboard.page_routes import PROBLEM, download, page_router
from ctpsrl.interfaces.dashboard.policy_fields import PolicyFields, PolicyOptions
from ctpsrl.interfaces.dashboard.templating import render
from ctpsrl.interfaces.http.guarded_routes import TheContext
from ctpsrl.interfaces.http.parameters import PathName
from ctpsrl.reports.among import parse_among
from ctpsrl_client import types
from ctpsrl_client.display.naming import Naming
from ctpsrl_client.display.report_html import comparison_document

router = page_router()

_MATCHES_SHOWN = 20


@router.get(PROBLEM + "/compare")
def compare_page(
    request: Request,
    context: TheContext,
    problem: PathName,
    chosen: TheDatasetSelection,
    observation: str = "",
    among: str = "all",
    metric: str = "",
    sequential: bool = False,
    as_file: bool = False,
) -> Response:
    selection, state = chosen.selection, audited_state(context, problem)
    options = PolicyOptions(
        state.problem, partition_of(context, state, selection.datasets, chosen.by)
    )
    # Default to the most logged actions. Choosing by outcome would need a wider interval.
    defaults = (f"action:{action}" for action in (options.usual * 2)[:2])
    policy, against = sides = [
        PolicyFields(field, request.query_params, options, default)
        for field, default in zip(("policy", "against"), defaults, strict=True)
    ]
    stale = [label for side in sides if side.choice == "actions" for label in side.stale]
    labels = [options.problem.observations[at] for at in options.offered]
    matches = None
    if (observation := observation.strip()) and state.problem.observations.find(
        observation
    ) is None:
        found_at = options.search(observation)
        # A menu names a segment in full. If that one is gone, a similar rule is not the same cases.
        if len(found_at) == 1 and (
            options.needs_search or options.name_of(observation) == options.names[found_at[0]]
        ):
            observation = options.problem.observations[found_at[0]]
        elif options.needs_search:
            matches = [options.names[at] for at in found_at]
        else:
            stale, observation = [*stale, observation], ""
    page_with = partial(
        render,
        request,
        "compare.html",
        **chosen.form,
        sides=sides,
        options=options,
        named=choices_of(context, state),
        labels=list(dict.fromkeys(filter(None, [*labels, observation]))),
        observation=observation,
        matches=matches,
        most_matches=_MATCHES_SHOWN,
        among=among,
        metric=metric,
        sequential=sequential,
        stale=stale,
        naming=Naming(),
        document=None,
        refusal=None,
    )
    if not chosen.has_logs or matches is not None:
        return page_with()
    within = [observation] if observation else []
    query = ComparisonQuery.model_construct(
        **dict(selection),
        observations=within,
        by=chosen.by,
        sequential=sequential,
        metric=metric or None,
    )
    try:
        found = compare_policies(
            context, problem, (policy.given(), against.given(), parse_among(among)), query
        )
    except (Invalid, NotFound) as refusal:
        return page_with(status=refusal.status, refusal=refusal)
    document = comparison_document(problem, cast(types.Comparison, asdict(found)), "page")
    if as_file:
        return download(document, problem, "comparison")
    return page_with(document=document, naming=Naming(found.columns))
