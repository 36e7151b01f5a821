"""Decisions by their features, in process."""

import json

import numpy as np
import pandas as pd
import pytest

import ctpsrl
from ctpsrl_client import RefusedError
from tests.library.shop import DECLARATION, ask, batches, best, case, log, play, share_right

LATER = range(5_000, 5_200)


def new_agent(logs=None, **changes):
    problem = ctpsrl.Problem(**{**DECLARATION, **changes})
    if logs:
        problem.upload(logs, dataset="staff")
    return problem.agent(seed=1)


@pytest.mark.parametrize(
    ("changes", "paid"),
    [({}, int), ({"reward": {"min": -5, "max": 20}, "goal": "min"}, lambda won: 12.5 - 10 * won)],
)
def test_it_learns_from_features_without_a_log(changes, paid):
    agent = new_agent(**changes)
    for numbers in batches(0, 800):
        play(agent, numbers, paid)
    assert share_right(LATER, ask(agent, LATER)) > 0.8
    odds = agent.odds(features={"age": 22, "noise": 0, "country": "DE"})["actions"]
    assert odds[1]["probability"] > 0.9
    assert odds[1]["value_lower"] < odds[1]["value"] < odds[1]["value_upper"]
    assert abs(odds[1]["value"] - paid(1)) < abs(odds[0]["value"] - paid(1))


def test_a_log_counts_from_the_first_decision_if_it_is_among_the_datasets():
    agent = new_agent(log())
    assert share_right(LATER, ask(agent, LATER)) > 0.7
    agent.put(datasets=[])
    assert share_right(range(200), ask(agent, range(200))) < 0.5


def test_safe_mode_goes_by_segment_and_keeps_to_what_is_allowed():
    agent = new_agent(log(3_000))
    agent.put(mode="safe")
    assert share_right(LATER, ask(agent, LATER)) > 0.9
    assert {each["source"] for each in agent.decisions()} == {"safe"}
    for mode in ("safe", "learn"):
        agent.put(mode=mode)
        others = [action for action in DECLARATION["actions"] if action != best(case(1))]
        assert agent.episode().act(features=case(1), allowed=others) in others
        odds = agent.odds(features=case(1), allowed=others)["actions"]
        assert sum(each["probability"] for each in odds if each["action"] in others) == 1


def test_a_replay_needs_the_same_features_however_they_are_written():
    agent = new_agent()
    agent.decide(episode="e", features={"age": 41, "country": 7, "noise": None})
    again = pd.Series({"country": "7.0", "age": np.float32(41), "noise": np.nan})
    assert agent.decide(episode="e", features=again)["replayed"]
    with pytest.raises(RefusedError, match="other features") as refusal:
        agent.decide(episode="e", features={"age": 42, "country": 7})
    assert refusal.value.status == 409
    assert agent.decisions()[0]["features"] == {"age": 41, "country": "7"}


@pytest.mark.parametrize(
    "features",
    [
        {"agee": 1},
        {"age": "41"},
        {"age": float("inf")},
        {"age": 10**400},
        {"age": [1]},
        {"country": "x" * 201},
        {"country": "a\0"},
        {"country": "\ud800"},
    ],
)
def test_a_wrong_feature_is_refused_by_name(features):
    agent = new_agent()
    with pytest.raises(RefusedError, match=next(iter(features))) as refusal:
        agent.episode().act(features=features)
    assert refusal.value.status == 422
    assert agent.decisions() == []


def test_a_tables_columns_are_features_and_the_trail_keeps_them(tmp_path):
    agent = new_agent(log(100))
    table = pd.DataFrame({"episode": [1, 2], "age": [30, np.nan], "country": [None, "=unseen"]})
    agent.decide_batch(table)
    for suffix, read in (("csv", pd.read_csv), ("parquet", pd.read_parquet)):
        exported = read(agent.export_decisions(tmp_path / f"trail.{suffix}"))["features"]
        assert list(map(json.loads, exported)) == [{"age": 30}, {"country": "=unseen"}]


@pytest.mark.parametrize("logs", [None, log()])
def test_a_loaded_agent_goes_on_as_it_would_have(logs, tmp_path):
    agent = new_agent(logs)
    play(agent, range(50))
    ask(agent, range(50, 60))
    loaded = ctpsrl.Agent.load(agent.save(tmp_path / "agent"))
    for numbers in batches(50, 210):
        assert play(loaded, numbers) == play(agent, numbers)
    assert ask(loaded, LATER) == ask(agent, LATER)


def test_another_agent_of_a_loaded_problem_says_that_it_lacks_the_saved_logs(tmp_path):
    loaded = ctpsrl.Agent.load(new_agent(log(100)).save(tmp_path / "agent"))
    with pytest.warns(UserWarning, match="cannot learn from the rows that 'staff' had"):
        ask(loaded.problem.agent("other"), [1])


def test_forgetting_decisions_keeps_what_was_learned():
    agent = new_agent()
    for numbers in batches(0, 600):
        play(agent, numbers)
    for numbers in batches(600, 1_200):
        agent.forget_decisions()
        play(agent, numbers)
    assert share_right(LATER, ask(agent, LATER)) > 0.8


def test_features_labels_and_actions_that_are_declared_later_are_learned():
    problem = ctpsrl.Problem(actions=["none", "coupon"], reward={"values": [0, 1]})
    agent = problem.agent(seed=1)
    episode = agent.episode()
    episode.act()
    episode.record(1)
    problem.put(features={"age": "number", "noise": "number"})
    agent.decide(episode="before", features={"age": 3})
    problem.put(actions=DECLARATION["actions"], features=DECLARATION["features"])
    agent.record([{"episode": "before", "reward": 0}])
    for numbers in batches(0, 800):
        play(agent, numbers)
    assert share_right(LATER, ask(agent, LATER)) > 0.8


def test_the_observation_counts_beside_the_features():
    agent = new_agent(observations=["none", "gift"])
    for numbers in batches(0, 400):
        asked = [{"observation": ["none", "gift"][n % 2], "features": case(n)} for n in numbers]
        decided = agent.decide_batch(asked)
        paid = [int(each["action"] == each["observation"]) for each in decided]
        agent.record(
            {"episode": d["episode"], "reward": r} for d, r in zip(decided, paid, strict=True)
        )
    assert np.mean(paid) > 0.85


def test_nothing_is_ignored_in_silence():
    agent = new_agent()
    assert agent.get()["warnings"] == []
    assert "no effect: `prior`." in agent.put(prior="uniform", doubt=0.5)["warnings"][0]
    with pytest.raises(RefusedError, match="odds"):
        agent.policy()
    plain = ctpsrl.Problem(actions=2, reward={"values": [0, 1]}).agent()
    with pytest.raises(RefusedError, match="no features"):
        plain.decide(features={"age": 1})
    with pytest.raises(RefusedError, match="policy"):
        plain.odds()
