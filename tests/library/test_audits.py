"""What segments and agents make of a log that its audit has corrected or doubted."""

import numpy as np
import pytest

import ctpsrl
from ctpsrl.app.catalog import audits
from tests.library import visits as episodes
from tests.library.experiments import (
    FEATURES,
    ONE_LABEL,
    changed_split,
    mailing,
    ruled_out,
    served,
    visits,
)
from tests.support.results import all_advice

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LOGGED = {"propensity": "propensity"}


def holding(log, columns=None, **declaration):
    problem = ctpsrl.Problem(**ONE_LABEL | declaration)
    problem.upload(log, dataset="test", columns=columns)
    problem.put_dataset("test", confounded=False)
    return problem


def widths(report):
    return np.array([a["upper"] - a["lower"] for i in report["items"] for a in i["actions"]])


def test_a_running_agent_drops_a_feature_and_takes_it_back():
    problem = holding(mailing(), features=FEATURES, known_beforehand=["opened"])
    agent = problem.agent(seed=1)
    # With the feature, the model takes a coupon to harm those who have not opened it.
    assert served(agent) < 0.1
    problem.put(removed_features=["opened"])
    assert served(agent) > 0.9
    problem.put(removed_features=[])
    assert served(agent) < 0.1
    problem.put(known_beforehand=[])
    assert served(agent) > 0.9
    assert "opened" not in str(problem.report()["items"])


def test_declaring_the_log_confounded_does_not_clear_a_certain_suspect():
    problem = holding(mailing(), features=FEATURES)
    with pytest.warns(UserWarning, match="was declared unconfounded.*`problem.put"):
        problem.put_dataset("test", confounded=True)
    assert "opened" not in str(problem.report()["items"])
    problem.put(known_beforehand=["opened"])
    assert "opened" in str(problem.report()["items"])


def test_a_saved_agent_keeps_its_suspects_and_its_corrections(tmp_path):
    problem = holding(mailing(), features=FEATURES, removed_features=["age"])
    agent = problem.agent(seed=1)
    loaded = ctpsrl.Agent.load(agent.save(tmp_path / "features.ctpsrl"))
    assert loaded.get()["warnings"] == agent.get()["warnings"] != []
    assert loaded.problem.get()["removed_features"] == ["age"]
    loaded.problem.upload(mailing(30, 1), dataset="test", if_exists="append")
    assert served(loaded) > 0.9
    assert "'opened' predicts" in loaded.get()["warnings"][-1]

    problem = holding(changed_split(), {"time": "time"})
    loaded = ctpsrl.Agent.load(problem.agent().save(tmp_path / "split.ctpsrl"))
    assert ruled_out(loaded.problem) == ["coupon"]


def test_a_model_of_features_compares_within_periods():
    log = changed_split().assign(age=30, opened=0)
    log["age"] += log.index % 20
    assert served(holding(log, {"time": "time"}, features=FEATURES).agent(seed=1)) < 0.1


def test_segments_and_groups_allow_for_repeat_customers():
    log, features = visits(), {"age": "number"}
    problem = holding(log, {"unit": "unit"}, features=features)
    naive = holding(log.drop(columns="unit"), features=features, known_beforehand=["age"])
    assert len(problem.report()["items"]) == 1
    # The design effect is about 1 + 0.5 * 18, so the bounds should be three times as wide.
    ratios = widths(problem.report(by="age")) / widths(naive.report(by="age"))
    assert np.median(ratios) == pytest.approx(3.2, rel=0.2)
    assert ruled_out(problem, by="age") == []

    problem = holding(visits(1500, lift=0.25), {"unit": "unit"}, features=features)
    cases = [{"features": {"age": age}} for age in (20, 60)]
    assert [d["action"] for d in problem.agent(mode="safe").decide_batch(cases)] == [
        "coupon",
        "none",
    ]


def test_totals_and_a_widened_range_get_the_bounds_of_their_rows():
    log, reward = changed_split(), {"min": 0, "max": 1}
    totals = (
        log.groupby(["time", "action"]).reward.agg(count="size", reward_sum="sum").reset_index()
    )
    widened = holding(totals, {"time": "time"}, reward=reward)
    widened.put(reward={"min": -1, "max": 2})
    rows = holding(log, {"time": "time"}, reward={"min": -1, "max": 2})
    for ours, theirs in zip(widened.bounds()["items"], rows.bounds()["items"], strict=True):
        assert ours["reward"]["lower"] == pytest.approx(theirs["reward"]["lower"])


def test_rows_that_an_arm_has_lost_are_unknown_outcomes():
    log = mailing()[["action", "reward"]].assign(propensity=0.5, reward=lambda log: log.index % 2)
    problem = holding(
        log[(log.action == "none") | (log.reward == 1) | (log.index % 4 == 0)], LOGGED
    )
    coupon = problem.bounds()["items"][1]["reward"]
    assert coupon["lower"] < 0.5 < coupon["upper"]
    assert "rows of 'coupon' seem to be missing" in all_advice(problem.report())
    assert "seem to be missing" in problem.agent().get()["warnings"][0]


def test_only_a_changed_log_with_something_to_audit_is_read(monkeypatch):
    read, original = [], audits.chunks_by_upload
    monkeypatch.setattr(audits, "chunks_by_upload", lambda *a: read.append(1) or original(*a))
    holding(mailing()[["action", "reward"]].assign(propensity=0.5), LOGGED).report()
    assert read == []
    problem = holding(changed_split(), {"time": "time"})
    problem.report(), problem.agent().decide(), problem.bounds()
    assert read == [1]


def test_an_agent_keeps_its_bounds_while_an_audit_is_under_way(monkeypatch):
    problem = ctpsrl.Problem(**ONE_LABEL)
    problem.put_dataset("test", confounded=False)
    agent, during, original = problem.agent(mode="safe"), [], audits.audit_log
    before = agent.get()["bounds_version"]
    monkeypatch.setattr(
        audits,
        "audit_log",
        lambda *a: (
            during.append((agent.decide()["action"], agent.get()["bounds_version"])) or original(*a)
        ),
    )
    problem.upload(changed_split(), dataset="test", columns={"time": "time"})
    assert during == [("none", before)]
    assert agent.get()["bounds_version"] == before + 1


def test_segments_of_episodes_leave_out_a_suspect_and_a_removed_feature():
    log = episodes.log()
    log["echo"] = (log.action == log.action[0]) * log.reward
    features = episodes.DECLARATION["features"] | {"echo": "number"}
    problem = episodes.holding(ctpsrl.Problem(**episodes.DECLARATION | {"features": features}), log)
    assert "'echo' predicts the action" in problem.report()["warnings"][0]
    [first, _] = episodes.rules(problem.report())
    assert "echo" not in first
    problem.agent("web")
    problem.put(removed_features=[first.split()[0]])
    assert episodes.rules(problem.report()) == ["all"]
