"""Declaring a dataset's gamma, and trying one, in the library and over HTTP."""

import math

import pytest

import ctpsrl
from ctpsrl_client import Client, RefusedError

LINES = [
    {"action": action, "reward": reward, "count": count}
    for action, reward, count in [("a", 0, 980), ("a", 1, 20), ("b", 0, 2700), ("b", 1, 300)]
]
DECLARATION = {"actions": ["a", "b"], "reward": {"values": [0, 1]}}


@pytest.fixture(params=["library", "sqlite", "postgresql"])
def problem(request, name):
    if request.param == "library":
        problem = ctpsrl.Problem(name, **DECLARATION)
        problem.upload(LINES, dataset="staff")
        yield problem
        return
    with Client(request.getfixturevalue(f"{request.param}_server").url) as client:
        problem = client.problem(name)
        problem.put(**DECLARATION)
        problem.upload(LINES, dataset="staff")
        yield problem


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
        problem.upload(LINES[:1], dataset="staff", dry_run=True)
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
