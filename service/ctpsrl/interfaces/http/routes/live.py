"""Live traffic: decisions and transitions."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import orjson
from fastapi import Body, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from ctpsrl.agent.decision_requests import DecisionResponse
from ctpsrl.agent.outcomes import TransitionResponse
from ctpsrl.agent.results import decision_results, lookup_results, transition_results
from ctpsrl.app.agents import transitions
from ctpsrl.app.keys import Role
from ctpsrl.domain import limits
from ctpsrl.domain.errors import Refusal
from ctpsrl.domain.live_requests import DecisionIn, TransitionIn
from ctpsrl.interfaces.http.guarded_routes import (
    AGENT,
    BusyRoute,
    caller_of,
    needs,
    new_router,
    service_of,
)
from ctpsrl.interfaces.http.message_parts import add_message_parts
from ctpsrl.interfaces.http.parameters import PathName

router = new_router("Live traffic", BusyRoute)
_SERVE = needs(Role.SERVE)
_BATCH = Field(max_length=limits.BATCH_ITEMS, fail_fast=True)


@dataclass
class ItemError:
    code: str
    detail: str


@dataclass
class Rejected:
    """An item that was not carried out, with the `episode` and `step` that it gave."""

    episode: str | None
    step: int | None
    status: Literal["rejected"]
    error: ItemError


@dataclass
class DecisionResult(DecisionResponse):
    status: Literal["recorded", "duplicate"]


@dataclass
class TransitionResult(TransitionResponse):
    """An outcome's status: `recorded`, a `duplicate`, or too `late` to be learned."""


@dataclass
class DecisionResults:
    results: list[DecisionResult | Rejected]


@dataclass
class TransitionResults:
    results: list[TransitionResult | Rejected]


@dataclass
class FoundDecision:
    episode: str
    step: int
    status: Literal["found"]


@dataclass
class LookupResults:
    results: list[FoundDecision | Rejected]


def _multi_status(model: type) -> dict[int | str, dict[str, Any]]:
    return {207: {"model": model, "description": "Some items were rejected; the others stand"}}


def _json(content: object, status: int = 200) -> Response:
    return Response(orjson.dumps(content), status, media_type="application/json")


def _batch(request: Request, results: list[dict[str, Any]]) -> Response:
    if any(result["status"] == "rejected" for result in results):
        return add_message_parts(request.scope, _json({"results": results}, 207), results)
    return _json({"results": results})


@router.post(AGENT + "/decisions", response_model=DecisionResponse, openapi_extra=_SERVE)
async def decide(
    request: Request, problem: PathName, agent: PathName, body: DecisionIn
) -> Response:
    """Choose the action for one step. It is stored before the response, and a repeat replays it."""
    [answer] = await service_of(request).decisions.submit(
        problem, agent, [body], caller_of(request)
    )
    if isinstance(answer, Refusal):
        raise answer
    return _json(answer)


@router.post(
    AGENT + "/transitions",
    response_model=TransitionResults,
    responses=_multi_status(TransitionResults),
    openapi_extra=_SERVE,
)
async def record_transitions(
    request: Request,
    problem: PathName,
    agent: PathName,
    body: Annotated[list[TransitionIn], _BATCH, Body()],
) -> Response:
    """Report outcomes. Each item is accepted or rejected by itself, and is learned exactly once."""
    statuses = await service_of(request).transitions.submit(problem, agent, body)
    return _batch(request, transition_results(body, statuses))


@router.post(
    AGENT + "/transitions/lookup",
    response_model=LookupResults,
    responses=_multi_status(LookupResults),
    openapi_extra=_SERVE,
)
async def look_up_transitions(
    request: Request,
    problem: PathName,
    agent: PathName,
    body: Annotated[list[TransitionIn], _BATCH, Body()],
) -> Response:
    """Find the decision that each transition would go to, and store nothing.

    A reward by `unit` without an `event` is not safe to retry, because the unit may get a new
    decision meanwhile. Look it up first, and then report it by `episode` and `step`.
    """
    context = service_of(request).context
    found = await run_in_threadpool(transitions.look_up, context, problem, agent, body)
    return _batch(request, lookup_results(body, found))


@router.post(
    AGENT + "/decisions/batch",
    response_model=DecisionResults,
    responses=_multi_status(DecisionResults),
    openapi_extra=_SERVE,
)
async def decide_batch(
    request: Request,
    problem: PathName,
    agent: PathName,
    body: Annotated[list[DecisionIn], _BATCH, Body()],
) -> Response:
    """Make several decisions at once. Each item is accepted or rejected by itself."""
    answers = await service_of(request).decisions.submit(problem, agent, body, caller_of(request))
    return _batch(request, decision_results(body, answers))
