"""The outermost middleware: request ids, the loopback check, the latency metric and the log."""

import ipaddress
import os
import re
import time
from functools import lru_cache
from urllib.parse import urlsplit

import structlog
from prometheus_client import Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ctpsrl.app.runtime.metrics import LATENCY
from ctpsrl.app.service import Service
from ctpsrl.domain.errors import Forbidden, Refusal
from ctpsrl.interfaces.http.errors import problem_response

_REQUEST_ID = re.compile(rb"[A-Za-z0-9._-]{1,64}")
_METHODS = ("GET", "HEAD", "POST", "PUT", "DELETE")
_PROXY_HEADERS = frozenset(
    {
        b"forwarded",
        b"via",
        b"x-real-ip",
        b"x-forwarded-for",
        b"x-forwarded-host",
        b"x-forwarded-proto",
    }
)

log = structlog.get_logger()


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@lru_cache(64)
def _names_loopback(host_header: bytes) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host_header.decode('latin-1')}").hostname or "")
    except ValueError:
        return False


@lru_cache(1024)
def _latency(method: str, route: str, status: int) -> Histogram:
    return LATENCY.labels(method, route, status)


class Middleware:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.perf_counter(), 0
        headers = dict(scope["headers"])
        request_id = headers.get(b"x-request-id", b"")
        if not _REQUEST_ID.fullmatch(request_id):
            request_id = os.urandom(8).hex().encode()
        scope["ctpsrl.request_id"] = request_id.decode()

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [
                    *message["headers"],
                    (b"x-request-id", request_id),
                    (b"x-content-type-options", b"nosniff"),
                ]
            await send(message)

        try:
            if not self._service.keyring.in_use:
                await self._require_loopback(headers)
            await self._app(scope, receive, send_with_headers)
        except Refusal as refusal:
            await problem_response(scope, refusal)(scope, receive, send_with_headers)
        except Exception:
            # The application has already sent a response with status 500.
            log.exception("request_failed", request_id=scope["ctpsrl.request_id"])
        finally:
            if (problem := scope.get("ctpsrl.slot")) is not None:
                self._service.slots.give_back(problem)
            self._observe(scope, status, time.perf_counter() - began)

    async def _require_loopback(self, headers: dict[bytes, bytes]) -> None:
        service = self._service
        # With no key, any web page that the user opens could otherwise reach the service:
        # by pointing its own name at 127.0.0.1, or by posting a form to it. So could anyone who
        # can reach a proxy on this machine.
        host, origin = headers.get(b"host", b""), headers.get(b"origin")
        is_own_page = origin is None or origin.partition(b"://")[2] == host
        if _names_loopback(host) and is_own_page and _PROXY_HEADERS.isdisjoint(headers):
            return
        await service.keyring.refresh()
        if not service.keyring.in_use:
            raise Forbidden(
                "loopback_only",
                "With no key set up, the service answers only as localhost or 127.0.0.1, and not "
                "through a proxy or to other sites' pages. Run `ctpsrl keys create`, or set "
                "CTPSRL_ADMIN_KEY.",
            )

    def _observe(self, scope: Scope, status: int, seconds: float) -> None:
        method = scope["method"] if scope["method"] in _METHODS else "OTHER"
        _latency(method, getattr(scope.get("route"), "path", "other"), status).observe(seconds)
        if self._service.settings.access_log or status >= 500:
            # Headers and the query are left out, since they may hold keys and users' data.
            log.info(
                "request",
                request_id=scope["ctpsrl.request_id"],
                method=method,
                path=scope["path"],
                status=status,
                code=scope.get("ctpsrl.code"),
                key_id=scope.get("ctpsrl.key_id"),
                ms=round(seconds * 1000, 2),
            )
