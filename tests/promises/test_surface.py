"""Every released function, argument, route, field, flag and error code is still there."""

import ast
import copy
import json
import re

import pytest

from tests.promises import surface
from tests.promises.releases import TODAY
from tests.support import Server

REFUSALS = {"Invalid", "NotFound", "Conflict", "Unsupported", "NotAcceptable", "Unauthenticated"}
REFUSALS |= {"Forbidden", "Unavailable", "Rule", "__init__"}
LOGS = "/v1/problems/{problem}/logs"


def documented_names(release):
    pages = "".join(page.read_text("utf-8") for page in (release.folder / "docs").glob("*.md"))
    imported = re.findall(r"^from (ctpsrl_sim\S+) import (.+)", pages, re.MULTILINE)
    names = {f"{module}:{name}" for module, listed in imported for name in listed.split(", ")}
    in_prose = re.findall(r"`(\w+)[^`]*`, in `(ctpsrl_sim[\w.]+)`", pages)
    return sorted(names | {f"{module}:{name}" for name, module in in_prose})


def test_python_names_and_command_lines_are_kept(release, tmp_path):
    names = ["ctpsrl_client", *documented_names(release)]
    released, today = (
        json.loads(each.run("python", "-P", surface.__file__, *names, cwd=tmp_path))
        for each in (release, TODAY)
    )
    assert "argument last_row" in released["offers"]["ctpsrl_client.Problem.upload"]
    assert "--map repeated" in released["offers"]["ctpsrl import"]
    assert "ctpsrl_sim.plots:plot_regret" in released["offers"]
    assert surface.breaks(released, today) == []


@pytest.fixture(scope="module")
def released_document(release, tmp_path_factory):
    database = str(tmp_path_factory.mktemp("released") / "ctpsrl.db")
    server = Server(database, **release.environment)
    with server, server.client() as http:
        return http.get("/openapi.json").json()


@pytest.mark.slow
def test_routes_and_fields_are_kept(released_document, api):
    today = surface.of_openapi(api.get("/openapi.json").json())
    assert surface.breaks(surface.of_openapi(released_document), today) == []


def _schema(document, name):
    return document["components"]["schemas"][name]


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        lambda d: d["paths"][LOGS].pop("get"),
        lambda d: d["paths"][LOGS]["post"]["parameters"].pop(),
        lambda d: d["paths"][LOGS]["post"]["parameters"][-1].update(required=True),
        lambda d: d["paths"][LOGS]["post"]["requestBody"]["content"].pop("text/csv"),
        lambda d: _schema(d, "Receipt")["properties"].pop("rows"),
        lambda d: _schema(d, "Receipt")["properties"]["rows"].update(type="string"),
        lambda d: _schema(d, "RewardIn").update(required=["min"]),
        lambda d: _schema(d, "RewardIn")["properties"]["values"]["anyOf"][0].update(maxItems=9),
    ],
)
def test_a_broken_route_would_be_noticed(released_document, change):
    change(changed := copy.deepcopy(released_document))
    assert surface.breaks(surface.of_openapi(released_document), surface.of_openapi(changed))


@pytest.mark.parametrize(
    ("later", "is_broken"),
    [
        (lambda a, b=1, c=2: 0, False),
        (lambda a, c=2, b=1: 0, True),
        (lambda a, b=2: 0, True),
        (lambda a, b=1, *, c: 0, True),
        (lambda first, b=1: 0, True),
    ],
)
def test_a_broken_signature_would_be_noticed(later, is_broken):
    surface.add_python(released := surface.new_surface(), "f", lambda a, b=1: 0)
    surface.add_python(today := surface.new_surface(), "f", later)
    assert bool(surface.breaks(released, today)) == is_broken


def nodes_of(checkout):
    for path in (checkout.folder / "service").rglob("*.py"):
        yield from ast.walk(ast.parse(path.read_text("utf-8")))


def test_error_codes_are_kept(release):
    codes = {
        node.args[0].value
        for node in nodes_of(release)
        if isinstance(node, ast.Call)
        and ast.unparse(node.func).rpartition(".")[2] in REFUSALS
        and node.args
        and isinstance(node.args[0], ast.Constant)
    }
    assert {"limit_exceeded", "undeclared_label", "idempotency_key_reused"} <= codes
    texts = {node.value for node in nodes_of(TODAY) if isinstance(node, ast.Constant)}
    assert codes - texts == set()
