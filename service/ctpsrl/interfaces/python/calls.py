"""What HTTP does for the client: checking what is sent, and giving answers as JSON values."""

import sys
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ParamSpec, TypeVar

from pydantic import TypeAdapter, ValidationError

from ctpsrl.domain.errors import Refusal
from ctpsrl.domain.pagination import PageRequest
from ctpsrl.domain.requests import invalid_request
from ctpsrl.domain.serialization import as_json as as_json
from ctpsrl_client import RefusedError
from ctpsrl_client.answers import Answer
from ctpsrl_client.files import FileName

P = ParamSpec("P")
T = TypeVar("T")

EVERYTHING = PageRequest(limit=sys.maxsize, most_bytes=sys.maxsize)


def refused(refusal: Refusal) -> RefusedError:
    body = {"status": refusal.status, "code": refusal.code, "detail": refusal.detail}
    return RefusedError(refusal.status, body | refusal.extra)


def call(method: Callable[P, T]) -> Callable[P, T]:
    """A refusal is raised as the client raises it."""

    @wraps(method)
    def refusing(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(*args, **kwargs)
        except Refusal as refusal:
            raise refused(refusal) from None

    return refusing


def validated(schema: TypeAdapter[T], given: object, convert: Callable[[Any], object]) -> T:
    """`convert` turns NumPy's values and the like into plain ones, which most are already."""
    try:
        return schema.validate_python(given)
    except ValidationError:
        pass
    try:
        return schema.validate_python(convert(given))
    except ValidationError as invalid:
        raise invalid_request(invalid.errors()) from None


def as_answer(page: object) -> Any:
    """A page that holds all the items."""
    fields: Mapping[str, Any] = as_json(page)
    return Answer({name: value for name, value in fields.items() if name != "next"})


def save_as(file: FileName, make: Callable[[Path], Path]) -> Path:
    """`make` writes in the folder that it is given. `file` is then replaced whole or not at all."""
    target = Path(file)
    with TemporaryDirectory(prefix=".ctpsrl-", dir=target.parent) as scratch:
        make(Path(scratch)).replace(target)
    return target
