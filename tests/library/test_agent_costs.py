"""Every learner ranks the actions by their rewards net of costs."""

import numpy as np
import pytest

import ctpsrl
from ctpsrl.app.agents.best_actions import best_actions
from ctpsrl.inference.rows import RowBatch

KINDS = {
    "labels": ({}, {}),
    "baseline": ({}, {"uses_baseline": True}),
    "features": ({"features": {"x": "number"}}, {}),
}


def shop(kind, goal="max", **fields):
    declared, settings = KINDS[kind]
    labels = {"observations": ["cold", "warm"], "actions": ["none", "coupon"]}
    problem = ctpsrl.Problem(**labels, reward={"min": 0, "max": 10}, goal=goal, **declared | fields)
    return problem.agent("live", seed=1, **settings)


def serve(agent, rounds=1):
    """A coupon gains 1 from the cold and 4 from the warm. Return each one's share of coupons."""
    declared = agent.problem.get()
    fields = {"baseline": "none"} | ({"features": {"x": 0}} if declared["features"] else {})
    for _ in range(rounds):
        given = agent.decide_batch([{"observation": o, **fields} for o in ["cold", "warm"] * 40])
        coupons = np.array([each["action"] == "coupon" for each in given])
        gains = coupons * np.tile([1, 4], 40) + np.tile([0, 0, 1, 1], 20)
        rewards = 3.0 + gains if declared["goal"] == "max" else 7.0 - gains
        outcomes = zip(given, rewards, strict=True)
        agent.record([{"episode": each["episode"], "reward": r} for each, r in outcomes])
    return coupons.reshape(-1, 2).mean(axis=0)


def best(agent):
    features = [np.zeros(2)] * len(agent.problem.get()["features"])
    rows = RowBatch(np.arange(2), np.zeros(2, int), np.zeros(2), np.ones(2), features)
    return best_actions(agent.problem._local.context, "problem", agent.name, rows).tolist()


def coupon_odds(agent, observation):
    if agent.problem.get()["features"]:
        return agent.odds(observation, features={"x": 0})["actions"][1]
    return agent.policy(observations=[observation])["items"][0]["actions"][1]


@pytest.mark.parametrize("goal", ["max", "min"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_change_of_costs_applies_at_once_and_keeps_what_was_learned(kind, goal, tmp_path):
    agent = shop(kind, goal, costs={"coupon": 2.5})
    assert serve(agent, 6) == pytest.approx([0, 1], abs=0.15)
    assert best(agent) == [0, 1]
    warm = coupon_odds(agent, "warm")
    assert warm["value"] == pytest.approx(5, abs=0.2)
    assert warm["probability"] > 0.9 > 0.1 > coupon_odds(agent, "cold")["probability"]

    agent.problem.put(costs={"coupon": 6})
    agent.save(tmp_path / "agent")
    for each in (agent, ctpsrl.Agent.load(tmp_path / "agent")):
        assert best(each) == [0, 0]
        assert serve(each) == pytest.approx([0, 0], abs=0.15)
    assert {each["learned_reward"] for each in agent.decisions()} <= set(range(2, 9))
    agent.problem.put(costs={})
    assert coupon_odds(agent, "warm")["value"] == pytest.approx(7.5 if goal == "max" else 2.5, 0.1)


def journey(goal, features, **fields):
    declared = {"features": {"x": "number"}} if features else {}
    labels = {"observations": ["home", "away"], "actions": ["stay", "go", "buy"], "horizon": 2}
    available = {"home": ["stay", "go"], "away": ["buy"]}
    reward = {"min": 0, "max": 4} if goal == "max" else {"min": -4, "max": 0}
    return ctpsrl.Problem(
        **labels, available=available, reward=reward, goal=goal, **declared | fields
    )


def travel(agent, episodes):
    """Staying ends with a gain of 1, and going leads to a purchase that gains 4."""
    declared = agent.problem.get()
    fields = {"features": {"x": 0}} if declared["features"] else {}
    sign = 1 if declared["goal"] == "max" else -1
    firsts = agent.decide_batch([{"observation": "home", "step": 0, **fields}] * episodes)
    goers = [each["episode"] for each in firsts if each["action"] == "go"]
    stayed, went = {"reward": sign, "terminated": True}, {"next_observation": "away"}
    for each in firsts:
        outcome = went | {"reward": 0} if each["action"] == "go" else stayed
        agent.record([{"episode": each["episode"], "step": 0, **outcome}])
    if goers:
        agent.decide_batch(
            [{"episode": e, "step": 1, "observation": "away", **fields} for e in goers]
        )
        agent.record([{"episode": e, "step": 1, "reward": 4 * sign} for e in goers])
    return len(goers) / episodes


def first_values(agent):
    if agent.problem.get()["features"]:
        found = agent.odds("home", features={"x": 0}, step=0)
    else:
        [found] = agent.policy(observations=["home"], step=0)["items"]
    return [each["value"] for each in found["actions"]]


@pytest.mark.parametrize("goal", [pytest.param("max", marks=pytest.mark.slow), "min"])
@pytest.mark.parametrize("features", [False, True])
def test_a_plan_counts_the_costs_of_later_steps(features, goal):
    problem = journey(goal, features, costs={"buy": 1, "go": 0.5})
    agent = problem.agent(seed=1, min_probability=0.2)
    travel(agent, 300)
    agent.put(min_probability=0)
    assert travel(agent, 60) > 0.85
    assert first_values(agent) == pytest.approx([1, 2.5] if goal == "max" else [-1, -2.5], abs=0.3)
    problem.put(costs={"buy": 3.8, "go": 0.5})
    assert first_values(agent) == pytest.approx([1, -0.3] if goal == "max" else [-1, 0.3], abs=0.3)


@pytest.mark.slow
def test_outcomes_that_are_no_longer_stored_follow_a_change_of_costs():
    agent = journey("max", features=True).agent(seed=1, min_probability=0.3)
    travel(agent, 500)
    agent.forget_decisions()
    travel(agent, 100)
    assert first_values(agent) == pytest.approx([1, 4], abs=0.3)
    agent.problem.put(costs={"buy": 3.8})
    assert first_values(agent) == pytest.approx([1, 0.2], abs=0.3)
    agent.put(min_probability=0)
    assert travel(agent, 60) < 0.15
