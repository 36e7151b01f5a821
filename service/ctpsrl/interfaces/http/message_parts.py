"""Add the parts of a response's messages to its body, so that a client can render them itself."""

from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from functools import wraps
from inspect import iscoroutinefunction
from typing import Any

import orjson
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Scope

from ctpsrl.domain.serialization import find_messages
from ctpsrl_client.messages import PARTS_FIELD, PARTS_HEADER, to_json

_HEADER = PARTS_HEADER.lower().encode()

# FastAPI turns messages into plain text as it serialises, so the endpoint's result is kept here.
_results: ContextVar[list[object]] = ContextVar("endpoint_results")


def add_message_parts(scope: Scope, response: Response, content: object) -> Response:
    """Add the parts of the messages in `content`, which the body holds, if the caller asked."""
    if any(name == _HEADER for name, _ in scope["headers"]) and (found := find_messages(content)):
        parts = orjson.dumps({PARTS_FIELD: [to_json(message) for message in found]})
        response.body = bytes(response.body[:-1]) + b"," + parts[1:]
        response.headers["Content-Length"] = str(len(response.body))
    return response


def keeping_result(endpoint: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap an endpoint so that it keeps its result for `with_message_parts`."""

    def keep(result: object) -> object:
        _results.get([]).append(result)
        return result

    @wraps(endpoint)
    async def awaited(**arguments: Any) -> object:
        return keep(await endpoint(**arguments))

    @wraps(endpoint)
    def called(**arguments: Any) -> object:
        return keep(endpoint(**arguments))

    return awaited if iscoroutinefunction(endpoint) else called


def with_message_parts(
    handle: Callable[[Request], Coroutine[Any, Any, Response]],
) -> Callable[[Request], Coroutine[Any, Any, Response]]:
    """Wrap the handler of a route whose endpoint is wrapped in `keeping_result`."""

    async def handle_with_parts(request: Request) -> Response:
        results: list[object] = []
        token = _results.set(results)
        try:
            response = await handle(request)
        finally:
            _results.reset(token)
        return add_message_parts(request.scope, response, results)

    return handle_with_parts
