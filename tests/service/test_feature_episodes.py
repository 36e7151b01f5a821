"""Features above horizon 1, on both databases."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import ctpsrl
from ctpsrl_client import Client
from tests.library.visits import DECLARATION, ENGAGED, IDLE, holding, log, play, rules
from tests.support import Server, eventually

LOG = log()


@pytest.fixture
def problem(server, name):
    with Client(server.url) as client:
        client.problem(name).put(**DECLARATION)
        yield client.problem(name)


def test_the_service_and_its_snapshot_serve_what_the_library_does(problem, tmp_path):
    local = ctpsrl.Problem(**DECLARATION)
    here, there = local.agent("a"), problem.agent("a")
    for agent, each in ((here, local), (there, problem)):
        agent.put(seed=3)
        holding(each, LOG)
    assert play(there, range(6)) == play(here, range(6))
    for each in (local, problem):
        holding(each, log(60, seed=1))
    for by in (None, "device"):
        found, expected = problem.report(by=by, step=1), local.report(by=by, step=1)
        for field in ("items", "advice", "more_advice"):
            assert found[field] == expected[field]
    for each in (local, problem):
        each.withdraw(min(upload["upload"] for upload in each.uploads()))
    assert problem.bounds()["items"] == local.bounds()["items"]
    assert there.odds(features=IDLE, step=1) == here.odds(features=IDLE, step=1)
    loaded = ctpsrl.Agent.load(there.save(tmp_path / "agent"))
    assert play(loaded, range(6, 12)) == play(there, range(6, 12)) == play(here, range(6, 12))
    kept = ("features", "segment", "next_features", "learned_next_observation")
    trails = [[[row[name] for name in kept] for row in a.decisions()] for a in (here, there)]
    assert trails[0] == trails[1]

    version, frozen = there.decisions()[0]["bounds_version"], rules(there.policy())
    there.delete()
    assert rules(problem.report()) == ["all"]
    assert sorted(set(rules(problem.bounds(version=version)))) == frozen


def test_a_deadline_takes_the_next_segment_from_what_has_come(problem):
    agent = holding(problem, LOG).agent("a")
    agent.put(reward_window=1, default_reward=0)
    [engaged] = rules(problem.segments([{"features": ENGAGED}]))
    names = ("told", "went-on", "unknown", "silent")
    first = [{"episode": name, "step": 0, "features": IDLE} for name in names]
    agent.decide_batch([*first, {"episode": "went-on", "step": 1, "features": ENGAGED}])
    told = {"episode": "told", "step": 0, "next_features": ENGAGED}
    agent.record([told, {"episode": "unknown", "step": 0, "next_observation": "all"}])
    eventually(lambda: agent.get()["counts"]["learned"] == 5)
    learned = [(d["learned_next_observation"], d["learned_terminated"]) for d in agent.decisions()]
    assert learned[:4] == [(engaged, False), (engaged, False), (None, False), (None, True)]
    assert agent.record([{"episode": "told", "step": 0, "reward": 1}])[0]["status"] == "late"


def test_an_outcome_that_races_its_next_decision_on_another_replica_counts_once(
    postgresql_server, name
):
    with (
        Server(postgresql_server.database_url) as second,
        Client(postgresql_server.url) as one,
        Client(second.url) as other,
        ThreadPoolExecutor(2) as pool,
    ):
        one.problem(name).put(**DECLARATION)
        agents = [client.problem(name).agent("a") for client in (one, other)]
        agents[0].put()
        holding(one.problem(name), LOG)
        list(pool.map(lambda agent: agent.decide(step=0, features=IDLE), agents))
        for number in range(30):
            agents[0].decide(episode=number, step=0, features=IDLE)
            going_on = pool.submit(agents[1].decide, episode=number, step=1, features=ENGAGED)
            agents[0].record([{"episode": number, "step": 0, "reward": 1}])
            going_on.result()
        assert agents[1].get()["counts"]["learned"] == 30
        assert agents[0].policy(draws=3) == agents[1].policy(draws=3)
