"""Slow callers, heavy neighbours, and what must not grow."""

import gzip
import json
import re
import socket
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import sqlalchemy as sa

from ctpsrl.cache import Cache, footprint
from ctpsrl.domain import limits
from ctpsrl.storage.sql import tables
from tests.production.halfway import answer_to, half_sent
from tests.support import Server, eventually
from tests.support.calls import ProblemCalls, execute, lines, ok, refused, select

KEY = "a key for the tests"
BEARER = {"Authorization": f"Bearer {KEY}"}


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('strict') / 'ctpsrl.db'}"
    settings = {
        "REQUEST_TIMEOUT": "1",
        "MAX_REQUESTS": "16",
        "ADMIN_KEY": KEY,
        "CACHE_BYTES": str(2**20),
    }
    with Server(url, **{f"CTPSRL_{name}": value for name, value in settings.items()}) as server:
        yield server


@pytest.fixture
def http(strict):
    with strict.client(KEY) as client:
        yield client


def test_callers_with_no_key_take_no_slot_and_are_cut_off(strict, http, name):
    agent = ProblemCalls.declare(http, name).agent()
    form = {"Content-Type": "application/x-www-form-urlencoded", "Sec-Fetch-Site": "same-origin"}
    with ExitStack() as stack:
        held = [
            stack.enter_context(half_sent(strict.port, "/sign-in", b"key=", 99, **form))
            for _ in range(100)
        ]
        assert agent.act("e")
        assert {each.getresponse().status for each in held} == {422}


@pytest.mark.parametrize(
    ("sent", "answer"), [(b"", b""), (b"POST /v1/problems HTTP/1.1\r\nHost: x", b"HTTP/1.1 408")]
)
def test_a_head_that_never_ends_is_closed(strict, sent, answer):
    with socket.create_connection(("127.0.0.1", strict.port), timeout=60) as connection:
        connection.sendall(sent)
        assert connection.makefile("rb").read()[:12] == answer


def test_a_body_that_never_ends_gives_its_slot_back(strict, http, name):
    agent = ProblemCalls.declare(http, name).agent()
    with ExitStack() as stack:
        path = agent.path + "/decisions"
        held = [
            stack.enter_context(half_sent(strict.port, path, b"{", 99, **BEARER)) for _ in range(30)
        ]
        assert ProblemCalls.declare(http, f"{name}-other")
        assert {answer_to(each)[1]["code"] for each in held} == {"body_cut_off", "overloaded"}
    assert agent.act("e")


def test_a_body_of_very_many_fields_is_refused_before_each_is_described(http, name):
    fields = {f"{n:x}": 0 for n in range(300_000)}
    problem = ProblemCalls.declare(http, name)
    for response in (
        problem.put(**fields),
        problem.put(reward=fields),
        problem.agent().post("/transitions", [fields]),
    ):
        assert "The number of fields" in refused(response, 422, "limit_exceeded")


def test_work_stops_when_its_caller_has_gone(strict, http, name):
    problem = ProblemCalls.declare(http, name, observations=1000, actions=10, horizon=20)
    agent, body = problem.agent(), json.dumps([{"observation": 0, "step": 0}] * 200).encode()
    packed = gzip.compress(b"observation,action,reward\n" + b"\n" * 25_000_000, 1)
    file = {"Content-Type": "text/csv", "Content-Encoding": "gzip"}

    def hang_up(path, content, headers, wait):
        """The code with which the request is logged."""
        headers = headers | BEARER | {"X-Request-ID": (request_id := uuid.uuid4().hex)}
        with half_sent(strict.port, path, b"", len(content), **headers) as connection:
            # A large body that is waited for makes uvicorn stop reading, and so miss a hang-up.
            time.sleep(0.2)
            connection.send(content)
            time.sleep(wait)
        logged = eventually(lambda: re.search(f".*{request_id}.*", strict.log()))
        return json.loads(logged[0]).get("code")

    for path, content, headers in (
        (agent.path + "/decisions/batch", body, {}),
        (problem.path + "/logs?dataset=d", packed, file),
    ):
        # A caller who goes before the body is read has begun no work.
        codes = (hang_up(path, content, headers, wait) for wait in (0.1, 0.2, 0.4, 0.8, 1.6))
        assert next(code for code in codes if code != "body_cut_off") == "caller_gone"
    assert agent.counts()["decisions"] < 200


