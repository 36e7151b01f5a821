"""The FastAPI application, with its error handling and its OpenAPI document."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from ctpsrl.app.service import Service
from ctpsrl.domain.errors import Refusal
from ctpsrl.domain.validation import invalid_request
from ctpsrl.interfaces.http.errors import problem_response
from ctpsrl.interfaces.http.guarded_routes import BusyRoute, JsonRequest
from ctpsrl.interfaces.http.openapi import corrected
from ctpsrl.interfaces.http.routes import (
    agents,
    analysis,
    flags,
    health,
    live,
    logs,
    policies,
    problems,
)

# Routes are tried in order, so the busiest come first.
_ROUTES = [
    route
    for module in (live, flags, problems, logs, analysis, policies, agents, health)
    for route in module.router.routes
] + flags.bulk_router.routes


def create_app(service: Service) -> FastAPI:
    app: FastAPI = FastAPIOffline(
        title="ctpsrl",
        version=version("ctpsrl"),
        summary="Causal bounds from confounded logs, and actions from CT-PSRL.",
        redoc_url=None,
        redirect_slashes=False,
        routes=_ROUTES,
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.service = service
    for kind in (Refusal, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _error_response)
    default_schema = app.openapi
    app.openapi = lambda: app.openapi_schema or corrected(default_schema())  # type: ignore[method-assign]
    return app


def with_shortcuts(app: FastAPI) -> ASGIApp:
    """Send requests for a `BusyRoute` straight to its shortcut, and all others to `app`."""
    busy = [route for route in _ROUTES if isinstance(route, BusyRoute)]

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        for route in busy:
            if names := route.names_in(scope):
                break
        else:
            await app(scope, receive, send)
            return
        scope.update(app=app, route=route, path_params=names)
        request = JsonRequest(scope, receive)
        try:
            response = await route.shortcut(request)
        except Refusal as refusal:
            response = problem_response(scope, refusal)
        except Exception as failure:
            await (await _error_response(request, failure))(scope, receive, send)
            raise
        await response(scope, receive, send)

    return dispatch


async def _error_response(request: Request, failure: Exception) -> Response:
    scope = request.scope
    if isinstance(failure, Refusal):
        return problem_response(scope, failure)
    if isinstance(failure, RequestValidationError):
        return problem_response(scope, invalid_request(failure.errors()))
    if not isinstance(failure, HTTPException):
        detail = "The service failed unexpectedly. Its log has details under this request's id."
        return problem_response(scope, Refusal("internal_error", detail), 500)
    if failure.status_code == 405:
        allowed = (_methods_at(scope["path"]) or "GET").replace("GET", "GET, HEAD")
        refusal = Refusal("method_not_allowed", f"This path takes {allowed}.")
        return problem_response(scope, refusal, 405, Allow=allowed)
    if failure.status_code == 404:
        refusal = Refusal("route_not_found", "There is no such route. /docs lists them.")
        return problem_response(scope, refusal, 404)
    return problem_response(scope, Refusal("invalid_request", failure.detail), failure.status_code)


def _methods_at(path: str) -> str:
    routes = [route for route in _ROUTES if isinstance(route, APIRoute)]
    matching = [route.methods or () for route in routes if route.path_regex.match(path)]
    return ", ".join(sorted({method for methods in matching for method in methods}))
