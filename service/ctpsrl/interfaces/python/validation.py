"""Validate the library's requests and convert its errors, as HTTP does for the client."""

from collections.abc import Callable
from dataclasses import make_dataclass
from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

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


def live_validator(model: type[BaseModel]) -> Callable[[object], list[Any]]:
    """Return a function that validates a list of requests by a model's rules, or raises ValueError.

    Its results have the model's attributes, but are not instances of it. Filling in a model's
    defaults and reading its attributes would take a tenth of a decision's time.
    """
    fields = model.model_fields
    kinds = {name: Annotated[(f.annotation, *f.metadata, None)] for name, f in fields.items()}
    given = TypedDict("Given", kinds, total=False)  # type: ignore[misc]
    validate = validator(list[with_config(model.model_config)(given)])  # type: ignore[misc]
    checks = [each.func for each in model.__pydantic_decorators__.model_validators.values()]
    defaults = [(name, Any, field.default) for name, field in fields.items()]
    request = make_dataclass(model.__name__, defaults, slots=True)

    def validate_all(items: object) -> list[Any]:
        requests = [request(**each) for each in validate(items)]
        for check in checks:
            for each in requests:
                check(each)
        return requests

    return validate_all


def validated(kind: type[T], given: object) -> T:
    """Return `given` as this type of request, or raise a refusal that names the invalid fields."""
    try:
        request: T = validator(kind)(given)  # type: ignore[arg-type]
    except ValidationError as invalid:
        raise invalid_request(invalid.errors()) from None
    return request
