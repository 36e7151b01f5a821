"""Every test runs with the sync and with the async client, against a real service."""

import gzip
import itertools
import socket

import httpx
import numpy as np
import pytest

import ctpsrl_client
from ctpsrl_client import (
    CtpsrlError,
    RefusedError,
    RejectedError,
    UnavailableError,
)
from ctpsrl_sim.domains import load_domain
from ctpsrl_sim.environment import DomainEnv
from tests.production.relay import Relay

LINES = [{"observation": "new", "action": "coupon", "reward": 1, "count": 7}]


def test_the_exports_are_these():
    assert set(ctpsrl_client.__all__) == {
        *("Client", "AsyncClient", "Problem", "Agent", "Episode", "Sync", "Async", "types"),
        *("CtpsrlError", "RefusedError", "RejectedError", "UnavailableError", "to_frame"),
        *("Policy", "Assignments"),
    }


def test_an_episode_reads_like_a_gymnasium_loop(connect, done, name):
    env, problem = DomainEnv(load_domain("riverswim")), connect().problem(name)
    reward = env.domain.declaration["reward"]
    done(problem.put(observations=2, actions=2, horizon=5, reward=reward))
    done((agent := problem.agent("a")).put(seed=0))

    episode, (observation, _), over, rewards = agent.episode(), env.reset(seed=0), False, []
    while not over:
        action = int(done(episode.act(np.int64(observation))))
        observation, reward, terminated, truncated, _ = env.step(action)
        assert done(episode.record(reward, observation, terminated, truncated)) == "recorded"
        over = terminated or truncated
        rewards.append(reward)

    assert [entry["reward"] for entry in done(agent.decisions(episode=episode.id))] == rewards
    assert done(agent.get())["counts"]["learned"] == len(rewards)


def test_lost_answers_count_nothing_twice(connect, done, sqlite_server, problem, name, tmp_path):
    (file := tmp_path / "log.ndjson").write_text('{"observation":"new","action":"none","reward":0}')
    with Relay(sqlite_server.port) as relay:
        # The first answer to each request is lost, after the service has acted on it.
        turns = itertools.cycle([True, False])
        relay.loses = lambda sent: sent.startswith((b"POST", b"PUT", b"DELETE")) and next(turns)
        flaky = connect(f"http://127.0.0.1:{relay.port}").problem(name)
        assert done(flaky.upload(LINES, dataset="d"))["duplicate"]
        assert done(flaky.upload(file, dataset="d"))["duplicate"]
        done((agent := flaky.agent("a")).put())
        decision = done(agent.decide("new"))
        batch = done(agent.decide_batch([{"observation": "new"}, {"observation": "back"}]))
        assert all(each["replayed"] for each in [decision, *batch])
        assert done(agent.episode(decision["episode"]).record(1)) == "duplicate"
        done(flaky.put_dataset("spare"))
        done(flaky.delete_dataset("spare"))

    assert [(each["name"], each["rows"]) for each in done(problem.datasets())] == [("d", 8)]
    counts = done(problem.agent("a").get())["counts"]
    assert (counts["decisions"], counts["learned"]) == (3, 1)


def test_two_equal_uploads_of_lines_are_two_events(done, problem):
    assert not any(done(problem.upload(LINES, dataset="d"))["duplicate"] for _ in range(2))
    assert done(problem.datasets())[0]["rows"] == 14


def test_a_file_goes_in_and_comes_out(done, problem, tmp_path):
    file, sent = tmp_path / "LOG.CSV.GZ", []
    file.write_bytes(gzip.compress(b"who,offer,reward\nnew,coupon,1\nback,none,0\n"))
    columns = {"observation": "who", "action": "offer"}
    receipt = done(problem.upload(file, dataset="d", columns=columns, on_progress=sent.append))
    assert (receipt["rows"], sent[-1]) == (2, file.stat().st_size)

    exported = done(problem.export_logs(tmp_path / "out.parquet"))
    before = done(problem.bounds())["items"]
    done(problem.withdraw(receipt["upload"]))
    assert done(problem.uploads()) == []
    done(problem.upload(exported))
    assert done(problem.bounds())["items"] == before


