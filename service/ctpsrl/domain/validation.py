"""Conversion of pydantic's validation errors to a refusal."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from ctpsrl.domain.errors import Invalid

_ERRORS_SHOWN = 10

Model = TypeVar("Model", bound=BaseModel)


def parse_body(model: type[Model], body: object) -> Model:
    """Validate a request's body, and raise `Invalid` if it is wrong."""
    try:
        return model.model_validate(body)
    except ValidationError as invalid:
        raise invalid_request(invalid.errors()) from None


def invalid_request(errors: Sequence[Mapping[str, Any]]) -> Invalid:
    """Build a refusal from pydantic's errors, leaving out their input, which may be huge."""
    listed = [
        {"field": ".".join(str(part)[:80] for part in error["loc"]), "detail": _message(error)}
        for error in errors[:_ERRORS_SHOWN]
    ]
    detail = " ".join(f"{each['field'] or 'body'}: {each['detail']}." for each in listed)
    over_limit = any(map(_is_over_limit, errors))
    return Invalid("limit_exceeded" if over_limit else "invalid_request", detail, errors=listed)


def _is_over_limit(error: Mapping[str, Any]) -> bool:
    if error["type"] == "less_than_equal":
        # A share above 1 is invalid, but it is not over one of the service's limits.
        return bool(error["ctx"]["le"] != 1)
    return error["type"] in ("too_long", "string_too_long")


def _message(error: Mapping[str, Any]) -> str:
    if error["type"] == "extra_forbidden":
        return "There is no such field; the API's reference lists those that exist"
    return str(error["msg"]).removeprefix("Value error, ")