def test_a_small_problem_is_answered_while_heavy_ones_draw(api, name):
    small = ProblemCalls.declare(api, name).agent()
    large = ProblemCalls.declare(api, f"{name}-large", observations=500, actions=10, horizon=20)
    heavy = [large.agent(f"a{n}") for n in range(10)]
    with ThreadPoolExecutor(len(heavy)) as pool:
        drawing = [pool.submit(each.ask_many, range(20), observation="0") for each in heavy]
        answered = 0
        while not all(each.done() for each in drawing):
            answered += bool(small.act(f"e{answered}"))
    assert answered > 10
    assert {each.result().status_code for each in drawing} <= {200, 503}


def test_pages_are_bounded_in_bytes_and_still_join_up(api, name):
    problem = ProblemCalls.declare(api, name, observations=600, actions=100)
    ok(problem.upload("d", lines(0, 0, 1, 1)))
    first = problem.get("/report", limit=10_000)
    assert len(first.content) <= limits.PAGE_BYTES
    assert ok(first)["next"]
    assert len(problem.everything("/report", limit=10_000)) == 600


def test_a_cache_holds_so_many_bytes():
    assert footprint({"a": [np.zeros(1000), np.zeros(1000)[:10]]}) == pytest.approx(16_000, rel=0.1)
    assert footprint([np.zeros(100) for _ in range(1000)]) == pytest.approx(900_000, rel=0.1)
    cache = Cache(100_000)
    for key in range(50):
        cache.put(key, np.zeros(1000))
    assert [key for key in range(50) if cache.get(key) is not None] == list(range(38, 50))
    cache.put("huge", np.zeros(10**6))
    assert (cache.get("huge") is not None, cache.get(49)) == (True, None)


def test_agents_that_push_each_other_out_of_the_cache_lose_nothing(http, api, name):
    def served(client):
        problem = ProblemCalls.declare(client, name, observations=300, actions=10)
        agents, actions = [problem.agent(f"a{n}", seed=n) for n in range(3)], []
        for turn in range(4):
            for agent in agents:
                episodes = [f"{turn}-{n}" for n in range(20)]
                actions += agent.act_many(episodes, observation="0")
                agent.tell_many(episodes, [int(each == "3") for each in actions[-20:]])
        return actions

    assert served(http) == served(api)


def everywhere(observations, actions):
    return [line for o in range(observations) for a in range(actions) for line in lines(o, a, 9, 9)]


def test_stored_bounds_follow_the_change_and_unused_ones_go(server, name):
    with server.client() as http:
        problem = ProblemCalls.declare(http, name, observations=250, actions=4)
        ok(problem.upload("d", everywhere(250, 4)))
        agent, answers = problem.agent(), {}
        own = sa.select(tables.problems.c.id).where(tables.problems.c.name == name)
        [(problem_id,)] = select(server.database_url, own)

        def add(number):
            ok(problem.upload("d", lines(number % 5, 0, 1, 0)))
            agent.act(f"e{number}", observation="0")
            found = ok(problem.get("/bounds", limit=30))
            answers[found["version"]] = [each["reward"] for each in found["items"]]

        def stored():
            sizes = sa.select(tables.bounds.c.version, sa.func.length(tables.bounds.c.lower_cells))
            return dict(select(server.database_url, sizes.filter_by(problem_id=problem_id)))

        for number in range(20):
            add(number)
        assert sum(stored().values()) < 1.5 * stored()[1]
        aged = f"UPDATE bounds SET left_at = left_at - 3600 WHERE problem_id = {problem_id}"
        add(20)
        for version in {each["bounds_version"] for each in agent.trail()}:
            found = ok(problem.get("/bounds", version=version, limit=30))
            assert [each["reward"] for each in found["items"]] == answers[version]

        agent.delete()
        agent = problem.agent()
        execute(server.database_url, aged)
        add(21)
        assert min(stored().keys() - {1}) > 5


def test_a_large_agent_takes_up_a_few_more_lines_later_and_many_at_once(api, name):
    problem = ProblemCalls.declare(api, name, observations=1000, actions=10)
    ok(problem.upload("d", lines(0, 0, 500, 500)))
    agent = problem.agent()

    def version_after(successes):
        ok(problem.upload("d", lines(0, 0, successes, 0)))
        agent.act(episode := f"e{successes}", observation="0")
        return agent.trail(episode=episode)[0]["bounds_version"]

    assert [version_after(each) for each in (1, 2, 100, 3)] == [1, 1, 2, 2]
    assert ok(agent.put())["bounds_version"] == 3
