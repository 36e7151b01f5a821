"""Agents with features on a database: fitting in the background, replicas, retention and kills."""

import threading

import pytest

import ctpsrl
from ctpsrl.learners.linear.sums import Sums
from ctpsrl.storage.sql import tables
from ctpsrl_client import Client, RefusedError
from tests.library import regions
from tests.library.shop import DECLARATION, ask, batches, case, log, play, share_right
from tests.support import Server, eventually
from tests.support.calls import AgentCalls, refused, rows_of

LATER = range(5_000, 5_200)


@pytest.fixture
def problem(server, name):
    with Client(server.url) as client:
        client.problem(name).put(**DECLARATION)
        yield client.problem(name)


def fitted(agent):
    eventually(lambda: not agent.get()["fitting"], 120)
    return agent


def values(agent):
    odds = agent.odds(features=case(1))["actions"]
    return [each[name] for each in odds for name in ("value", "value_upper")]


def stored_id(server, name):
    return AgentCalls(None, f"/v1/problems/{name}/agents/a").stored_id(server.database_url)


def test_one_seed_serves_what_the_library_does_and_so_does_a_snapshot(problem, tmp_path):
    local = ctpsrl.Problem(**DECLARATION)
    here, there = local.agent("a"), problem.agent("a")
    for agent in (here, there):
        agent.put(seed=3)
    for numbers in batches(0, 200):
        if numbers.start == 120:
            local.upload(log(), dataset="staff")
            problem.upload(log(), dataset="staff")
        assert play(fitted(there), numbers) == play(here, numbers)
    loaded = ctpsrl.Agent.load(fitted(there).save(tmp_path / "agent"))
    assert values(there) == pytest.approx(values(here))
    assert ask(loaded, LATER) == ask(there, LATER) == ask(here, LATER)
    for agent in (here, there, loaded):
        agent.put(mode="safe")
    assert ask(loaded, range(300, 400)) == ask(there, range(300, 400)) == ask(here, range(300, 400))
    assert there.decisions(episode=7)[0]["features"] == case(7)
    with pytest.raises(RefusedError, match="other features"):
        there.decide(episode=7, features=case(8))


def test_wrong_features_are_refused_by_name(problem, http, name):
    problem.agent("a").put()
    path, headers = f"/v1/problems/{name}/agents/a/decisions", {"Content-Type": "application/json"}
    for text in ('"agee": 1', '"age": "41"', '"age": {}'):
        response = http.post(path, content=f'{{"features": {{{text}}}}}', headers=headers)
        assert response.status_code == 422
        assert "age" in response.text
    refused(http.get(f"/v1/problems/{name}/agents/a/policy"), 422, "needs_features")
    assert problem.agent("a").get()["counts"]["decisions"] == 0


def test_outcomes_are_learned_at_their_deadline_outlast_retention_and_are_swept(
    problem, server, name
):
    agent = problem.agent("a")
    agent.put(reward_window=0.05, default_reward=1, retention=3600)
    ask(fitted(agent), range(40))
    eventually(lambda: agent.get()["counts"]["learned"] == 40)
    ask(fitted(agent), range(40, 45))
    eventually(lambda: agent.get()["counts"]["learned"] == 45)
    before = values(agent)
    assert min(before) > 0.8
    agent.put(retention=0.05)
    eventually(lambda: not agent.decisions())
    assert values(agent) == pytest.approx(before)
    agent_id = stored_id(server, name)
    parts = rows_of(server.database_url, tables.feature_models, agent_id)
    [sums] = [Sums.from_bytes(row.content) for row in parts if row.part == "sums"]
    assert sums.counts.sum() == 45
    agent.delete()
    eventually(lambda: not rows_of(server.database_url, tables.feature_models, agent_id))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("server", "chances"),
    [("sqlite", regions.smooth), ("postgresql", regions.stepwise)],
    indirect=["server"],
)
def test_no_refit_forgets_what_retention_removed(server, name, chances):
    with Client(server.url) as client:
        world, problem = regions.World(chances), client.problem(name)
        problem.put(**regions.DECLARATION)
        (agent := problem.agent("a")).put(**regions.SETTINGS)
        world.play(agent, 3_000)
        before = world.accuracy(agent)
        agent.put(retention=2)
        eventually(lambda: not agent.decisions(), 60)
        assert world.accuracy(agent) > before - 0.03
        regions.assert_no_change_forgets(world, problem, agent)


@pytest.mark.slow
def test_fits_finish_and_the_agent_is_saved_amid_erasures_and_uploads(server, name, tmp_path):
    with Client(server.url, timeout=120) as client:
        world, problem = regions.World(regions.stepwise), client.problem(name)
        problem.put(**regions.DECLARATION)
        (agent := problem.agent("a")).put(**regions.SETTINGS)
        world.play(agent, 100)
        rows, stop, rounds = world.log(5_000), threading.Event(), []
        regions.upload(problem, rows, "staff")

        def trickle():
            other = regions.World(regions.stepwise, 1)
            for number, row in enumerate(rows):
                problem.erase(episodes=[row["episode"], f"0-{number}"])
                regions.upload(problem, other.log(1), "staff")
                rounds.append(number)
                if stop.wait(0.2):
                    return

        (thread := threading.Thread(target=trickle)).start()
        try:
            eventually(lambda: rounds)
            loaded = ctpsrl.Agent.load(agent.save(tmp_path / "agent"))
            assert thread.is_alive()
        finally:
            stop.set()
            thread.join()
    assert len(rounds) > 1
    assert world.accuracy(loaded) > 0.8


def test_two_replicas_agree_and_count_each_outcome_once(postgresql_server, name):
    with (
        Server(postgresql_server.database_url) as second,
        Client(postgresql_server.url) as one,
        Client(second.url) as other,
    ):
        one.problem(name).put(**DECLARATION)
        agents = [client.problem(name).agent("a") for client in (one, other)]
        agents[0].put(retention=3600)
        for turn, numbers in enumerate(batches(0, 320)):
            assert play(agents[turn % 2], numbers) == play(agents[1 - turn % 2], numbers)
        assert values(fitted(agents[0])) == pytest.approx(values(agents[1]))
        # One replica falls behind what retention leaves.
        agents[0].put(retention=0.01)
        agents[0].put(reward_window=0.01, default_reward=0)
        ask(agents[0], range(320, 325))
        eventually(lambda: not agents[0].decisions())
        assert values(agents[0]) == pytest.approx(values(agents[1]))
    parts = rows_of(second.database_url, tables.feature_models, stored_id(second, name))
    assert [Sums.from_bytes(r.content).counts.sum() for r in parts if r.part == "sums"] == [325]


def test_a_fit_that_is_killed_is_taken_up_again(database_url):
    with Server(database_url, forks=False) as server, Client(server.url) as client:
        problem, agent = client.problem("p"), client.problem("p").agent("a")
        problem.put(**DECLARATION)
        agent.put()
        play(fitted(agent), range(20))
        # A new process takes a second to load the tree library, which leaves time for the kill.
        problem.upload(log(), dataset="staff")
        play(agent, range(20, 30))
        assert agent.get()["fitting"]
        server.forks = True
        server.restart()
        assert share_right(LATER, ask(fitted(agent), LATER)) > 0.7
        parts = rows_of(database_url, tables.feature_models, stored_id(server, "p"))
        assert [Sums.from_bytes(r.content).counts.sum() for r in parts if r.part == "sums"] == [30]
