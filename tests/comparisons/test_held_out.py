"""Stored policies and agents are judged only on rows that did not choose them."""

import re

import numpy as np
import pandas as pd
import pytest

import ctpsrl
from ctpsrl.inference.estimators.rows.contrast import Contrast
from ctpsrl.inference.nuisance.remainder import LeftOut, Remainder
from ctpsrl.inference.nuisance.sample import draw
from ctpsrl.inference.rows import RowBatch
from ctpsrl.inference.targeting.holdout import Holdout
from tests.comparisons.shop import codes, customers, ends, figures, refusal, shop, store
from tests.comparisons.test_conditions import problem_of

LOGGED = {"dataset": "test"}


def held_out_rows(found):
    [text] = [each["text"] for each in found["causes"] if each["code"] == "held_out"]
    assert text in found["statement"]
    return int(re.search(r"[\d,]+", text)[0].replace(",", ""))


@pytest.fixture
def judged(monkeypatch):
    """The `history` of the rows that each split holds out, which identifies them."""
    found, unseen = [], Holdout.unseen

    def spy(holdout, problem, fit, names):
        rows = unseen(holdout, problem, fit, names)
        found.append(set(fit.sample.rows.features[0][rows].tolist()))
        return rows

    monkeypatch.setattr(Holdout, "unseen", spy)
    return found


def numbered(seed, size):
    log = customers(seed, size)
    return log.assign(history=log["history"] + (seed * size + np.arange(size)) * 1e-7)


@pytest.mark.parametrize("gamma", [None, pytest.param(1.3, marks=pytest.mark.slow)])
def test_a_stored_policy_and_its_rules_have_the_gain_that_it_states(gamma):
    problem = shop(customers(0, 4_000), confounded=bool(gamma), costs={"coupon": 0.05})
    policy = problem.policy("crm")
    info = policy.put(gamma=gamma)
    assert (0 < info["unchanged"] < 1) == bool(gamma)
    for side in (policy, {"policy": "crm"}, {"rules": info["rules"]}):
        found = problem.compare(side, LOGGED, gamma=gamma)
        assert ends(found) == figures(info["gain"]["against_logs"])
        assert held_out_rows(found) == info["held_out_rows"]


def test_rules_with_a_lottery_point_to_the_stored_policy():
    problem = shop(customers(0, 1_000))
    rules = [{"when": None, "action": "coupon", "lottery_share": 0.5}]
    assert "Compare the stored policy itself" in refusal(problem, {"rules": rules})[1]


@pytest.mark.slow
def test_the_training_rows_stay_out_as_the_logs_grow(judged):
    first, more, other = (numbered(seed, 800) for seed in range(3))
    problem = shop(first)
    problem.policy("early").put()
    trained = set(first["history"]) - judged[0]
    store(problem, more)
    store(problem, other, "other")
    found = problem.compare({"policy": "early"}, "none")
    early = judged[-1]
    assert early.isdisjoint(trained)
    assert early >= judged[0] | set(other["history"])
    assert held_out_rows(found) == len(early)

    judged.clear()
    problem.policy("late").put()
    both = problem.compare({"policy": "early"}, {"policy": "late"})
    assert held_out_rows(both) == len(early & judged[0])


@pytest.mark.slow
def test_customers_stay_on_their_side_where_each_has_only_one_row(judged):
    first, second = (numbered(seed, 400).assign(unit=np.arange(400)) for seed in range(2))
    problem = shop(first)
    store(problem, second, "second")
    problem.policy("crm").put()
    problem.compare({"policy": "crm"}, "none", datasets="test")
    assert judged[-1] == judged[0] & set(first["history"])


@pytest.mark.slow
def test_no_figure_uses_the_rewards_of_training_rows(judged, monkeypatch):
    """Only rows that a contrast weighs can move its estimate."""
    log = numbered(0, 3_000)
    log.loc[log["history"] < 100, "action"] = "coupon"
    problem = shop(log, confounded=True)
    problem.policy("crm").put()
    weighed, build = set(), Contrast.__init__

    def spy(contrast, placed, shape, policies, weights, action):
        weighed.update(placed.fit.sample.rows.features[0][weights > 0].tolist())
        build(contrast, placed, shape, policies, weights, action)

    monkeypatch.setattr(Contrast, "__init__", spy)
    found = problem.compare({"policy": "crm"}, "none", by="channel")
    assert found["items"]
    assert found["overlap"]["difference"]
    for options in ({"among": {"action": "none"}}, {"observations": "channel = Web"}):
        problem.compare("none", {"policy": "crm"}, by="channel", **options)
    assert weighed == judged[0]


