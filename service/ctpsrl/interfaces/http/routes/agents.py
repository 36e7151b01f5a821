"""Agents: their settings, their policy and their audit trail."""

from functools import partial
from typing import Annotated, Literal

from fastapi import Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from ctpsrl.agent import snapshot
from ctpsrl.agent.action_probabilities import ObservationPolicy, PolicyPage, PolicyQuery
from ctpsrl.agent.decision_log import AuditEntry
from ctpsrl.agent.launch.lift import Lift
from ctpsrl.agent.records import Arm
from ctpsrl.agent.status import AgentView
from ctpsrl.app.agents import decision_log, launch, lifecycle
from ctpsrl.app.agents.decision_log import Trail
from ctpsrl.app.agents.snapshots import export_snapshot
from ctpsrl.app.keys import Role
from ctpsrl.domain.pagination import Page
from ctpsrl.domain.requests import LARGEST_ID, AgentIn, OddsIn, Text
from ctpsrl.ingest import Format
from ctpsrl.interfaces.http.files import accepted_format, download, file_response
from ctpsrl.interfaces.http.guarded_routes import (
    AGENT,
    PROBLEM,
    TheContext,
    answer_put,
    needs,
    new_router,
    or_created,
    service_of,
)
from ctpsrl.interfaces.http.parameters import Observations, PathName, Step, ThePage

router = new_router("Agents")

_AUDIT_FILES = (Format.CSV, Format.NDJSON, Format.PARQUET)


@router.get(PROBLEM + "/agents")
def list_agents(context: TheContext, problem: PathName, page: ThePage) -> Page[AgentView]:
    return lifecycle.list_agents(context, problem, page)


@router.put(AGENT, responses=or_created(AgentView))
def put_agent(
    context: TheContext, problem: PathName, agent: PathName, body: AgentIn, response: Response
) -> AgentView:
    """Creates or changes an agent. A change keeps what was learned, and applies to new episodes."""
    changes = body.model_dump(exclude_unset=True)
    return answer_put(response, *lifecycle.put_agent(context, problem, agent, changes))


@router.get(AGENT)
def get_agent(context: TheContext, problem: PathName, agent: PathName) -> AgentView:
    return lifecycle.get_agent(context, problem, agent)


@router.delete(AGENT, status_code=204)
def delete_agent(context: TheContext, problem: PathName, agent: PathName) -> None:
    """Deletes the agent with its decisions and all that it learned."""
    lifecycle.delete_agent(context, problem, agent)


@router.get(AGENT + "/lift")
def get_lift(context: TheContext, problem: PathName, agent: PathName) -> Lift:
    """The agent's gain over the baseline. The interval holds however often you look."""
    return launch.get_lift(context, problem, agent)


@router.get(AGENT + "/policy")
def get_policy(
    context: TheContext,
    problem: PathName,
    agent: PathName,
    page: ThePage,
    observations: Observations = None,
    step: Step = 0,
    baseline: Annotated[Text | None, Query(description="With `uses_baseline`, the pick.")] = None,
    draws: Annotated[
        int | None,
        Query(ge=1, le=LARGEST_ID, description="By default 200, or fewer for a large problem."),
    ] = None,
) -> PolicyPage:
    """How likely a new episode is to take each action, if all are allowed."""
    query = PolicyQuery(step, observations or (), draws, baseline=baseline)
    return lifecycle.get_policy(context, problem, agent, query, page)


@router.post(AGENT + "/odds", openapi_extra=needs(Role.READ))
def get_odds(
    context: TheContext, problem: PathName, agent: PathName, body: OddsIn
) -> ObservationPolicy:
    """With features: how likely each action is for one case, and its value. Nothing is stored."""
    return lifecycle.get_odds(context, problem, agent, body)


@router.get(
    AGENT + "/decisions",
    response_model=Page[AuditEntry],
    responses={200: {"content": {format.value: {} for format in _AUDIT_FILES}}},
)
async def list_decisions(
    request: Request,
    problem: PathName,
    agent: PathName,
    page: ThePage,
    episode: Text | None = None,
    arm: Arm | None = None,
    order: Literal["oldest", "newest"] = "oldest",
) -> Page[AuditEntry] | Response:
    """The audit trail: a page of JSON or, by `Accept`, all of it as a file."""
    service, format = service_of(request), accepted_format(request, (Format.JSON, *_AUDIT_FILES))
    trail = Trail(problem, agent, episode, order == "newest", arm)
    if format == Format.JSON:
        return await run_in_threadpool(decision_log.audit_page, service.context, trail, page)
    export = partial(decision_log.export_audit, service.context, trail, format)
    stem = f"{problem}-{agent}-decisions"
    return await service.file_work.export(partial(file_response, export, format, stem))


@router.get(
    AGENT + "/snapshot",
    response_class=Response,
    responses={200: {"content": {snapshot.MEDIA_TYPE: {}}}},
)
async def get_snapshot(request: Request, problem: PathName, agent: PathName) -> Response:
    """The agent as a file for `ctpsrl.Agent.load`, which serves it where there is no network."""
    service, name = service_of(request), f"{problem}-{agent}.ctpsrl"
    export = partial(export_snapshot, service.context, problem, agent)
    return await service.file_work.export(partial(download, export, snapshot.MEDIA_TYPE, name))
