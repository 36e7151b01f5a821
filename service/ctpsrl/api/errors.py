"""Every failure as RFC 9457 problem details. This is the one place that picks error statuses."""

import json
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from pydantic import BaseModel, ConfigDict
from starlette.responses import Response
from starlette.types import Scope

from ctpsrl import errors
from ctpsrl.errors import Invalid, Refusal

MEDIA_TYPE = "application/problem+json"

_STATUSES = {
    errors.Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.NotAcceptable: 406,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.Unsupported: 415,
    errors.Invalid: 422,
    errors.Unavailable: 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
_FAULTS_SHOWN = 10


class ProblemDetails(BaseModel):
    """`code` is stable, for programs. `detail` names the cause and the remedy, for people."""

    model_config = ConfigDict(extra="allow")

    title: str
    status: int
    code: str
    detail: str
    request_id: str


def status_of(refusal: Refusal) -> int:
    return next(status for kind, status in _STATUSES.items() if isinstance(refusal, kind))


def problem_response(
    scope: Scope, refusal: Refusal, status: int | None = None, **headers: str
) -> Response:
    status = status or status_of(refusal)
    scope["ctpsrl.code"] = refusal.code
    body = {
        "title": HTTPStatus(status).phrase,
        "status": status,
        "code": refusal.code,
        "detail": refusal.detail,
        "request_id": scope["ctpsrl.request_id"],
        **refusal.extra,
    }
    return Response(json.dumps(body), status, _HEADERS.get(status, {}) | headers, MEDIA_TYPE)


def invalid_request(faults: Sequence[Mapping[str, Any]]) -> Invalid:
    """From pydantic's errors, without the input that they carry: it may be huge or not text."""
    listed = [
        {"field": ".".join(str(part)[:80] for part in fault["loc"]), "detail": _message(fault)}
        for fault in faults[:_FAULTS_SHOWN]
    ]
    detail = " ".join(f"{each['field'] or 'body'}: {each['detail']}." for each in listed)
    over_limit = any(map(_is_over_limit, faults))
    return Invalid("limit_exceeded" if over_limit else "invalid_request", detail, errors=listed)


def _is_over_limit(fault: Mapping[str, Any]) -> bool:
    if fault["type"] == "less_than_equal":
        # That a share is at most 1 is no limit of ours.
        return bool(fault["ctx"]["le"] != 1)
    return fault["type"] in ("too_long", "string_too_long")


def _message(fault: Mapping[str, Any]) -> str:
    if fault["type"] == "extra_forbidden":
        return "There is no such field; /docs lists those that exist"
    return str(fault["msg"]).removeprefix("Value error, ")
