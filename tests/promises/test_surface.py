"""Every released function, argument, route, field, flag and error code is still there."""

import ast
import copy
import re

import pytest
from pydantic.alias_generators import to_snake

from tests.promises.programs import surface
from tests.promises.releases import TODAY

REFUSALS = {"Invalid", "NotFound", "Conflict", "Unsupported", "NotAcceptable", "Unauthenticated"}
REFUSALS |= {"Forbidden", "Unavailable", "Rule", "__init__"}
LOGS = "/v1/problems/{problem}/logs"


def manual(release):
    return "".join(page.read_text("utf-8") for page in (release.folder / "docs").glob("*.md"))


def documented_names(release):
    """Return the packages and the simulator's names that the release's manual tells of."""
    pages = manual(release)
    imported = re.findall(r"^from (ctpsrl_sim\S+) import (.+)", pages, re.MULTILINE)
    names = {f"{module}:{name}" for module, listed in imported for name in listed.split(", ")}
    in_prose = re.findall(r"`(\w+)[^`]*`, in `(ctpsrl_sim[\w.]+)`", pages)
    names |= {f"{module}:{name}" for name, module in in_prose}
    if "offers.staff_log(" in pages:
        names.add("ctpsrl_sim.offers:staff_log")
    return sorted(names | {"ctpsrl_client", *re.findall(r"^import (ctpsrl)$", pages, re.MULTILINE)})


@pytest.mark.slow
def test_python_names_and_command_lines_are_kept(release, tmp_path):
    released, today = (
        each.run_program("surface", *documented_names(release), cwd=tmp_path)
        for each in (release, TODAY)
    )
    offers = released["offers"]
    assert "argument last_row" in offers["ctpsrl_client.Problem.upload"]
    assert "--map repeated" in offers["ctpsrl import"]
    assert "ctpsrl_sim.plots:plot_regret" in offers
    assert "database_url" in offers["settings"]
    if release.version != "0.1.0":
        assert "argument seed" in offers["ctpsrl.Problem.agent"]
    assert surface.breaks(released, today) == []


@pytest.fixture(scope="module")
def released_document(released_server):
    with released_server.client() as http:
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
        lambda d: _schema(d, "AgentIn")["properties"]["confidence"].update(default=0.9),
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
    for folder in ("service", "client"):
        for path in (checkout.folder / folder).rglob("*.py"):
            yield from ast.walk(ast.parse(path.read_text("utf-8")))


# Nothing is refused for the first two any more, and commands never showed the last.
RETIRED_CODES = {"no_safe_action", "parts_stored_already", "unwritable_file"}


def released_codes(release):
    """Return the codes that the release raises, and those in its manual's tables of codes."""
    raised = {
        node.args[0].value
        for node in nodes_of(release)
        if isinstance(node, ast.Call)
        and ast.unparse(node.func).rpartition(".")[2] in REFUSALS
        and node.args
        and isinstance(node.args[0], ast.Constant)
    }
    by_status = re.findall(r"^\| [45]\d\d[\d, ]* \|(.*)", manual(release), re.MULTILINE)
    return raised | set(re.findall(r"`([a-z]+_[a-z_]+)`", "".join(by_status)))


def possible_codes(checkout):
    """Yield the strings, and the names of constants and classes, that could declare a code."""
    for node in nodes_of(checkout):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            # A message's own code may extend its error's, as in "invalid_log.empty_label".
            yield node.value.partition(".")[0]
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id.isupper():
            yield node.id.strip("_").lower()
        elif isinstance(node, ast.ClassDef):
            yield to_snake(node.name)


def test_error_codes_are_kept(release):
    codes = released_codes(release)
    assert {"limit_exceeded", "undeclared_label", "route_not_found"} <= codes
    assert codes - set(possible_codes(TODAY)) <= RETIRED_CODES
