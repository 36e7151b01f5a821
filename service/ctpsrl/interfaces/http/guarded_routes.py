"""Route classes that check the role, the query parameters and the body of every API request."""

import codecs
import re
from collections.abc import Callable, Coroutine
from inspect import iscoroutinefunction, signature
from typing import Annotated, Any, TypeVar, get_type_hints

import orjson
from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute
from pydantic import TypeAdapter, ValidationError
from starlette.types import Scope

from ctpsrl.app.context import Context
from ctpsrl.app.keys import Grant, Role
from ctpsrl.app.runtime.jobs import Caller, Job, current_job
from ctpsrl.app.runtime.slots import holding
from ctpsrl.app.service import Service
from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid, Unsupported
from ctpsrl.domain.problem import NAME_PATTERN
from ctpsrl.domain.validation import invalid_request
from ctpsrl.interfaces.http.bodies import media_type_of, read_small
from ctpsrl.interfaces.http.message_parts import keeping_result, with_message_parts

PROBLEM = "/v1/problems/{problem}"
AGENT = PROBLEM + "/agents/{agent}"

_IS_NAME = re.compile(NAME_PATTERN).fullmatch
# Metrics matter most under overload or in an outage, so this route must respond in both.
_METRICS = "/metrics"
_MAX_THREAD_WAIT_SECONDS = 30

T = TypeVar("T")
Handler = Callable[[Request], Coroutine[Any, Any, Response]]


def needs(role: Role | None, *, any_problem: bool = False) -> dict[str, Any]:
    """Return the `openapi_extra` that sets a route's role. GET defaults to read, others to admin.

    With `any_problem`, a key for a single problem is accepted, and the route limits what it sees.
    """
    return {"x-role": role} | ({"x-any-problem": True} if any_problem else {})


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def caller_of(request: Request) -> Caller:
    caller: Caller = request.scope["ctpsrl.caller"]
    return caller


async def _context(request: Request) -> Context:
    return service_of(request).context


async def _grant(request: Request) -> Grant:
    grant: Grant = request.scope["ctpsrl.grant"]
    return grant


TheContext = Annotated[Context, Depends(_context)]
TheGrant = Annotated[Grant, Depends(_grant)]


# Finds the key of the value at which parsing stopped, which may be just past its minus sign.
_KEY_AT_END = re.compile(r'[{,]\s*"((?:[^"\\]|\\.)+)"\s*:\s*-?$')
_KEY_REACH = 8 * limits.LABEL_LENGTH


def _require_few_entries(document: object, depth: int) -> None:
    """Refuse a huge document before validation, which would describe an error for each entry."""
    if not isinstance(document, dict | list):
        return
    remedy = "Send fewer at a time."
    limits.require_within("The number of fields or items", len(document), limits.ENTRIES, remedy)
    if depth:
        for part in document.values() if isinstance(document, dict) else document:
            if type(part) in (dict, list):
                _require_few_entries(part, depth - 1)


class JsonRequest(Request):
    """A request whose JSON is parsed strictly, refusing NaN and lone surrogates."""

    _raw: bytes
    _parsed: Any

    async def load(self) -> None:
        if media_type_of(self) != "application/json":
            detail = "Send the body as JSON, with `Content-Type: application/json`."
            raise Unsupported("unsupported_media_type", detail)
        self._raw = await read_small(self, limits.REQUEST_BYTES)
        try:
            self._parsed = orjson.loads(self._raw.removeprefix(codecs.BOM_UTF8))
        except orjson.JSONDecodeError as broken:
            key = _KEY_AT_END.search(broken.doc[max(broken.pos - _KEY_REACH, 0) : broken.pos])
            where = f" at {key[1]!r}" if key else ""
            detail = f"The body is not valid JSON{where} (NaN and Infinity are not): {broken}."
            raise Invalid("invalid_json", detail) from None
        if len(self._raw) > limits.ENTRIES:
            _require_few_entries(self._parsed, depth=2)

    async def body(self) -> bytes:
        return self._raw

    async def json(self) -> Any:
        return self._parsed


