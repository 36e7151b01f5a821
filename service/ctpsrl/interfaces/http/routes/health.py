"""The routes for health checks and monitoring."""

import time
from dataclasses import dataclass
from typing import Literal

from fastapi import Request
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest

from ctpsrl.app.runtime.metrics import PROCESS, AgentGauges
from ctpsrl.interfaces.http.guarded_routes import needs, new_router, service_of

router = new_router("Operations")


@dataclass(frozen=True)
class Health:
    status: Literal["ok"]


@router.get("/healthz", openapi_extra=needs(None))
async def health() -> Health:
    """Check that the process is running."""
    return Health("ok")


@router.get("/readyz", openapi_extra=needs(None))
async def readiness(request: Request) -> Health:
    """Check that the database has this release's schema and accepts writes."""
    await service_of(request).readiness.since(time.monotonic())
    return Health("ok")


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(request: Request) -> PlainTextResponse:
    """Return metrics in Prometheus' text format. This needs a key for all problems."""
    service = service_of(request)
    gauges = AgentGauges(service.database, service.context)
    text = generate_latest(PROCESS) + generate_latest(gauges)
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")
