"""Agents: their settings, their policy and their decision log."""

from functools import partial
from typing import Annotated

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool

from ctpsrl.agent import snapshot
from ctpsrl.agent.action_probabilities import ObservationPolicy, PolicyPage
from ctpsrl.agent.decision_log import AuditEntry
from ctpsrl.agent.forecast.summary import Forecast
from ctpsrl.agent.launch.lift import Lift
from ctpsrl.agent.status import AgentView
from ctpsrl.app.agents import decision_log, forecast, launch, lifecycle
from ctpsrl.app.agents.snapshots import export_snapshot
from ctpsrl.app.keys import Role
from ctpsrl.domain.live_requests import OddsIn
from ctpsrl.domain.pagination import Page
from ctpsrl.domain.queries import AgentPolicyQuery, DecisionLogQuery, ForecastQuery
from ctpsrl.domain.requests import AgentIn
from ctpsrl.ingest import Format
from ctpsrl.interfaces.http.files import accepted_format, download, exported_file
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
from ctpsrl.interfaces.http.parameters import PathName, ThePage, from_query

router = new_router("Agents")

_FILE_FORMATS = (Format.CSV, Format.NDJSON, Format.PARQUET)


@router.get(PROBLEM + "/agents")
def list_agents(context: TheContext, problem: PathName, page: ThePage) -> Page[AgentView]:
    """List the problem's agents."""
    return lifecycle.list_agents(context, problem, page)


@router.put(AGENT, responses=or_created(AgentView))
def put_agent(
    context: TheContext, problem: PathName, agent: PathName, body: AgentIn, response: Response
) -> AgentView:
    """Create an agent or change its settings. What it has learned is kept."""
    changes = body.model_dump(exclude_unset=True)
    return answer_put(response, *lifecycle.put_agent(context, problem, agent, changes))


@router.get(AGENT)
def get_agent(context: TheContext, problem: PathName, agent: PathName) -> AgentView:
    """Return the agent's settings, its counts of decisions and outcomes, and its warnings."""
    return lifecycle.get_agent(context, problem, agent)


@router.delete(AGENT, status_code=204)
def delete_agent(context: TheContext, problem: PathName, agent: PathName) -> None:
    """Delete the agent with its decisions and everything that it learned."""
    lifecycle.delete_agent(context, problem, agent)


@router.get(AGENT + "/lift")
def get_lift(context: TheContext, problem: PathName, agent: PathName) -> Lift:
    """Return the agent's gain over the baseline, with an interval that is valid at any time."""
    return launch.get_lift(context, problem, agent)


@router.get(AGENT + "/forecast")
def get_forecast(
    context: TheContext,
    problem: PathName,
    agent: PathName,
    query: Annotated[ForecastQuery, from_query(ForecastQuery)],
) -> Forecast:
    """Simulate a launch, to tell how long its verdict will take and what it will gain and cost."""
    return forecast.get_forecast(context, problem, agent, query)


@router.get(AGENT + "/policy")
def get_policy(
    context: TheContext,
    problem: PathName,
    agent: PathName,
    query: Annotated[AgentPolicyQuery, from_query(AgentPolicyQuery)],
    page: ThePage,
) -> PolicyPage:
    """Estimate how likely a new episode is to take each action, if all are allowed."""
    return lifecycle.get_policy(context, problem, agent, query, page)


@router.post(AGENT + "/odds", openapi_extra=needs(Role.READ))
def get_odds(
    context: TheContext, problem: PathName, agent: PathName, body: OddsIn
) -> ObservationPolicy:
    """Return each action's probability and value for some features, and store nothing."""
    return lifecycle.get_odds(context, problem, agent, body)


@router.get(
    AGENT + "/decisions",
    response_model=Page[AuditEntry],
    responses={200: {"content": {format.value: {} for format in _FILE_FORMATS}}},
)
async def list_decisions(
    request: Request,
    problem: PathName,
    agent: PathName,
    query: Annotated[DecisionLogQuery, from_query(DecisionLogQuery)],
    page: ThePage,
) -> Page[AuditEntry] | Response:
    """Return a page of the decision log as JSON, or all of it in the format that `Accept` names."""
    service, format = service_of(request), accepted_format(request, (Format.JSON, *_FILE_FORMATS))
    arguments = service.context, problem, agent, query
    if format == Format.JSON:
        return await run_in_threadpool(decision_log.list_decisions, *arguments, page)
    export = partial(decision_log.export_decisions, *arguments, format)
    return await exported_file(service, export, format, f"{problem}-{agent}-decisions")


@router.get(
    AGENT + "/snapshot",
    response_class=Response,
    responses={200: {"content": {snapshot.MEDIA_TYPE: {}}}},
)
async def get_snapshot(request: Request, problem: PathName, agent: PathName) -> Response:
    """Return the agent as a file that `ctpsrl.Agent.load` can serve without a network."""
    service, name = service_of(request), f"{problem}-{agent}.ctpsrl"
    export = partial(export_snapshot, service.context, problem, agent)
    return await service.file_work.export(partial(download, export, snapshot.MEDIA_TYPE, name))