class GuardedRoute(APIRoute):
    """A route of the API. An endpoint that takes JSON must name that parameter `body`."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        role = Role.READ if "GET" in options["methods"] else Role.ADMIN
        options["openapi_extra"] = needs(role) | (options.get("openapi_extra") or {})
        super().__init__(path, keeping_result(endpoint), **options)

    def inner_handler(self) -> Handler:
        """Return FastAPI's own handler, run as a job and within its problem's share of threads."""
        handle, takes_thread = super().get_route_handler(), not iscoroutinefunction(self.endpoint)

        async def as_job(request: Request) -> Response:
            problem = _take_slot(request)
            token = current_job.set(Job(problem, caller_of(request).is_gone))
            try:
                if not takes_thread or problem is None:
                    return await handle(request)
                async with holding(service_of(request).threads[problem], _MAX_THREAD_WAIT_SECONDS):
                    return await handle(request)
            finally:
                current_job.reset(token)

        return as_job

    def get_route_handler(self) -> Handler:
        return self.guarded(with_message_parts(self.inner_handler()))

    def guarded(self, handle: Handler) -> Handler:
        extra = self.openapi_extra or {}
        role, any_problem = extra["x-role"], "x-any-problem" in extra
        repeatable = _query_parameters(self)
        has_body = "body" in signature(self.endpoint).parameters

        async def guarded(request: Request) -> Response:
            if role is not None:
                await _authorize(request, role, any_problem)
            if request.scope["query_string"]:
                _check_query(request, repeatable)
            if has_body:
                _take_slot(request)
                if not isinstance(request, JsonRequest):
                    request = JsonRequest(request.scope, request.receive)
                await request.load()
            return await handle(request)

        return guarded


class BusyRoute(GuardedRoute):
    """A POST route whose `shortcut` skips FastAPI's layers, which cost more than a decision.

    The endpoint must take the request, names from the path and a `body`, and return a `Response`.
    """

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        super().__init__(path, endpoint, **options)
        body_type = get_type_hints(endpoint, include_extras=True)["body"]
        validate = TypeAdapter(body_type).validator.validate_python

        async def handle(request: Request) -> Response:
            try:
                body = validate(await request.json(), from_attributes=True)
            except ValidationError as invalid:
                faults = invalid.errors(include_url=False, include_input=False)
                raise invalid_request([f | {"loc": ("body", *f["loc"])} for f in faults]) from None
            response: Response = await endpoint(request, body=body, **request.path_params)
            return response

        self.shortcut = self.guarded(handle)

    def names_in(self, scope: Scope) -> dict[str, str] | None:
        """Return the path's parameters, if the request is for this route and they are valid."""
        if (found := self.path_regex.match(scope["path"])) and scope["method"] == "POST":
            return found.groupdict() if all(map(_IS_NAME, found.groups())) else None
        return None


def _take_slot(request: Request) -> str | None:
    """Take a concurrency slot for the request, and return its problem.

    The middleware releases the slot. A caller with no key takes none, and is subject only to the
    limits on connections.
    """
    scope = request.scope
    if "ctpsrl.slot" not in scope and "ctpsrl.grant" in scope:
        scope["ctpsrl.caller"].is_authenticated = True
        if scope["path"] != _METRICS:
            problem = scope["path_params"].get("problem", "")
            service_of(request).slots.take(problem)
            scope["ctpsrl.slot"] = problem
    return scope.get("ctpsrl.slot")


async def _authorize(request: Request, role: Role, any_problem: bool) -> None:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    bearer = secret.strip() if scheme.lower() == "bearer" else request.headers.get("x-api-key")
    is_scrape = request.scope["path"] == _METRICS
    grant = await service_of(request).keyring.identify(bearer, despite_outage=is_scrape)
    request.scope["ctpsrl.grant"], request.scope["ctpsrl.key_id"] = grant, grant.key_id
    grant.require(role, grant.problem if any_problem else request.path_params.get("problem"))


def _query_parameters(route: APIRoute) -> dict[str, bool]:
    """Return the route's query parameters, and whether each may be repeated.

    This is the only use of FastAPI's private `dependant`. A test compares it with the OpenAPI
    document, which has the same facts but takes too long to build for a request.
    """
    found, waiting = {}, [route.dependant]
    for dependant in waiting:
        waiting += dependant.dependencies
        for field in dependant.query_params:
            found[field.alias] = "list[" in str(field.field_info.annotation)
    return found


def _check_query(request: Request, repeatable: dict[str, bool]) -> None:
    for name in request.query_params:
        if name not in repeatable:
            known = ", ".join(sorted(repeatable)) or "none"
            detail = f"There is no query parameter {name[:80]!r} here. This route takes: {known}."
            raise Invalid("unknown_parameter", detail)
        if not repeatable[name] and len(request.query_params.getlist(name)) > 1:
            raise Invalid("invalid_request", f"Give the query parameter {name!r} only once.")


def new_router(tag: str, route_class: type[APIRoute] = GuardedRoute) -> APIRouter:
    return APIRouter(
        tags=[tag], route_class=route_class, generate_unique_id_function=lambda route: route.name
    )


def or_created(model: type) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI `responses` of a PUT that may create its resource."""
    return {201: {"model": model, "description": "Created"}}


def answer_put(response: Response, view: T, is_new: bool) -> T:
    response.status_code = 201 if is_new else 200
    return view
