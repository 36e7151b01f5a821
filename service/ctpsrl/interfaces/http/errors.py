"""Error responses, which follow RFC 9457 (problem details)."""

import json
from http.client import responses

from pydantic import BaseModel, ConfigDict
from starlette.responses import Response
from starlette.types import Scope

from ctpsrl.domain.errors import Refusal
from ctpsrl.interfaces.http.flag_errors import FLAGS, flag_failure
from ctpsrl.interfaces.http.message_parts import add_message_parts

MEDIA_TYPE = "application/problem+json"

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class ProblemDetails(BaseModel):
    """An error. `code` is stable, and `detail` gives the cause and the remedy."""

    model_config = ConfigDict(extra="allow")

    title: str
    status: int
    code: str
    detail: str
    request_id: str


def problem_response(
    scope: Scope, refusal: Refusal, status: int | None = None, **headers: str
) -> Response:
    status = status or refusal.status
    scope["ctpsrl.code"] = refusal.code
    headers = _HEADERS.get(status, {}) | headers
    if scope["path"].startswith(FLAGS):
        status, failure = flag_failure(scope["path"], refusal, status)
        return Response(json.dumps(failure), status, headers, "application/json")
    body = {
        "title": responses.get(status, "Client Closed Request"),
        "status": status,
        "code": refusal.code,
        "detail": refusal.detail,
        "request_id": scope["ctpsrl.request_id"],
        **refusal.extra,
    }
    response = Response(json.dumps(body), status, headers, MEDIA_TYPE)
    return add_message_parts(scope, response, body)
