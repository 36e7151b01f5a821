"""OpenFeature's own providers and the TypeScript example, against a real server."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from openfeature import api as openfeature
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext

from tests.support import Server, require
from tests.support.calls import AgentCalls, ProblemCalls, ok
from tests.support.server import clean_environment

pytestmark = pytest.mark.slow

ROOT, KEY = Path(__file__).parents[2], "a-key-that-is-long-enough-to-be-accepted"
EXAMPLE = ROOT / "examples" / "typescript"


@pytest.fixture
def service(tmp_path):
    settings = {"CTPSRL_ADMIN_KEY": KEY, "CTPSRL_PATH_PREFIX": "/tools/ctpsrl"}
    with Server(f"sqlite:///{tmp_path / 'ctpsrl.db'}", **settings) as server:
        yield server


def test_the_python_provider_gets_decisions_or_else_its_default(service):
    def provide(key):
        headers = {"X-API-Key": key}
        provider = OFREPProvider(service.url, headers_factory=headers.copy, timeout=120)
        provider.session.trust_env = False
        openfeature.set_provider(provider)
        return openfeature.get_client()

    def context(unit="ann", **more):
        return EvaluationContext(unit, {"observation": "new", "country": "NO", **more})

    with service.client(KEY) as http:
        agent = ProblemCalls.declare(http, "offers").agent(retired=["none", "gift"])
        ProblemCalls.declare(http, "discounts", actions=[0, 10]).agent(retired=[0])
        ProblemCalls.declare(http, "banners", actions=["false", "true"]).agent(retired=["false"])
        assert provide("wrong").get_string_value("offers:a", "none", context()) == "none"
        flags = provide(KEY)
        first, again = (flags.get_string_details("offers:a", "none", context()) for _ in range(2))
        [stored] = agent.trail()
    assert first == again
    assert (first.value, first.variant, first.reason) == ("coupon", "coupon", "TARGETING_MATCH")
    assert first.flag_metadata == {"episode": stored["episode"], "step": 0, "arm": "agent"}
    assert flags.get_integer_value("discounts:a", 0, context(baseline=0)) == 10
    assert flags.get_float_value("discounts:a", 0.0, context(baseline=0.0)) == 10
    assert flags.get_boolean_value("banners:a", False, context(baseline=False)) is True
    for flag, given, code in [
        ("offers:b", context(), "FLAG_NOT_FOUND"),
        ("offers:a", context(None), "TARGETING_KEY_MISSING"),
        ("offers:a", context(observation="old"), "INVALID_CONTEXT"),
    ]:
        failure = flags.get_string_details(flag, "none", given)
        assert (failure.value, failure.error_code) == ("none", code)

    service.kill()
    failure = flags.get_string_details("offers:a", "none", context())
    assert (failure.value, failure.error_code) == ("none", "GENERAL")


def test_the_typescript_example_compiles_runs_and_survives_an_outage(service, tmp_path):
    path = os.pathsep.join([str(Path(sys.prefix, "node", "bin")), os.environ["PATH"]])
    require(shutil.which("npm", path=path), "Node is missing: see .ci/run.")
    require((EXAMPLE / "node_modules").exists(), f"Run `npm ci` in {EXAMPLE}.")
    generated = shutil.ignore_patterns("node_modules", "build", "api.d.ts")
    folder = shutil.copytree(EXAMPLE, tmp_path / "example", ignore=generated)
    (folder / "node_modules").symlink_to(EXAMPLE / "node_modules")
    shutil.copy(Path(__file__).with_name("update.ts"), folder)
    variables = {"CTPSRL_URL": service.url, "CTPSRL_API_KEY": KEY, "OFFER_TIMEOUT_MS": "120000"}
    environment = clean_environment(PATH=path, npm_config_update_notifier="false", **variables)

    def run(*command):
        done = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    printed = run("npm", "start")
    with service.client(KEY) as http:
        agent = AgentCalls(http, "/v1/problems/shop/agents/live")
        [stored] = agent.trail()
        offer = f"The offer is {stored['action']} ({stored['arm']}).\n"
        assert printed.endswith("The agent's traffic is 0.1.\n" + offer + "recorded\n" * 3)
        assert (stored["reward"], stored["metrics"]) == (55, {"unsubscribed": 1})
        assert run("node", "build/visit.js") == offer + "duplicate\n" * 3

        stopped = ok(agent.put(traffic=0))
        assert stopped["halt_on_harm"]
        run("node", "build/update.js")
        assert ok(agent.get()) == stopped | {"retired": ["coupon"]}
        assert run("node", "build/visit.js").startswith("The offer is none (baseline).")

        ok(agent.put(traffic=1, halt_on_harm=False, retired=["none"]))
        assert run("node", "build/visit.js").startswith("The offer is coupon (agent).")
    service.kill()
    assert run("node", "build/visit.js") == "The offer is none (GENERAL).\n"


def test_the_python_example_in_the_manual(sqlite_server, api, name):
    page = (ROOT / "docs" / "how-to" / "use-other-languages.md").read_text("utf-8")
    code = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1].replace(
        "timeout=0.2", "timeout=99"
    )
    code = code.replace("http://127.0.0.1:8000", sqlite_server.url).replace("offers:", f"{name}:")
    ProblemCalls.declare(api, name).agent("live", retired=["none", "gift"])
    exec(code, names := {"key": "unused"})
    assert names["offer"] == "coupon"
