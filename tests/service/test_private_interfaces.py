"""The private interfaces of other libraries that we use, so that an upgrade fails loudly."""

import asyncio
import inspect

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from ctpsrl.interfaces.http import app, guarded_routes
from ctpsrl.interfaces.http.connections import Connection


def test_uvicorn_has_every_method_that_connections_override():
    overridden = [name for name, value in vars(Connection).items() if inspect.isfunction(value)]
    for name in (name for name in overridden if not name.startswith("_")):
        ours, theirs = (
            inspect.signature(getattr(c, name)) for c in (Connection, HttpToolsProtocol)
        )
        assert list(ours.parameters) == list(theirs.parameters), name


def test_uvicorn_has_every_attribute_that_connections_read():
    async def attributes():
        config = uvicorn.Config(FastAPI(), log_config=None)
        return set(dir(HttpToolsProtocol(config, ServerState(), {})))

    used = {"connections", "cycle", "flow", "headers", "loop", "pipeline", "scope", "transport"}
    assert used <= asyncio.run(attributes())


def test_each_route_checks_the_query_and_the_body_that_it_documents():
    paths = FastAPI(routes=app._ROUTES).openapi()["paths"]
    for route in app._ROUTES:
        [method] = route.methods
        operation = paths[route.path_format][method.lower()]
        documented = {
            each["name"]: "'array'" in str(each["schema"])
            for each in operation.get("parameters", ())
            if each["in"] == "query"
        }
        assert guarded_routes._query_parameters(route) == documented, route.name
        takes_json = list(operation.get("requestBody", {}).get("content", ())) == [
            "application/json"
        ]
        assert ("body" in inspect.signature(route.endpoint).parameters) == takes_json, route.name
