"""What holds for every route of the API: a role, no unknown parameters, and a bounded body."""

import codecs
import re
from collections.abc import Callable, Coroutine
from inspect import iscoroutinefunction
from typing import Annotated, Any, TypeVar, get_type_hints

import orjson
from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute
from pydantic import TypeAdapter, ValidationError
from starlette.types import Scope

from ctpsrl.app.context import Context
from ctpsrl.app.keys import Grant, Role
from ctpsrl.app.runtime.jobs import Caller, Job
from ctpsrl.app.runtime.slots import within
from ctpsrl.app.service import Service
from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid, Unsupported
from ctpsrl.domain.problem import NAME_PATTERN
from ctpsrl.domain.validation import invalid_request
from ctpsrl.interfaces.http.bodies import media_type_of, read_small
from ctpsrl.interfaces.http.message_parts import keeping_result, with_message_parts
from ctpsrl.pacing import current_job

PROBLEM = "/v1/problems/{problem}"
AGENT = PROBLEM + "/agents/{agent}"

_IS_NAME = re.compile(NAME_PATTERN).fullmatch
# An overloaded service is still alive, and that is when its metrics are wanted.
_NEVER_SHED = "/metrics"
_LANE_SECONDS = 30

T = TypeVar("T")
Handler = Callable[[Request], Coroutine[Any, Any, Response]]


def needs(role: Role | None, *, any_problem: bool = False) -> dict[str, Any]:
    """A route's `openapi_extra`, where it differs from `read` for GET and `admin` for the rest.

    With `any_problem`, a key for one problem passes, and the route limits what it sees.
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


# The key of the value at which parsing stopped, which may be just past its sign.
_KEY_AT_END = re.compile(r'[{,]\s*"((?:[^"\\]|\\.)+)"\s*:\s*-?$')
_KEY_REACH = 8 * limits.LABEL_LENGTH


def _require_few_entries(document: object, depth: int) -> None:
    """Before validation, which would describe a fault for each."""
    if isinstance(document, dict | list):
        remedy = "Send fewer at a time."
        limits.require_within(
            "The number of fields or items", len(document), limits.ENTRIES, remedy
        )
        for part in (
            (document.values() if isinstance(document, dict) else document) if depth else ()
        ):
            if type(part) in (dict, list):
                _require_few_entries(part, depth - 1)


class JsonRequest(Request):
    """Parses strictly, where the standard library would let NaN and lone surrogates through."""

    parsed: Any

    async def load(self) -> None:
        if media_type_of(self) != "application/json":
            detail = "Send the body as JSON, with `Content-Type: application/json`."
            raise Unsupported("unsupported_media_type", detail)
        self._body = await read_small(self, limits.REQUEST_BYTES)
        try:
            self.parsed = orjson.loads(self._body.removeprefix(codecs.BOM_UTF8))
        except orjson.JSONDecodeError as broken:
            key = _KEY_AT_END.search(broken.doc[max(broken.pos - _KEY_REACH, 0) : broken.pos])
            where = f" at {key[1]!r}" if key else ""
            detail = f"The body is not valid JSON{where} (NaN and Infinity are not): {broken}."
            raise Invalid("invalid_json", detail) from None
        if len(self._body) > limits.ENTRIES:
            _require_few_entries(self.parsed, depth=2)

    async def json(self) -> Any:
        return self.parsed


class GuardedRoute(APIRoute):
    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        role = Role.READ if "GET" in options["methods"] else Role.ADMIN
        options["openapi_extra"] = needs(role) | (options.get("openapi_extra") or {})
        super().__init__(path, keeping_result(endpoint), **options)

    def inner_handler(self) -> Handler:
        """Solves the parameters and calls the endpoint, as a job that ends if the caller goes."""
        handle, takes_thread = super().get_route_handler(), not iscoroutinefunction(self.endpoint)

        async def as_job(request: Request) -> Response:
            service, caller = service_of(request), caller_of(request)
            problem = _take_slot(request)
            caller.job = job = Job(service.context.share, caller.is_gone)
            token = current_job.set(job)
            try:
                if not takes_thread or problem is None:
                    return await handle(request)
                async with within(_LANE_SECONDS, service.lanes.of(problem)):
                    return await handle(request)
            finally:
                current_job.reset(token)
                caller.job = None

        return as_job

    def get_route_handler(self) -> Handler:
        return self.guarded(with_message_parts(self.inner_handler()))

    def guarded(self, handle: Handler) -> Handler:
        extra = self.openapi_extra or {}
        role, any_problem = extra["x-role"], "x-any-problem" in extra
        repeatable = _query_parameters(self)
        has_body = self.body_field is not None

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
    """For a POST endpoint of a request, names from the path and a `body`, which makes its response.

    `shortcut` answers as the route does. It skips FastAPI's layers and its solving of parameters,
    which cost more than a decision.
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
        """The path's names, if the request is for this route and they are valid."""
        if (found := self.path_regex.match(scope["path"])) and scope["method"] == "POST":
            return found.groupdict() if all(map(_IS_NAME, found.groups())) else None
        return None


def _take_slot(request: Request) -> str | None:
    """Returns the problem that it is for. The middleware gives it back. A caller with no key gets
    none, and is bounded by the deadlines and the room for connections."""
    scope = request.scope
    if "ctpsrl.slot" not in scope and "ctpsrl.grant" in scope:
        scope["ctpsrl.caller"].is_known = True
        if scope["path"] != _NEVER_SHED:
            problem = scope["path_params"].get("problem", "")
            service_of(request).slots.take(problem)
            scope["ctpsrl.slot"] = problem
    return scope.get("ctpsrl.slot")


async def _authorize(request: Request, role: Role, any_problem: bool) -> None:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    bearer = secret.strip() if scheme.lower() == "bearer" else None
    is_scrape = request.scope["path"] == "/metrics"
    grant = await service_of(request).keyring.identify(bearer, despite_outage=is_scrape)
    request.scope["ctpsrl.grant"], request.scope["ctpsrl.key_id"] = grant, grant.key_id
    grant.require(role, grant.problem if any_problem else request.path_params.get("problem"))


def _query_parameters(route: APIRoute) -> dict[str, bool]:
    """Whether each may be repeated."""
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
    """The `responses` of a PUT."""
    return {201: {"model": model, "description": "Created"}}


def answer_put(response: Response, view: T, is_new: bool) -> T:
    response.status_code = 201 if is_new else 200
    return view