def test_a_refused_export_leaves_the_older_file(done, problem, tmp_path):
    (file := tmp_path / "out.csv").write_text("kept")
    with pytest.raises(RefusedError):
        done(problem.export_logs(file, datasets="absent"))
    assert [each.read_text() for each in tmp_path.iterdir()] == ["kept"]


def test_pages_are_joined(connect, done, name):
    problem = connect().problem(name)
    done(problem.put(observations=1100, actions=2, reward={"min": 0, "max": 1}))
    rows = [(item["observation"], item["action"]) for item in done(problem.bounds())["items"]]
    assert rows == [(str(o), str(a)) for o in range(1100) for a in range(2)]
    assert len(done(problem.report())["items"]) == 1100
    assert len(done(problem.evaluate(dict.fromkeys(range(1100), 0)))["items"]) == 1100


def test_a_refusal_has_the_services_words_and_leaves_the_step(done, problem):
    done((agent := problem.agent("a")).put())
    episode = agent.episode()
    with pytest.raises(RefusedError, match="'old' is not declared") as refusal:
        done(episode.act("old"))
    assert (refusal.value.status, refusal.value.code) == (422, "unknown_observation")
    assert done(episode.act("new", allowed="coupon")) == "coupon"
    with pytest.raises(RejectedError):
        done(episode.record(0.5))
    assert done(episode.record(1)) == "recorded"


def test_a_rejected_item_raises_and_the_others_stand(done, problem):
    done((agent := problem.agent("a")).put())
    done(agent.decide("new", episode="e"))
    outcomes = [{"episode": episode, "step": 0, "reward": 1} for episode in ("e", "never")]
    with pytest.raises(RejectedError, match="1 of 2") as rejection:
        done(agent.record(outcomes))
    assert [each["episode"] for each in rejection.value.rejected] == ["never"]
    assert done(agent.get())["counts"]["learned"] == 1


def test_a_service_that_never_answers_times_out(connect, done):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = connect(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.05, retries=1)
        with pytest.raises(UnavailableError) as failure:
            done(client.problems())
    assert isinstance(failure.value.__cause__, httpx.ReadTimeout)


@pytest.mark.parametrize(
    ("status", "attempts", "error"),
    [(503, 3, UnavailableError), (500, 1, UnavailableError), (404, 1, RefusedError)],
)
def test_only_what_may_pass_is_retried(connect, done, status, attempts, error):
    seen = []
    transport = httpx.MockTransport(lambda request: seen.append(request) or httpx.Response(status))
    with pytest.raises(error):
        done(connect(transport=transport, retries=2).problems())
    assert len(seen) == attempts


@pytest.mark.parametrize("bad", ["a/../b", "..", "", "a?b"])
def test_a_name_cannot_reach_another_path(connect, bad):
    with pytest.raises(RefusedError, match="cannot be a name"):
        connect().problem(bad)


def test_settings_come_from_the_environment(connect, done, monkeypatch):
    monkeypatch.setenv("CTPSRL_URL", "http://127.0.0.1:9/behind-a-proxy")
    monkeypatch.setenv("CTPSRL_API_KEY", "pasted-with-a-line-end\n")
    seen, page = [], {"items": [], "next": None}
    transport = httpx.MockTransport(
        lambda sent: seen.append(sent) or httpx.Response(200, json=page)
    )
    assert done(connect(None, transport=transport).problems()) == []
    assert seen[0].url == "http://127.0.0.1:9/behind-a-proxy/v1/problems"
    assert seen[0].headers["Authorization"] == "Bearer pasted-with-a-line-end"
    with pytest.raises(CtpsrlError, match="not the URL"):
        connect("localhost:8000")
