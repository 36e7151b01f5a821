"""Declaring a dataset's gamma, and trying one, in the library and over HTTP."""

import math
from functools import partial

import pytest

import ctpsrl
from ctpsrl_client import Client, RefusedError

LINES = [
    {"action": action, "reward": reward, "count": count}
    for action, reward, count in [("a", 0, 980), ("a", 1, 20), ("b", 0, 2700), ("b", 1, 300)]
]
DECLARATION = {"actions": ["a", "b"], "reward": {"values": [0, 1]}}


@pytest.fixture(params=["library", "sqlite", "postgresql"])
def declare(request, name):
    if request.param == "library":
        yield partial(ctpsrl.Problem, name)
        return
    with Client(request.getfixturevalue(f"{request.param}_server").url) as client:

        def remote(**declaration):
            client.problem(name).put(**declaration)
            return client.problem(name)

        yield remote


@pytest.fixture
def problem(declare):
    problem = declare(**DECLARATION)
    problem.upload(LINES, dataset="staff")
    return problem


def declared(problem):
    return {each["name"]: (each["confounded"], each["gamma"]) for each in problem.datasets()}


def test_a_gamma_is_kept_until_it_is_changed_or_cleared(problem):
    for change, expected in [
        ({}, (True, None)),
        ({"gamma": 2}, (True, 2)),
        ({}, (True, 2)),
        ({"confounded": True}, (True, 2)),
        ({"gamma": None}, (True, None)),
        ({"gamma": 1}, (True, 1)),
        ({"confounded": False}, (False, None)),
        ({"confounded": True, "gamma": 1.5}, (True, 1.5)),
    ]:
        problem.put_dataset("staff", **change)
        assert declared(problem) == {"staff": expected}


def test_a_bad_gamma_is_refused_and_changes_nothing(problem):
    problem.put_dataset("staff", gamma=2)
    problem.put_dataset("trial", confounded=False)
    bad = [{"gamma": each} for each in (0.99, 0, -2, math.nan, math.inf)]
    for change in [*bad, {"gamma": True}, {"gamma": "2"}, {"gamma": 3, "confounded": False}]:
        for dataset in ("staff", "new"):
            with pytest.raises(RefusedError, match="gamma"):
                problem.put_dataset(dataset, **change)
    with pytest.raises(RefusedError, match="declared unconfounded"):
        problem.put_dataset("trial", gamma=2)
    for query in [*bad, {"gamma": 2, "version": 1}]:
        with pytest.raises(RefusedError, match="gamma"):
            problem.bounds(**query)
    assert declared(problem) == {"staff": (True, 2), "trial": (False, None)}


def test_a_tried_gamma_answers_as_a_declared_one_and_stores_nothing(problem):
    def answers(**query):
        policy = {"all": "a"}
        return problem.bounds(**query), problem.report(**query), problem.evaluate(policy, **query)

    natural, tried = answers(), answers(gamma=2)
    assert answers() == natural
    problem.put_dataset("staff", gamma=2)
    for ours, theirs in zip(tried, answers(), strict=True):
        assert ours["items"] == theirs["items"]
        assert (ours["version"], ours["gamma"]) == (0, 2)
        assert (theirs["version"], theirs["gamma"]) == (2, None)
    problem.put_dataset("staff", gamma=None)
    assert answers() == natural


def test_a_saved_agent_keeps_the_gamma(problem, tmp_path):
    problem.put_dataset("staff", gamma=2)
    agent = problem.agent("web")
    agent.put(seed=1)
    loaded = ctpsrl.Agent.load(agent.save(tmp_path / "web.ctpsrl")).problem
    assert declared(loaded) == {"staff": (True, 2)}
    assert loaded.bounds()["items"] == problem.bounds()["items"]


def test_upper_bounds_on_transitions_are_stored_and_outlast_new_labels(declare):
    problem = declare(**DECLARATION, observations=["x", "y", "z"], horizon=2)
    steps = [("a", "x", 900), ("a", "y", 100), ("b", "x", 9000)]
    lines = [
        {"observation": "x", "action": a, "reward": 0, "next_observation": y, "count": count}
        for a, y, count in steps
    ]
    problem.upload(lines, dataset="staff")
    problem.put_dataset("staff", gamma=2)
    first = problem.bounds(confidence=0)
    moves = first["items"][0]["transitions"]
    assert moves["unlisted"] == 0 < moves["slack"]
    assert [each["upper"] for each in moves["outcomes"]] == pytest.approx([0.945, 0.19])
    problem.put(observations=["later"])
    assert problem.bounds(version=first["version"])["items"][0]["transitions"] == moves


def test_safe_mode_follows_a_gamma_and_the_guard_overrules_it(problem):
    # 'c' is seldom taken, so it has fewer clicks than 'b', at six times the rate.
    problem.put(actions=["c"])
    rare = [{"action": "c", "reward": r, "count": n} for r, n in [(0, 80), (1, 120)]]
    problem.upload(rare, dataset="staff")
    agent = problem.agent("web")
    agent.put(mode="safe", seed=1)

    def serve(first, count):
        episodes = [{"episode": str(number)} for number in range(first, first + count)]
        actions = [each["action"] for each in agent.decide_batch(episodes)]
        agent.record([each | {"reward": 0} for each in episodes])
        return actions

    assert serve(0, 1) == ["b"]
    problem.put_dataset("staff", gamma=1.5)
    assert serve(1, 1) == ["c"]
    agent.put(mode="learn", doubt=0)
    assert set(serve(2, 60)) == {"c"}
    assert [each["action"] for each in agent.get()["released"]] == ["c"]


def test_segments_have_their_datasets_gamma():
    problem = ctpsrl.Problem(**DECLARATION, features={"plan": "category"})
    problem.upload([line | {"plan": plan} for line in LINES for plan in "pq"], dataset="staff")

    def first_ends(**query):
        action = problem.report(by="plan", confidence=0, **query)["items"][0]["actions"][0]
        return action["lower"], action["upper"]

    # The action has a quarter of the lines, and a rate of 0.02.
    assert first_ends(gamma=2) == pytest.approx((0.0125, 0.035))
    assert first_ends() == pytest.approx((0.005, 0.755))
    problem.put_dataset("staff", gamma=2)
    assert first_ends() == pytest.approx((0.0125, 0.035))
