"""Requests generated from the OpenAPI document get no 5xx, and answers that keep to it."""

import subprocess
import sys
from pathlib import Path

from tests.support.calls import ProblemCalls, lines, ok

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
# Names that exist, so that requests get past the 404. Deleting is left for the end.
CONFIG = """
[parameters]
"path.problem" = "{name}"
"path.agent" = "a"
"path.dataset" = "x"
"""


def test_schemathesis_finds_nothing(spare_server, name, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIG.format(name=name))
    with spare_server.client() as http:
        problem = ProblemCalls.declare(http, name, observations=3, actions=3, horizon=2)
        ok(problem.upload("x", lines("0", "1", 30, 10)))
        agent = problem.agent()
        agent.act("0", observation="0")
        agent.tell("0", reward=1, next_observation="1")
    command = [Path(sys.executable).with_name("schemathesis"), "run"]
    command += [f"{spare_server.url}/openapi.json", f"--checks={','.join(CHECKS)}"]
    command += ["--seed=1", "--max-examples=10", "--generation-database=none"]
    command += ["--phases=examples,coverage,fuzzing", "--suppress-health-check=all"]
    for selection in ("--exclude-method=DELETE", "--include-method=DELETE"):
        run = subprocess.run([*command, selection], cwd=tmp_path, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr
