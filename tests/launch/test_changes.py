"""A world that moves."""

import time

import numpy as np
import pytest

import ctpsrl
from ctpsrl.domain.problem import Reward, Shape
from ctpsrl.learners.change_detection import ChangeDetectors
from ctpsrl_client import Client
from tests.launch.serving import COIN, agent_of, play, teach, values
from tests.support import Server


def test_after_a_swap_most_traffic_moves_and_the_pair_is_named(declare):
    agent = agent_of(declare(actions=["a", "b"], reward=COIN))
    play(agent, [0.3, 0.1], 30, seed=0)
    assert agent.get()["changes"] == []
    assert play(agent, [0.1, 0.3], 20, seed=1)[-1000:].mean() > 0.8
    info = agent.get()
    [change] = [each for each in info["changes"] if each["action"] == "a"]
    assert (change["observation"], change["before"]) == ("all", pytest.approx(0.29, abs=0.03))
    assert "Rewards have changed for" in info["warnings"][0]
    assert "'a' at 'all' on 20" in info["warnings"][0]


def test_with_features_a_change_also_refutes_a_randomised_log(declare):
    problem = declare(actions=["a", "b"], reward=COIN, features={"age": "number"})
    generator = np.random.default_rng(0)
    ages, actions = generator.uniform(20, 80, 20_000), generator.integers(2, size=20_000)
    paid = generator.random(20_000) < np.array([0.6, 0.3])[actions]
    lines = zip(ages.tolist(), actions.tolist(), paid.tolist(), strict=True)
    problem.upload(
        [{"age": x, "action": "ab"[a], "reward": int(r)} for x, a, r in lines], dataset="d"
    )
    problem.put_dataset("d", confounded=False)
    agent = agent_of(problem)
    assert play(agent, [0.6, 0.3], 5, seed=0, features={"age": 40}).mean() < 0.05
    assert play(agent, [0.05, 0.3], 8, seed=1, features={"age": 40})[-300:].mean() > 0.8
    assert [(each["observation"], each["action"]) for each in agent.get()["changes"]] == [
        (None, "a")
    ]


def test_a_neglected_action_that_rises_is_found_unless_doubt_is_0():
    def late_share(seed, **settings):
        agent = agent_of(ctpsrl.Problem(actions=2, reward=COIN), seed=seed, **settings)
        teach(agent, 1, [0] * 90 + [1] * 10)
        play(agent, [0.4, 0.1], 20, seed, size=500)
        return play(agent, [0.4, 0.9], 20, seed + 100, size=500)[-1000:].mean()

    assert np.mean([late_share(seed) > 0.9 for seed in range(4)]) >= 0.75
    assert late_share(0, doubt=0) < 0.05


@pytest.mark.parametrize("kind", ["coin", "rare", "jackpot", "narrow"])
def test_a_still_world_is_seldom_warned_of(kind):
    runs, lines, alarms = 40, 8000, 0
    for seed in range(runs):
        generator = np.random.default_rng(seed)
        rewards = {
            "coin": generator.random(lines) < 0.4,
            "rare": generator.random(lines) < 0.005,
            "jackpot": (generator.random(lines) < 0.05) * generator.lognormal(3, 1.5, lines),
            "narrow": generator.normal(30, 2, lines),
        }[kind].astype(float)
        watches = ChangeDetectors(Shape(1, 2, 1, Reward((0.0, 1e5), is_range=True)))
        alarms += any(
            watches.see((0, 0, -1), r, None, n + 1) for n, r in enumerate(rewards.tolist())
        )
    assert alarms / runs <= 0.05


def test_zeros_that_come_in_a_nightly_batch_are_no_change():
    agent, generator = agent_of(ctpsrl.Problem(actions=2, reward=COIN)), np.random.default_rng(0)
    for _ in range(4):
        zeros = []
        for _ in range(100):
            served = agent.decide_batch([{}] * 10)
            told = [
                {"episode": e["episode"], "reward": int(generator.random() < 0.3)} for e in served
            ]
            agent.record([each for each in told if each["reward"]])
            zeros += [each for each in told if not each["reward"]]
        for start in range(0, len(zeros), 50):
            agent.record(zeros[start : start + 50])
    assert agent.get()["changes"] == []


def test_costs_that_fill_little_of_their_range_are_watched_too():
    agent = agent_of(ctpsrl.Problem(actions=2, reward={"min": 0, "max": 1e4}, goal="min"))
    generator = np.random.default_rng(0)
    teach(agent, 0, generator.normal(30, 2, 2000).tolist())
    teach(agent, 0, generator.normal(36, 2, 100).tolist())
    assert [each["action"] for each in agent.get()["changes"]] == ["0"]


@pytest.mark.parametrize("features", [{}, {"age": "number"}])
def test_outcomes_fade_by_their_half_life(declare, features):
    agent = agent_of(
        declare(actions=1, reward=COIN, features=features), half_life=0.05, guard=False
    )
    teach(agent, 0, [1] * 30)
    time.sleep(0.5)
    teach(agent, 0, [0] * 30)
    assert (agent.odds()["actions"][0]["value"] if features else values(agent)[0]) < 0.1


def test_replicas_and_a_saved_agent_agree_on_a_change(postgres, tmp_path):
    url = postgres.new_database()
    with Server(url) as one, Server(url) as other, Client(one.url) as a, Client(other.url) as b:
        a.problem("p").put(actions=2, reward=COIN)
        first, second = agent_of(a.problem("p")), b.problem("p").agent("a")
        teach(first, 0, [1, 1, 1, 0] * 250)
        assert values(second)[0] > 0.7
        teach(first, 0, [0] * 100)
        teach(first, 0, [0] * 19 + [1])
        loaded = ctpsrl.Agent.load(first.save(tmp_path / "agent"))
        assert values(first) == values(second) == values(loaded)
        assert values(second)[0] < 0.15
        assert first.get()["changes"] == second.get()["changes"] == loaded.get()["changes"]
        assert 'ctpsrl_changes{agent="a",problem="p"} 1.0' in other.client().get("/metrics").text
