"""New labels, retired actions, corrections, rewards by unit, a wider range and safe mode."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ctpsrl
from ctpsrl.domain.problem import Reward
from ctpsrl.inference.counts import total
from ctpsrl.inference.reward_range import rescaled
from ctpsrl.inference.step_counter import count_steps
from ctpsrl_client import Client
from tests.launch.serving import COIN, agent_of, code_of, fitted, status, teach, values
from tests.support import eventually

MONEY = {"min": 0, "max": 100}


def test_a_new_observation_is_added_only_if_asked_and_served_from_the_others(declare):
    problem = declare(observations=["x", "y", "z"], actions=["a", "b"], reward=COIN)
    agent = agent_of(problem)
    for label in "xyz":
        teach(agent, "a", [0] * 40, observation=label)
        teach(agent, "b", [1] * 40, observation=label)
    assert code_of(agent.decide, "new") == "unknown_observation"
    agent.put(unknown_observations="add")
    served = agent.decide_batch([{"observation": "new"}, {"observation": " new "}] * 50)
    assert np.mean([each["action"] == "b" for each in served]) > 0.8
    assert agent.episode().act("newer")
    assert problem.get()["observations"] == ["x", "y", "z", "new", "newer"]


def test_what_follows_may_be_new_as_well(declare):
    problem = declare(observations=["x"], actions=2, horizon=2, reward=COIN)
    episode = agent_of(problem, unknown_observations="add").episode()
    episode.act("x")
    assert episode.record(1, "y") == "recorded"
    assert episode.act("y") in "01"


@pytest.mark.parametrize("horizon", [1, 2])
def test_a_retired_action_is_not_served_until_it_is_brought_back(declare, horizon):
    agent = agent_of(declare(actions=["a", "b", "c"], horizon=horizon, reward=COIN))
    begun = agent.decide_batch([{"step": 0}] * 30)
    agent.put(retired=["a", "b"], min_probability=0.1)
    later = [{"episode": each["episode"], "step": 1} for each in begun] * (horizon - 1)
    assert {each["action"] for each in agent.decide_batch([{"step": 0}] * 30 + later)} == {"c"}
    assert [each["probability"] for each in agent.policy()["items"][0]["actions"]] == [0, 0, 1]
    assert agent.decide(episode=begun[0]["episode"], step=0)["action"] == begun[0]["action"]
    assert code_of(agent.decide, step=0, allowed=["a"]) == "all_retired"
    assert code_of(agent.put, retired=["a", "b", "c"]) == "invalid_settings"
    assert code_of(agent.put, retired=["typo"]) == "unknown_action"
    assert code_of(agent.put, default_action="a") == "invalid_settings"
    agent.put(retired=[])
    assert len({each["action"] for each in agent.decide_batch([{"step": 0}] * 60)}) == 3


@pytest.mark.parametrize("features", [{}, {"age": "number"}])
def test_corrections_leave_what_the_right_rewards_would_have(declare, features):
    problem = declare(actions=["a", "b"], reward=MONEY, features=features)
    corrected, right = (agent_of(problem, name, guard=False) for name in ("corrected", "right"))
    episodes = teach(corrected, "a", [90, 80, 70] * 8)
    teach(right, "a", [10, 80, 70] * 8)
    for number, reward in ((1, 40), (2, 10)):
        told = [{"episode": e, "reward": reward, "correction": number} for e in episodes[::3]]
        assert {each["status"] for each in corrected.record(told)} == {"recorded"}
        assert {each["status"] for each in corrected.record(told)} == {"duplicate"}
    first = {"episode": episodes[0]}
    assert status(corrected, **first, reward=40, correction=1) == "duplicate"
    assert status(corrected, **first, reward=90) == "duplicate"
    assert code_of(status, corrected, **first, reward=5, correction=2) == "outcome_conflict"
    assert code_of(status, corrected, **first, reward=500, correction=3) == "reward_out_of_range"

    ours, theirs = (
        (a.odds() if features else a.policy()["items"][0])["actions"][0] for a in (corrected, right)
    )
    assert ours == pytest.approx(theirs)
    [entry] = corrected.decisions(**first)
    assert (entry["first_reward"], entry["reward"], entry["learned_reward"]) == (90, 10, 10)
    assert corrected.get()["counts"]["corrected"] == 16


def test_a_correction_outlasts_a_new_fit(declare):
    agent = agent_of(declare(actions=["a"], reward=COIN, features={"age": "number"}), guard=False)
    episodes = teach(agent, "a", [1] * 30, features={"age": 1})
    agent.record([{"episode": e, "reward": 0, "correction": 1} for e in episodes])
    teach(agent, "a", [0] * 10, features={"age": 2})
    assert fitted(agent).odds(features={"age": 1})["actions"][0]["value"] < 0.05


@pytest.mark.parametrize("horizon", [1, 2])
def test_the_lift_follows_corrections(declare, horizon):
    def lift(first_reward):
        problem = declare(actions=2, horizon=horizon, reward=MONEY)
        agent = agent_of(problem, traffic=0.5, default_action=0)
        for step in range(horizon):
            asked = [
                {"episode": n, "step": step} | ({"unit": n % 7} if n % 2 else {}) for n in range(60)
            ]
            agent.decide_batch(asked)
            told = [
                {"episode": n, "step": step, "reward": n if step else first_reward(n)}
                for n in range(60)
            ]
            # One correction comes in the batch that brings its reward.
            agent.record([*told, {"episode": 0, "step": 0, "reward": 0, "correction": 1}])
        agent.record([{"episode": n, "step": 0, "reward": n, "correction": 2} for n in range(60)])
        found = agent.lift()
        problem.delete()
        return [found[field] for field in ("estimate", "lower", "upper")]

    assert lift(lambda n: 100 - n) == pytest.approx(lift(lambda n: n))


@given(
    st.lists(
        st.tuples(st.integers(0, 1), st.floats(2, 5), st.integers(-1, 1), st.floats(0.1, 1)),
        min_size=1,
    ),
    st.floats(-10, 2),
    st.floats(5, 1000),
)
def test_rescaled_counts_are_those_of_the_same_lines_in_the_other_range(lines, low, high):
    actions, rewards, following, propensities = map(np.array, zip(*lines, strict=True))
    narrow, wide = Reward((2.0, 5.0), is_range=True), Reward((low, high), is_range=True)
    counted = {
        r: count_steps(r, 0, actions, rewards, 1, following, propensities) for r in (narrow, wide)
    }
    for old, new in ((narrow, wide), (wide, narrow)):
        negated = counted[new].copy()
        negated["weight"] *= -1
        assert (
            np.abs(total([rescaled(counted[old], old, new), negated])["weight"]).max(initial=0)
            < 1e-6
        )


def test_a_widened_range_gives_what_declaring_it_would_have(declare):
    wide, labels = {"min": -50, "max": 400}, {"actions": ["a", "b"]}
    widened, declared = declare(**labels, reward=MONEY), ctpsrl.Problem(**labels, reward=wide)
    agents = []
    for problem in (widened, declared):
        problem.upload([{"action": "a", "reward": r} for r in range(100)], dataset="d")
        agents.append(agent_of(problem, guard=False))
        teach(agents[-1], "b", [0, 100, 30] * 5)
    before = widened.bounds()
    values(agents[0])
    assert code_of(teach, agents[0], "b", [250]) == "reward_out_of_range"
    for problem, agent in zip((widened, declared), agents, strict=True):
        problem.put(reward=wide)
        problem.upload([{"action": "b", "reward": 300}], dataset="d")
        values(agent)
        teach(agent, "b", [400, 250])
        teach(agent, "b", [400])
    assert values(agents[0]) == pytest.approx(values(agents[1]), rel=0.02)
    ours, theirs = (each.report()["items"][0]["actions"] for each in (widened, declared))
    assert [(a["lower"], a["upper"]) for a in ours] == [
        pytest.approx((a["lower"], a["upper"])) for a in theirs
    ]
    stored = widened.bounds(version=before["version"])
    assert [each["reward"] for each in stored["items"]] == [
        each["reward"] for each in before["items"]
    ]
    assert widened.put(reward=MONEY)["reward"] == wide
    assert code_of(widened.put, reward={"min": 0, "max": 500}) == "problem_conflict"
    assert code_of(widened.put, reward={"min": 0, "max": 50}) == "problem_conflict"


def test_rewards_are_clipped_by_a_setting(declare):
    agent = agent_of(declare(actions=1, reward=MONEY), clip_rewards=True)
    teach(agent, 0, [250, -3])
    assert [(e["reward"], e["learned_reward"]) for e in agent.decisions()] == [(250, 100), (-3, 0)]


def test_a_refused_sale_is_never_a_silent_zero(server, name):
    with Client(server.url) as client:
        (problem := client.problem(name)).put(actions=1, reward=MONEY)
        agent = agent_of(problem, reward_window=2, default_reward=0)
        assert code_of(teach, agent, 0, [250]) == "reward_out_of_range"
        eventually(lambda: agent.get()["counts"]["learned"])
        assert agent.decisions()[0]["learned_reward"] == 100
        assert "set `clip_rewards`" in agent.get()["warnings"][0]
        problem.put(reward={"min": 0, "max": 500})
        assert agent.get()["warnings"] == []


def test_safe_mode_prefers_logged_actions_that_are_not_refuted(declare):
    problem = declare(observations=["logged", "new"], actions=["a", "b", "c"], reward=COIN)
    lines = [("b", 1, 900), ("b", 0, 50), ("c", 1, 30), ("c", 0, 20)]
    logged = [{"observation": "logged", "action": a, "reward": r, "count": n} for a, r, n in lines]
    problem.upload(logged, dataset="d")
    agent = agent_of(problem, mode="safe")
    assert agent.decide("logged")["action"] == "b"
    assert agent.decide("new", baseline="c")["action"] == "c"
    teach(agent, "b", [0] * 20, observation="logged")
    assert agent.decide("logged")["action"] == "c"
    assert agent.decide("logged", allowed=["a", "b"])["action"] == "a"
    agent.put(traffic=0)
    assert agent.decide("new", baseline="b")["action"] == "b"
    agent.put(traffic=1, default_action="c")
    assert agent.decide("new")["action"] == "c"
