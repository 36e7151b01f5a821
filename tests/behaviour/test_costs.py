"""Analyses and safe mode follow a change of costs, on every storage."""

import pytest

import ctpsrl
from ctpsrl_client import RefusedError
from tests.support.server import eventually

# The coupon raises the rate by 0.5 for the young, and by 0.2 for the old.
RATES = {(20, "none"): 0.2, (20, "coupon"): 0.7, (60, "none"): 0.2, (60, "coupon"): 0.4}


def add_experiment(problem, has_ages=False):
    rows = [
        {"observation": "new", "action": action, "reward": reward, "count": round(3000 * share)}
        | ({"age": age} if has_ages else {})
        for (age, action), rate in RATES.items()
        for reward, share in ((1, rate), (0, 1 - rate))
    ]
    problem.put_dataset("test", confounded=False)
    problem.upload(rows, dataset="test")


def test_a_cost_changes_the_best_action_and_not_the_stored_bounds(problem, agent):
    add_experiment(problem)
    agent.put(mode="safe")
    gross = problem.bounds()

    def best():
        item = problem.report()["items"][0]
        assert item["decided"]
        assert agent.decide("new")["action"] == item["safe_action"]
        assert problem.report(gamma=2)["items"][0] == item
        return item["safe_action"], problem.compare("coupon", "none")["estimate"]

    assert best() == ("coupon", pytest.approx(0.35))
    assert problem.put(costs={"coupon": 0.5})["costs"] == {"coupon": 0.5}
    assert best() == ("none", pytest.approx(-0.15))

    net = problem.bounds()
    assert (net["version"], net["costs"]) == (gross["version"], {"coupon": 0.5})
    before, after = gross["items"][1], net["items"][1]
    assert (before["net_reward"], before["reward"]) == (None, after["reward"])
    lower = before["reward"]["lower"] - 0.5
    assert after["net_reward"]["lower"] == net.to_frame()["net_lower"][1] == pytest.approx(lower)
    values = problem.evaluate({"new": "coupon", "regular": "none"})
    assert (values["items"][0]["lower"], values["costs"]) == (pytest.approx(lower), net["costs"])
    stored = problem.bounds(version=net["version"])
    assert (stored["costs"], stored["items"][1]["net_reward"]) == ({}, None)
    assert stored["items"][1]["reward"] == before["reward"]

    assert problem.put(actions=["call"])["costs"] == {"coupon": 0.5}
    assert problem.put(costs={}, available={"new": ["none", "coupon"]})["costs"] == {}
    assert best() == ("coupon", pytest.approx(0.35))


def test_safe_mode_with_features_follows_the_costs(declare, tmp_path):
    problem = declare(observations=["new"], features={"age": "number"})
    add_experiment(problem, has_ages=True)
    agent = problem.agent("web")
    agent.put(mode="safe")

    def comes_to_serve(agent, *expected):
        # The service ranks the actions in the background.
        cases = [{"age": 20}, {"age": 60}]
        return eventually(
            lambda: expected == (*(agent.decide(features=x)["action"] for x in cases),)
        )

    assert comes_to_serve(agent, "coupon", "coupon")
    problem.put(costs={"coupon": 0.3})
    assert comes_to_serve(agent, "coupon", "none")
    assert [each["safe_action"] for each in problem.report()["items"]] == ["coupon", "none"]

    loaded = ctpsrl.Agent.load(agent.save(tmp_path / "agent"))
    assert loaded.problem.get()["costs"] == {"coupon": 0.3}
    loaded.problem.put(actions=["call"])
    assert comes_to_serve(loaded, "coupon", "none")
    loaded.problem.put(costs={"coupon": 0.9, "call": 1})
    assert comes_to_serve(loaded, "none", "none")


def test_costs_take_integer_labels_and_refuse_what_is_no_cost(declare):
    problem = declare(actions=3, costs={1: 2, 2: 0})
    assert problem.get()["costs"] == {"1": 2}
    for costs in ({3: 1}, {1: -1}, {1: "much"}, {"1": 1, "1.0": 2}):
        with pytest.raises(RefusedError):
            problem.put(costs=costs)
    assert problem.get()["costs"] == {"1": 2}
