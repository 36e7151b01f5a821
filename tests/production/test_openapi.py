"""Requests generated from the OpenAPI document get no 5xx, and answers that keep to it."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.calls import ProblemCalls, lines, ok

pytestmark = pytest.mark.slow

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "negative_data_rejection",
    "unsupported_method",
    "allow_header_conformance",
]
# Names that exist, so that requests get past the 404. What is deleted has a problem of its own.
CONFIG = """
[parameters]
"path.problem" = "{name}"
"path.agent" = "a"
"path.dataset" = "x"

[[operations]]
include-method = "DELETE"
parameters = {{ "path.problem" = "{name}-doomed" }}
"""


def test_schemathesis_finds_nothing(spare_server, name, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIG.format(name=name))
    with spare_server.client() as http:
        for each in (f"{name}-doomed", name):
            problem = ProblemCalls.declare(http, each, observations=3, actions=3, horizon=2)
            ok(problem.upload("x", lines("0", "1", 30, 10)))
            agent = problem.agent()
            agent.act("0", observation="0")
        # The boundary values are the same each time. PostgreSQL is the stricter about them.
        phases = "fuzzing" if spare_server.database_url.startswith("sqlite") else "coverage"
        command = [Path(sys.executable).with_name("schemathesis"), "run"]
        command += [f"{spare_server.url}/openapi.json", f"--checks={','.join(CHECKS)}"]
        command += ["--seed=1", "--max-examples=10", "--generation-database=none"]
        command += [f"--phases=examples,{phases}", "--suppress-health-check=all"]
        command += ["--request-timeout=120"]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr
        assert agent.counts()["decisions"], "the problem should have lasted through the run"
