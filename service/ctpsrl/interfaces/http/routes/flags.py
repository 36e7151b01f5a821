"""Agents as feature flags, by OpenFeature's remote evaluation protocol (OFREP)."""

import hashlib
from dataclasses import dataclass
from typing import Annotated, Literal

import orjson
from fastapi import Header, Request, Response
from pydantic import ConfigDict

from ctpsrl.agent.decision_requests import DecisionResponse
from ctpsrl.agent.records import Arm
from ctpsrl.app.agents import flags
from ctpsrl.app.keys import Role
from ctpsrl.domain.errors import Invalid, Refusal
from ctpsrl.domain.fields import Body
from ctpsrl.domain.flags import FlagContext, FlagValue
from ctpsrl.interfaces.http.flag_errors import FLAGS, FlagFailure
from ctpsrl.interfaces.http.guarded_routes import (
    BusyRoute,
    TheContext,
    TheGrant,
    caller_of,
    needs,
    new_router,
    service_of,
)
from ctpsrl.interfaces.http.parameters import PathName

router, bulk_router = new_router("OpenFeature", BusyRoute), new_router("OpenFeature")


class FlagEvaluationIn(Body):
    model_config = ConfigDict(
        extra="ignore",
        json_schema_extra={"examples": [{"context": {"targetingKey": "customer-17"}}]},
    )

    context: FlagContext | None = None


@dataclass
class FlagMetadata:
    episode: str
    step: int
    arm: Arm


@dataclass
class FlagEvaluation:
    """The action. `variant` is its label, and `value` has the type of the context's `baseline`."""

    key: str
    value: FlagValue
    variant: str
    reason: Literal["TARGETING_MATCH", "SPLIT"]
    metadata: FlagMetadata


@dataclass
class FlagEvaluations:
    flags: list[FlagEvaluation | FlagFailure]


def _evaluation(key: str, context: FlagContext, decision: DecisionResponse) -> FlagEvaluation:
    return FlagEvaluation(
        key,
        context.value_of(decision.action),
        decision.action,
        "TARGETING_MATCH" if decision.arm == "agent" else "SPLIT",
        FlagMetadata(context.episode or decision.episode, decision.step, decision.arm),
    )


@router.post(
    FLAGS + "/{problem}:{agent}", response_model=FlagEvaluation, openapi_extra=needs(Role.SERVE)
)
async def evaluate_flag(
    request: Request, problem: PathName, agent: PathName, body: FlagEvaluationIn
) -> Response:
    """Give the customer's current decision again, or else make and store a new one."""
    context = body.context or FlagContext.model_validate({})
    context.require_subject()
    batcher = service_of(request).decisions
    [answer] = await batcher.submit(problem, agent, [context], caller_of(request))
    if isinstance(answer, Refusal):
        raise answer
    evaluation = _evaluation(f"{problem}:{agent}", context, answer)
    return Response(orjson.dumps(evaluation), media_type="application/json")


@bulk_router.post(
    FLAGS,
    response_model=FlagEvaluations,
    responses={304: {"description": "The response would have the same `ETag`"}},
    openapi_extra=needs(Role.SERVE, any_problem=True),
)
def evaluate_flags(
    context: TheContext,
    grant: TheGrant,
    body: FlagEvaluationIn,
    if_none_match: Annotated[str | None, Header(description="An earlier `ETag`.")] = None,
) -> Response:
    """List the current decisions of the `targetingKey`, as text. This never makes a decision."""
    if not (body.context and body.context.unit and body.context.has_unit):
        raise Invalid("targeting_key_missing", "Give a `targetingKey` that identifies a customer.")
    as_text = FlagContext.model_validate({})
    listed = [
        _evaluation(":".join(names), as_text, decision) if decision else _undecided(":".join(names))
        for names, decision in flags.current_decisions(
            context, body.context.unit, grant.problem
        ).items()
    ]
    content = orjson.dumps({"flags": listed})
    headers = {"ETag": f'"{hashlib.sha256(content).hexdigest()[:32]}"'}
    # A proxy that compresses the body marks the tag as weak, by putting `W/` before it.
    if headers["ETag"] in (if_none_match or ""):
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type="application/json")


def _undecided(key: str) -> dict[str, str]:
    detail = "The customer has no current decision. Only the evaluation of one flag makes one."
    failure = FlagFailure(key=key, errorCode="GENERAL", errorDetails=detail, code="not_decided")
    return failure.model_dump()
