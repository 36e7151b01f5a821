"""Take a stored policy out of the dashboard: as SQL, or as a file of cases with their actions."""

import json
from collections.abc import Iterator
from typing import Annotated

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse

from ctpsrl.app.keys import Role
from ctpsrl.app.targeting import assignments
from ctpsrl.domain.queries import AssignmentQuery, SqlQuery
from ctpsrl.ingest import Format
from ctpsrl.ingest.validation_errors import counted, shown
from ctpsrl.interfaces.dashboard.page_routes import attachment, page_router
from ctpsrl.interfaces.dashboard.routes.targeting import POLICY
from ctpsrl.interfaces.http.guarded_routes import TheContext, needs
from ctpsrl.interfaces.http.parameters import PathName, from_query
from ctpsrl.interfaces.http.routes.policies import assigned_file
from ctpsrl.reports.comparisons.statements import listed
from ctpsrl.reports.targeting.assigned import AssignmentSummary
from ctpsrl_client.messages import render

router = page_router()

# Proxies refuse a response whose headers are long.
_MOST_CHARACTERS = 2500


@router.get(POLICY + "/sql")
def download_sql(
    context: TheContext,
    problem: PathName,
    policy: PathName,
    query: Annotated[SqlQuery, from_query(SqlQuery)],
) -> Response:
    sql = assignments.policy_sql(context, problem, policy, query).sql
    return PlainTextResponse(f"{sql}\n", headers=attachment(f"{problem}-{policy}.sql"))


@router.post(POLICY + "/assignments", openapi_extra=needs(Role.READ))
async def assign_cases(
    request: Request,
    problem: PathName,
    policy: PathName,
    query: Annotated[AssignmentQuery, from_query(AssignmentQuery)],
) -> Response:
    """Return the cases as CSV. static/forms.js shows the header `X-Notices` beside the form."""
    response, summary = await assigned_file(request, problem, policy, query, Format.CSV)
    notices = list(_notices(summary))
    while len(json.dumps(notices)) > _MOST_CHARACTERS:
        notices.pop()
    response.headers["X-Notices"] = json.dumps(notices)
    return response


def _notices(summary: AssignmentSummary) -> Iterator[tuple[str, str]]:
    """Yield the text and the kind of each notice."""
    ranked = sorted(summary.counts.items(), key=lambda each: -each[1])
    counts = [f"{shown(action)} for {count:,}" for action, count in ranked if count]
    text = f"It has {counted(summary.rows, 'row')}."
    if counts:
        text += f" The column {summary.action_column!r} has {listed(counts, quote=str)}."
    if summary.unchanged:
        text += f" The action is empty for {summary.unchanged:,}, which are decided as today."
    yield text, ""
    for warning in summary.warnings:
        yield render(warning, "page"), "warn"
