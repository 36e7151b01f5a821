"""Validate the library's requests and convert its errors, as HTTP does for the client."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from ctpsrl.domain.errors import Refusal
from ctpsrl.domain.validation import invalid_request
from ctpsrl_client import RefusedError

T = TypeVar("T")


def refused(refusal: Refusal) -> RefusedError:
    """Return the error that the client raises for this refusal."""
    body = {"status": refusal.status, "code": refusal.code, "detail": refusal.detail}
    return RefusedError(refusal.status, body | refusal.extra)


@cache
def validator(kind: Any) -> Callable[[object], Any]:
    return TypeAdapter(kind).validator.validate_python


def validated(kind: type[T], given: object) -> T:
    """Return `given` as this type of request, or raise a refusal that names the invalid fields."""
    try:
        request: T = validator(kind)(given)  # type: ignore[arg-type]
    except ValidationError as invalid:
        raise invalid_request(invalid.errors()) from None
    return request
