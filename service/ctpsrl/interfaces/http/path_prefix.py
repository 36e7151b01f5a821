"""Middleware that rewrites a request before routing, for the path prefix and for HEAD."""

from collections.abc import Iterable

from fastapi import Request
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from ctpsrl.domain.errors import Invalid

# FastAPI's own pages, which write their links from `root_path`.
_REFERENCE = ("/docs", "/openapi.json")


def prefix_of(request: Request) -> str:
    prefix: str = request.scope.get("ctpsrl.prefix", "")
    return prefix


def public_url(request: Request) -> str:
    """Return the service's address as the caller knows it, with no slash at the end."""
    is_secure = request.headers.get("x-forwarded-proto", request.url.scheme).startswith("https")
    return f"{'https' if is_secure else 'http'}://{request.url.netloc}{prefix_of(request)}"


def under_prefix(app: ASGIApp, prefix: str, routes: Iterable[BaseRoute]) -> ASGIApp:
    """Strip `prefix` from the paths that have it. Some proxies and health probes leave it out."""
    if not prefix:
        return app
    first = prefix.split("/")[1]
    if any(getattr(route, "path", "/").split("/")[1] == first for route in routes):
        detail = f"The path prefix cannot begin with /{first}, as a route does. Choose another."
        raise Invalid("invalid_setting", detail)

    async def rewrite(scope: Scope, receive: Receive, send: Send) -> None:
        if f"{scope['path']}/".startswith(f"{prefix}/"):
            scope["path"] = scope["path"].removeprefix(prefix) or "/"
            scope["raw_path"] = scope["raw_path"].removeprefix(prefix.encode()) or b"/"
        scope["ctpsrl.prefix"] = prefix
        if scope["path"] in _REFERENCE:
            scope["root_path"] = prefix
        await app(scope, receive, send)

    return rewrite


def with_head(app: ASGIApp) -> ASGIApp:
    """Handle HEAD as GET. The server, which still sees HEAD, leaves the body out."""

    async def rewrite(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "HEAD":
            await app(scope, receive, send)
            return
        as_get = {**scope, "method": "GET"}
        try:
            await app(as_get, receive, send)
        finally:
            scope.update(as_get, method="HEAD")

    return rewrite
