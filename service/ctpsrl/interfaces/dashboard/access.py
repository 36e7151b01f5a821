"""Authentication and cross-site checks. The session cookie is never accepted by the API."""

import re

from fastapi import Request, Response

from ctpsrl.app import sessions
from ctpsrl.app.keys import Grant
from ctpsrl.domain.errors import Forbidden
from ctpsrl.interfaces.http.guarded_routes import service_of
from ctpsrl.interfaces.http.path_prefix import prefix_of

_COOKIE = "ctpsrl_session"
# Browsers read `//host` and `/\host` as another site.
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


def own_path(path: str) -> str:
    """Return the path if it stays on this site, and otherwise the first page's."""
    return path if _OWN_PATH.fullmatch(path) else "/"


def previous_page(request: Request) -> str:
    """Return the page that the request came from, without the path prefix."""
    path = re.sub(r"^https?://[^/]*", "", request.headers.get("referer", ""))
    return own_path(path.removeprefix(prefix_of(request)))


async def grant_of(request: Request) -> Grant:
    """Return what the caller may do, from a bearer key or else from the session cookie."""
    service, token = service_of(request), request.cookies.get(_COOKIE)
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return await service.keyring.identify(secret.strip())
    # If no key is set up, the cookie belongs to another service on this host.
    if token and service.keyring.in_use:
        return await sessions.identify(service, token)
    return await service.keyring.identify(None)


async def begin_session(request: Request, response: Response, grant: Grant) -> None:
    service = service_of(request)
    await sessions.end(service, request.cookies.get(_COOKIE, ""))
    token = await sessions.begin(service, grant)
    _set_cookie(request, response, token, service.settings.session_seconds)


async def end_session(request: Request, response: Response) -> None:
    await sessions.end(service_of(request), request.cookies.get(_COOKIE, ""))
    _set_cookie(request, response, "", 0)


def _set_cookie(request: Request, response: Response, token: str, seconds: int) -> None:
    # The browser states the origin, so this is also right behind a proxy that terminates TLS.
    is_secure = request.headers.get("origin", "").startswith("https:")
    path = prefix_of(request) or "/"
    response.set_cookie(
        _COOKIE, token, seconds, path=path, secure=is_secure, httponly=True, samesite="lax"
    )


def require_own_site(request: Request) -> None:
    """Refuse anything but a link from another site. Web pages cannot forge these headers."""
    headers = request.headers
    site = headers.get("sec-fetch-site")
    if site in ("same-origin", "none"):
        return
    if request.method == "GET":
        allowed = site is None or headers.get("sec-fetch-dest") == "document"
    else:
        # Browsers send Sec-Fetch-Site only over HTTPS and to loopback, but Origin with every POST.
        origin = headers.get("origin", "").partition("://")[2]
        allowed = site is None and origin != "" and origin == headers.get("host")
    if not allowed:
        raise Forbidden(
            "cross_site_request",
            "This request did not come from the dashboard's own pages, so nothing was done. "
            "Programs use the API: see /docs.",
        )