def noise(seed, size, labels):
    rng = np.random.default_rng(seed)
    log = {"observation": rng.integers(labels, size=size), "action": rng.choice(["a", "b"], size)}
    return pd.DataFrame(log | {"reward": rng.integers(2, size=size)})


@pytest.mark.slow
def test_an_agent_gains_nothing_from_the_noise_that_it_learned():
    problem = ctpsrl.Problem(observations=100, actions=["a", "b"], reward={"values": [0, 1]})
    problem.upload(noise(0, 3_000, 100), dataset="test")
    problem.put_dataset("test", confounded=False)
    agent = problem.agent("live", prior="uniform", confidence=0)
    best = {each["observation"]: each["actions"] for each in agent.policy()["items"]}
    best = {o: max(own, key=lambda each: each["probability"])["action"] for o, own in best.items()}
    assert problem.compare({"actions": best}, LOGGED)["verdict"] == "better"
    found = problem.compare(agent, LOGGED)
    assert found["verdict"] == "open"
    assert codes(found) == ["agent_retrained", "held_out"]


@pytest.mark.slow
def test_an_agent_with_features_is_judged_as_it_stands_on_a_log_that_is_new_to_it():
    problem = shop(customers(0, 2_000))
    store(problem, customers(1, 1_000), "later")
    agent = problem.agent("live", datasets=["test"])
    case = {"history": 600, "channel": "Web"}
    before = agent.odds(features=case)
    found = problem.compare(agent, "none", datasets="later")
    assert (found["verdict"], codes(found)) == ("better", [])
    found = problem.compare(agent, "none")
    assert found["verdict"] == "better"
    assert 1_500 < held_out_rows(found) < 1_700
    assert agent.odds(features=case) == before
    agent.put(retired=["coupon"])
    assert ends(problem.compare(agent, "none")) == [0, 0, 0]


@pytest.mark.parametrize("features", [{}, {"history": "number"}])
@pytest.mark.slow
def test_the_copy_of_an_agent_keeps_its_live_outcomes(features, tmp_path):
    log = customers(0, 200).assign(reward=0)
    problem = shop(log, confounded=True, features=features, costs={"coupon": 0.4})
    agent = problem.agent("live", seed=1)
    assert ends(problem.compare(agent, "none")) == [0, 0, 0]
    for _ in range(4):
        cases = [{"features": {"history": 14.0 * k}} if features else {} for k in range(50)]
        decisions = agent.decide_batch(cases)
        rewards = (
            {"episode": d["episode"], "reward": int(d["action"] == "coupon")} for d in decisions
        )
        agent.record([each | {"step": 0} for each in rewards])
    assert ends(problem.compare(agent, "coupon")) == [0, 0, 0]

    problem.upload(agent.export_decisions(tmp_path / "own.csv"), dataset="own")
    assert refusal(problem, agent, datasets="own")[0] == "no_held_out_rows"


def test_leaving_out_sampled_rows_removes_as_many_equal_ones_from_the_log():
    rng, spec = np.random.default_rng(0), problem_of({}, ["x", "y"])

    def batch():
        observations, actions, rewards = rng.integers(2, size=(3, 30))
        return RowBatch(observations, actions, rewards * 1.0, rng.integers(1, 9, 30) * 1.0)

    def cells(rows):
        return np.bincount(
            rows.observations * 4 + rows.actions * 2 + (rows.rewards > 0), rows.weights
        )

    log = [batch(), batch()]
    sample = draw(spec, [("test", log)], 200)
    is_held = rng.random(len(sample.rows)) < 0.5
    rest = Remainder(spec, log, LeftOut.of(spec, sample, is_held, by_cluster=False))
    expected = cells(RowBatch.join(log)) - cells(sample.rows[is_held])
    for _ in range(2):
        assert cells(RowBatch.join(list(rest))).tolist() == expected.tolist()
