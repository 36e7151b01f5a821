"""The dashboard: server-rendered pages over the same use cases, keys and roles as the API."""

from fastapi import FastAPI

from ctpsrl.interfaces.dashboard.routes import (
    agents,
    assets,
    assignments,
    bounds,
    compare,
    forecast,
    import_steps,
    logs,
    problems,
    sign_in,
    targeting,
)


def with_dashboard(app: FastAPI) -> FastAPI:
    """Add the pages after the API's routes, so that they do not slow the routing of API calls."""
    pages = problems, logs, import_steps, bounds, compare, targeting, assignments, agents, sign_in
    for module in (assets, *pages, forecast):
        app.router.routes.extend(module.router.routes)
    return app
