"""The route class of pages: it checks the site and the role, and shows refusals as pages."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.datastructures import QueryParams

from ctpsrl.domain import limits
from ctpsrl.domain.errors import NotFound, Refusal, Unauthenticated
from ctpsrl.domain.validation import invalid_request
from ctpsrl.interfaces.dashboard.access import grant_of, require_own_site
from ctpsrl.interfaces.dashboard.templating import render
from ctpsrl.interfaces.http.bodies import read_small
from ctpsrl.interfaces.http.guarded_routes import GuardedRoute, Handler
from ctpsrl.interfaces.http.path_prefix import prefix_of
from ctpsrl_client.display.documents import Document

PROBLEM = "/problems/{problem}"

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # Not `no-referrer`, under which browsers send `Origin: null` with our own forms.
    "Referrer-Policy": "same-origin",
}


class PageRoute(GuardedRoute):
    """As in the API, GET needs the role `read` and other methods `admin`, unless stated."""

    def get_route_handler(self) -> Handler:
        handle, extra = self.inner_handler(), self.openapi_extra or {}

        async def admit(request: Request) -> None:
            require_own_site(request)
            if extra["x-role"] is None:
                return
            grant = await grant_of(request)
            request.scope["ctpsrl.grant"], request.scope["ctpsrl.key_id"] = grant, grant.key_id
            named = request.path_params.get("problem")
            grant.require(extra["x-role"], grant.problem if "x-any-problem" in extra else named)

        async def guarded(request: Request) -> Response:
            try:
                await admit(request)
                response = await handle(request)
            except RequestValidationError as invalid:
                response = _refused(request, invalid_request(invalid.errors()))
            except Refusal as refusal:
                response = _refused(request, refusal)
            if (location := response.headers.get("Location", "")).startswith("/"):
                response.headers["Location"] = prefix_of(request) + location
                # A script cannot see a redirect without loading the page that it leads to.
                if wants_part(request) and response.status_code == 303:
                    response.status_code = 200
            response.headers.update(_HEADERS)
            response.headers.setdefault("Cache-Control", "no-store")
            return response

        return guarded


def wants_part(request: Request) -> bool:
    """Return whether a page's script sent the form, and will show the response beside it."""
    return "x-part" in request.headers


@contextmanager
def unless_gone(code: str) -> Iterator[None]:
    """Treat a deletion as done if an earlier click, or a colleague, has already made it."""
    try:
        yield
    except NotFound as refusal:
        if refusal.code != code:
            raise


def _refused(request: Request, refusal: Refusal) -> Response:
    request.scope["ctpsrl.code"] = refusal.code
    if isinstance(refusal, Unauthenticated) and request.method == "GET":
        here = f"{request.url.path}?{request.url.query}".rstrip("?")
        return go_to("/sign-in", next=here)
    template = "parts/refusal.html" if wants_part(request) else "refused.html"
    return render(request, template, refusal.status, refusal=refusal)


def page_router() -> APIRouter:
    return APIRouter(route_class=PageRoute, include_in_schema=False)


def go_to(path: str, **query: object) -> Response:
    return RedirectResponse(f"{path}?{urlencode(query)}" if query else path, 303)


async def _form(request: Request) -> QueryParams:
    return QueryParams(await read_small(request, limits.REQUEST_BYTES))


# Not FastAPI's `Form`, which reads a body of any size, and files too.
TheForm = Annotated[QueryParams, Depends(_form)]


def attachment(name: str) -> dict[str, str]:
    """Return the header that makes a browser save a response."""
    # Names of problems and policies need no quoting: they have only letters, digits and ".-_".
    return {"Content-Disposition": f'attachment; filename="{name}"'}


def download(document: Document, problem: str, kind: str) -> Response:
    """Return a report, a comparison or a policy as an HTML file to save."""
    return HTMLResponse(document.as_page(), headers=attachment(f"{problem}-{kind}.html"))
