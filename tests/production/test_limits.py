"""Too much at once, and each stated limit, in a process that has little memory to spare."""

import gzip
import re
import resource
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import islice
from pathlib import Path

import pytest

from tests.production.halfway import answer_to, half_sent
from tests.production.locks import writes_held
from tests.support import Server, require
from tests.support.calls import OFFERS, ProblemCalls, lines, ok, refused

MIB = 2**20
MOST_REQUESTS, UPLOAD_BYTES, SPARE_BYTES = 8, 8 * MIB, 512 * MIB


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    require(hasattr(resource, "prlimit"), "Limiting another process takes Linux.")
    settings = {"CTPSRL_MAX_REQUESTS": MOST_REQUESTS, "CTPSRL_MAX_UPLOAD_BYTES": UPLOAD_BYTES}
    url = f"sqlite:///{tmp_path_factory.mktemp('capped') / 'ctpsrl.db'}"
    with Server(url, **{name: str(value) for name, value in settings.items()}) as server:
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        cap = int(re.search(r"VmData:\s+(\d+) kB", status)[1]) * 1024 + SPARE_BYTES
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))
        yield server


@pytest.fixture
def http(capped):
    with capped.client() as client:
        yield client


def assert_over(response, limit):
    assert re.search(rf"\b{limit}\b", refused(response, 422, "limit_exceeded").replace(",", ""))


def test_past_the_most_requests_the_rest_are_refused_and_not_stored(capped, http, name):
    agent, sent = ProblemCalls.declare(http, name).agent(), 3 * MOST_REQUESTS
    with ThreadPoolExecutor(sent) as pool:
        with writes_held(capped.database_url):
            asked = [pool.submit(agent.ask, index) for index in range(sent)]
            for early in islice(as_completed(asked, 60), sent - MOST_REQUESTS):
                refused(early.result(), 503, "overloaded")
                assert early.result().headers["retry-after"] == "1"
            assert http.get("/healthz").is_success
            assert http.get("/metrics").is_success
        served = {ok(f.result())["episode"] for f in asked if f.result().status_code != 503}
    assert served
    assert served == {entry["episode"] for entry in agent.trail()}


@pytest.mark.parametrize(
    ("change", "limit"),
    [
        ({"observations": 10_001}, 10_000),
        ({"observations": 10**15}, 10_000),
        ({"observations": list(range(10_001))}, 10_000),
        ({"actions": 1_001}, 1_000),
        ({"horizon": 1_001}, 1_000),
        ({"reward": {"values": list(range(257))}}, 256),
        ({"observations": 1_001, "actions": 1_000}, 1_000_000),
        ({"observations": 101, "actions": 1_000, "horizon": 2}, 100_000),
        ({"observations": 100, "actions": 1_000, "horizon": 21}, 2_000_000),
        ({"actions": ["x" * 201]}, 200),
    ],
)
def test_a_problem_past_a_limit(http, name, change, limit):
    problem = ProblemCalls(http, f"/v1/problems/{name}")
    assert_over(problem.put(**OFFERS | change), limit)
    refused(problem.get(), 404, "problem_not_found")


def test_appending_labels_cannot_pass_a_limit(http, name):
    problem = ProblemCalls.declare(http, name, observations=2_000, actions=12, horizon=2)
    assert_over(problem.put(observations=[f"more{n}" for n in range(8_001)]), 10_000)
    assert_over(problem.put(actions=51), 100_000)
    assert len(ok(problem.get())["actions"]) == 12


def test_a_uniform_agent_on_too_many_transitions(http, name):
    problem = ProblemCalls.declare(http, name, observations=5_001, actions=2, horizon=2)
    assert_over(problem.put("/agents/a", prior="uniform"), 50_000_000)
    assert problem.everything("/agents") == []


def test_one_upload_with_too_many_datasets(http, name):
    problem = ProblemCalls.declare(http, name)
    rows = [lines("new", "gift", 1, 0)[0] | {"dataset": f"d{index}"} for index in range(20_000)]
    assert_over(problem.upload(None, rows), 100)
    assert problem.everything("/datasets") == []


def test_the_work_budget(http, name):
    agent = ProblemCalls.declare(http, name, observations=500, actions=20, horizon=50).agent()
    assert "work budget" in refused(agent.get("/policy", draws=10**9), 422, "limit_exceeded")
    batch = [{"episode": index, "step": 0, "observation": 0} for index in range(10_000)]
    assert "work budget" in refused(agent.post("/decisions/batch", batch), 422, "limit_exceeded")
    assert agent.counts()["decisions"] == 0


def test_long_batches_and_ids(http, name):
    agent = ProblemCalls.declare(http, name).agent()
    for suffix in ("/decisions/batch", "/transitions"):
        assert_over(agent.post(suffix, [{"episode": "e"}] * 10_001), 10_000)
    assert_over(agent.post("/decisions/batch", [{}] * 1_000_000), 10_000)
    assert_over(agent.ask("e" * 201), 200)
    assert agent.counts()["decisions"] == 0


def test_a_step_too_large_for_the_database_is_only_past_the_horizon(spare_server, name):
    with spare_server.client() as http:
        agent = ProblemCalls.declare(http, name).agent()
        assert agent.tell("e", 2**53, reward=1) == "step_past_horizon"
        refused(agent.ask("e", 2**53), 422, "step_past_horizon")


@pytest.mark.parametrize(
    ("suffix", "limit"), [("/agents/a/decisions", 4 * MIB), ("/logs?dataset=x", UPLOAD_BYTES)]
)
def test_a_large_body_is_refused_before_its_end(capped, http, name, suffix, limit):
    path = ProblemCalls.declare(http, name).path + suffix
    for part, length in [(b"", 2**40), (b" " * (limit + 1), None)]:
        with half_sent(capped.port, path, part, length) as request:
            status, answer = answer_to(request)
        assert (status, answer["code"]) == (413, "body_too_large")
        assert f"{limit:,} bytes" in answer["detail"]


def test_the_limit_on_an_upload_applies_after_decompression(http, name):
    gibibyte = gzip.compress(b"\n" * MIB) * 1024
    response = ProblemCalls.declare(http, name).upload_file(
        "x", gibibyte, **{"Content-Encoding": "gzip"}
    )
    assert f"{UPLOAD_BYTES:,} bytes" in refused(response, 413, "body_too_large")
