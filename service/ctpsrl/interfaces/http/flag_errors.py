"""Errors in the form of OpenFeature's remote evaluation protocol (OFREP)."""

import re
from typing import Any, Literal

from pydantic import BaseModel

from ctpsrl.domain.errors import Refusal
from ctpsrl.domain.problem import NAME_PATTERN

FLAGS = "/ofrep/v1/evaluate/flags"

ErrorCode = Literal[
    "PARSE_ERROR", "TARGETING_KEY_MISSING", "INVALID_CONTEXT", "FLAG_NOT_FOUND", "GENERAL"
]

_IS_KEY = re.compile(":".join([NAME_PATTERN.strip("^$")] * 2)).fullmatch
_ERROR_CODES: dict[str, ErrorCode] = {
    "invalid_json": "PARSE_ERROR",
    "body_cut_off": "PARSE_ERROR",
    "unsupported_media_type": "PARSE_ERROR",
    "targeting_key_missing": "TARGETING_KEY_MISSING",
}


class FlagFailure(BaseModel):
    """A flag without a value. `errorCode` is the protocol's code, and `code` is the service's."""

    key: str
    errorCode: ErrorCode
    errorDetails: str
    code: str


def flag_failure(path: str, refusal: Refusal, status: int) -> tuple[int, dict[str, Any]]:
    """Return the status and the body with which the protocol reports a refusal."""
    key, detail = path.removeprefix(FLAGS).removeprefix("/"), refusal.detail
    code: ErrorCode = "GENERAL"
    if status in (404, 422) and path != FLAGS and not _IS_KEY(key):
        status, code = 404, "FLAG_NOT_FOUND"
        detail = "A flag's key is a problem and one of its agents, as in `offers:live`."
    elif status == 404:
        code = "FLAG_NOT_FOUND"
    elif status in (409, 413, 415, 422):
        # Providers read an `errorCode` only from the statuses 400 and 404.
        status, code = 400, _ERROR_CODES.get(refusal.code, "INVALID_CONTEXT")
    failure = FlagFailure(key=key, errorCode=code, errorDetails=detail, code=refusal.code)
    return status, failure.model_dump()
