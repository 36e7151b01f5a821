"""Stored policies."""

import json
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Annotated

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool

from ctpsrl.app.keys import Role
from ctpsrl.app.targeting import assignments, policies
from ctpsrl.domain.pagination import Page
from ctpsrl.domain.policy_settings import PolicyIn
from ctpsrl.domain.queries import AssignmentQuery, SqlQuery
from ctpsrl.ingest import Format
from ctpsrl.interfaces.http.bodies import charset_of
from ctpsrl.interfaces.http.files import accepted_format, file_response, scratch_folder
from ctpsrl.interfaces.http.guarded_routes import (
    PROBLEM,
    TheContext,
    answer_put,
    needs,
    new_router,
    or_created,
    service_of,
)
from ctpsrl.interfaces.http.parameters import PathName, ThePage, from_query
from ctpsrl.interfaces.http.received_files import BODIES, TABLES, format_of, receive
from ctpsrl.reports.targeting.assigned import AssignmentSummary
from ctpsrl.reports.targeting.records import PolicyView
from ctpsrl_client.assignments import SUMMARY_HEADER

router = new_router("Policies")
POLICY = PROBLEM + "/policies/{policy}"

# Fewer bytes of JSON are read sooner than they could be handed to a worker process.
_BRIEF_BYTES = 2**18
# Proxies refuse a response whose headers exceed a few kilobytes.
_WARNING_CHARACTERS = 2000
_CASES = {
    "schema": {"type": "array", "items": {"type": "object"}},
    "example": [{"observation": "new", "features": {"age": 41}}],
}
_ITEM = {
    "action": {"type": ["string", "null"]},
    "values": {"type": "object", "additionalProperties": {"type": ["number", "null"]}},
}
_ITEMS = {"items": {"type": "array", "items": {"type": "object", "properties": _ITEM}}}
_ASSIGNED = {
    "content": TABLES | {Format.JSON.value: {"schema": {"type": "object", "properties": _ITEMS}}},
    "headers": {
        SUMMARY_HEADER: {
            "description": "A JSON object with the count of each action, and any warnings.",
            "schema": {"type": "string"},
        }
    },
}


@router.get(PROBLEM + "/policies")
def list_policies(context: TheContext, problem: PathName, page: ThePage) -> Page[PolicyView]:
    """List the problem's stored policies."""
    return policies.list_policies(context, problem, page)


@router.put(POLICY, responses=or_created(PolicyView))
def put_policy(
    context: TheContext, problem: PathName, policy: PathName, body: PolicyIn, response: Response
) -> PolicyView:
    """Fit a policy to the logs, estimate its gain, and store it. It responds when that is done."""
    changes = body.model_dump(exclude_unset=True)
    return answer_put(response, *policies.put_policy(context, problem, policy, changes))


@router.get(POLICY)
def get_stored_policy(context: TheContext, problem: PathName, policy: PathName) -> PolicyView:
    """Return a stored policy's rules, shares and gain."""
    return policies.get_policy(context, problem, policy)


@router.delete(POLICY, status_code=204)
def delete_policy(context: TheContext, problem: PathName, policy: PathName) -> None:
    """Delete a stored policy."""
    policies.delete_policy(context, problem, policy)


@router.get(POLICY + "/sql")
def get_policy_sql(
    context: TheContext,
    problem: PathName,
    policy: PathName,
    query: Annotated[SqlQuery, from_query(SqlQuery)],
) -> assignments.PolicySql:
    """Return a CASE expression over the features' columns that gives the policy's actions."""
    return assignments.policy_sql(context, problem, policy, query)


@router.post(
    POLICY + "/assignments",
    response_class=Response,
    responses={200: _ASSIGNED},
    openapi_extra=needs(Role.READ)
    | {"requestBody": {"required": True, "content": BODIES | {Format.JSON.value: _CASES}}},
)
async def assign_cases(
    request: Request,
    problem: PathName,
    policy: PathName,
    query: Annotated[AssignmentQuery, from_query(AssignmentQuery)],
) -> Response:
    """Give each case its action and values, and store nothing. The body is what an upload takes.
    JSON gets `items` in return. Any other format that `Accept` names gets the cases' own columns
    too. The default is the body's own format, or else CSV."""
    format = accepted_format(request, [*dict.fromkeys([format_of(request) or Format.CSV, *Format])])
    response, summary = await assigned_file(request, problem, policy, query, format)
    response.headers[SUMMARY_HEADER] = _as_header(summary)
    return response


async def assigned_file(
    request: Request, problem: str, policy: str, query: AssignmentQuery, format: Format
) -> tuple[Response, AssignmentSummary]:
    """Assign the cases in the request's body. The dashboard uses this too."""
    service, stated = service_of(request), format_of(request)
    options = assignments.read_options(query, stated, charset_of(request))
    options = replace(options, max_bytes=service.settings.max_upload_bytes)
    # Check the names before reading the body, so that a typo does not cost a whole transfer.
    await run_in_threadpool(policies.load_policy, service.context, problem, policy)
    with ExitStack() as held:
        scratch = held.enter_context(scratch_folder())
        paths, options, _, size = await receive(request, options, query.file, scratch)
        work = partial(
            assignments.assign_file,
            *(service.context, problem, policy, paths, options, format, scratch),
            keeps_columns=query.keep_columns,
            is_brief=stated == Format.JSON and size <= _BRIEF_BYTES,
        )
        path, summary = await service.file_work.run(size, work)
        return file_response(path, format.value, f"{policy}-{path.name}", held), summary


def _as_header(summary: AssignmentSummary) -> str:
    """Labels can be too long for a header, so the counts are in the order of the actions."""
    warnings = list(summary.warnings)
    while len(json.dumps(warnings)) > _WARNING_CHARACTERS:
        warnings.pop()
    return json.dumps(vars(summary) | {"counts": [*summary.counts.values()], "warnings": warnings})
