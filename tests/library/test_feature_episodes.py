"""What an agent learns from features above horizon 1. The rules of serving are in `behaviour`."""

import time

import numpy as np
import pytest

import ctpsrl
from ctpsrl.agent import live_transitions
from ctpsrl.app.catalog import erased_categories
from ctpsrl.domain.tombstones import CATEGORY
from ctpsrl_client import RefusedError
from tests.behaviour.test_erasure import contents
from tests.library import shoppers
from tests.library.shoppers import AT_RANDOM, RIGHT, choices, log, serve, trained, values
from tests.library.visits import ENGAGED, IDLE, holding, rules, visitor


def declare(**fields):
    return ctpsrl.Problem(**shoppers.DECLARATION | fields)


def paying(reward_of):
    """Return the shoppers' world with other rewards."""

    def world(case, action, generator):
        reward, following = shoppers.step(case, action, generator)
        return reward_of(reward, action, generator), following

    return world


ONLY_TIPS = paying(lambda reward, action, _: int(action == "tip"))
NOISY = paying(lambda reward, _, generator: int(generator.random() < 0.1 + 0.8 * reward))


def test_an_agent_without_logs_learns_to_plan_ahead():
    agent = declare().agent(seed=1)
    for start in range(0, 400, 50):
        first, _ = serve(agent, range(start, start + 50))
    assert np.mean(np.array(first) == RIGHT * 25) > 0.8
    with pytest.raises(RefusedError, match="odds"):
        agent.policy()


def test_costs_are_minimised():
    costs = paying(lambda reward, *_: 5 - 4 * reward)
    agent = trained(declare(goal="min", reward={"min": 1, "max": 5}), world=costs)
    assert choices(agent) == RIGHT
    assert values(agent, IDLE) == pytest.approx({"sell": 8.4, "tip": 6}, abs=1)


@pytest.mark.parametrize("limit", ["allowed", "available", "retired"])
def test_an_action_that_cannot_be_taken_later_is_not_counted_on(limit):
    """Selling is barred at the second step, so a tip earns nothing."""
    available = {"available": {"late": ["tip"]}} if limit == "available" else {}
    agent = declare(observations=["all", "late"], **available).agent(**AT_RANDOM)
    places = [{"episode": number, "features": IDLE} for number in range(120)]
    later = {"observation": "late", "allowed": ["tip"] if limit == "allowed" else None}
    for step, fields in enumerate([{"observation": "all"}, later]):
        served = agent.decide_batch([each | fields | {"step": step} for each in places])
        if step and limit == "retired":
            agent.put(retired=["sell"])
        outcome = {"step": step, "next_observation": "late", "next_features": IDLE}
        agent.record(
            [outcome | {"episode": d["episode"], "reward": d["action"] == "sell"} for d in served]
        )
    found = values(agent, IDLE, observation="all")
    assert found == pytest.approx({"sell": 1, "tip": 0}, abs=0.25)


def test_the_previous_action_and_reward_are_part_of_the_state():
    """The second step pays if the first did, but only for the same action."""
    agent, places = declare().agent(**AT_RANDOM), [{"episode": n} for n in range(300)]
    first, second = (
        lambda step=step: agent.decide_batch([p | {"step": step} for p in places])
        for step in (0, 1)
    )
    before = [each["action"] for each in first()]
    agent.record([p | {"step": 0, "reward": p["episode"] % 2} for p in places])
    same = [each["action"] == action for each, action in zip(second(), before, strict=True)]
    agent.record([p | {"step": 1, "reward": k % 2 * same[k]} for k, p in enumerate(places)])
    for action, reward, expected in [("sell", 1, [1, 0]), ("tip", 1, [0, 1]), ("tip", 0, [0, 0])]:
        found = values(agent, {}, step=1, previous_action=action, previous_reward=reward)
        assert [*found.values()] == pytest.approx(expected, abs=0.3)
    for wrong in ({"step": 0, "previous_action": "tip"}, {"step": 1, "previous_reward": 7}):
        with pytest.raises(RefusedError, match="previous_reward"):
            agent.odds(**wrong)


FLAWS = {
    "whole": lambda rows: rows,
    "flags": lambda rows: rows.assign(terminated=rows.step == 1).drop(columns=["episode", "step"]),
    "unknown rewards": lambda rows: rows.assign(reward=rows.reward.mask(rows.index % 7 == 0)),
    "truncated": lambda rows: rows.assign(truncated=rows.index % 14 == 0)[rows.index % 14 != 1],
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("flaw", FLAWS)
def test_a_log_teaches_before_any_outcome(flaw):
    assert choices(holding(declare(), FLAWS[flaw](log())).agent()) == RIGHT


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("count", [1, 20])
def test_a_log_of_unlinked_steps_teaches_the_rewards(count):
    rows = log().drop(columns=["episode", "step"]).assign(count=count, next_observation="all")
    found = values(holding(declare(), rows).agent(), ENGAGED, step=1)
    assert found["sell"] > found["tip"] + 0.4


def test_the_first_step_of_a_cohort_does_not_undo_what_the_log_says_of_later_ones():
    agent, generator = holding(declare(), log()).agent(seed=1), np.random.default_rng(0)
    cases = [visitor(number % 2, generator) for number in range(100)]
    served = agent.decide_batch([{"step": 0, "features": case} for case in cases])
    results = [shoppers.step(c, d["action"], generator) for c, d in zip(cases, served, strict=True)]
    agent.record(
        [
            {"episode": each["episode"], "step": 0, "reward": reward, "next_features": case}
            for each, (reward, case) in zip(served, results, strict=True)
        ]
    )
    assert values(agent, IDLE) == pytest.approx({"sell": 0.4, "tip": 1}, abs=0.3)


def test_a_withdrawn_log_is_forgotten():
    problem = holding(declare(), log())
    agent = problem.agent()
    assert choices(agent) == RIGHT
    problem.withdraw(1)
    assert values(agent, IDLE) == values(agent, ENGAGED)


def test_safe_mode_plans_ahead_by_segment():
    problem = holding(declare(), log(900))
    agent = problem.agent(mode="safe")
    assert choices(agent) == RIGHT
    assert serve(agent, range(4)) == [RIGHT * 2, ["sell"] * 4]
    assert agent.decide(step=0, features=IDLE, allowed=["sell"])["action"] == "sell"
    assert {each["source"] for each in agent.decisions()} == {"safe"}


def test_forgotten_decisions_stay_learned_through_later_fits():
    agent = trained(declare())
    assert agent.forget_decisions() == 300
    assert choices(agent) == RIGHT
    agent.problem.put(features={"plan": "category"}, reward={"min": 0, "max": 4})
    # These outcomes are all of one action, so they could not teach the difference.
    serve(agent, range(1000, 1030), allowed=["sell"])
    assert choices(agent) == RIGHT
    assert values(agent, ENGAGED) == pytest.approx({"sell": 2, "tip": 1}, abs=0.4)


def test_a_loaded_agent_keeps_its_logs_and_goes_on_learning(tmp_path):
    problem = holding(declare(), log(900))
    loaded = ctpsrl.Agent.load(problem.agent(seed=1).save(tmp_path / "agent"))
    loaded.problem.put(features={"plan": "category"})
    assert choices(loaded) == RIGHT
    assert rules(report := loaded.problem.report()) == ["all"]
    assert "no rows" in str(report)
    loaded.put(mode="safe")
    assert choices(loaded) == RIGHT
    loaded.put(mode="learn", **AT_RANDOM)
    serve(loaded, range(400), ONLY_TIPS)
    assert choices(loaded) == ["tip", "tip"]


def test_features_that_are_declared_later_add_to_what_was_learned():
    problem = declare(features={})
    agent = problem.agent(**AT_RANDOM)
    for step in range(2):
        served = agent.decide_batch([{"episode": f"old{n}", "step": step} for n in range(60)])
        paid = ({"episode": d["episode"], "reward": d["action"] == "tip"} for d in served)
        agent.record([each | {"step": step} for each in paid])
    agent.put(min_probability=0)
    (episode := agent.episode()).act()
    episode.record(1)
    problem.put(**shoppers.DECLARATION)
    assert episode.act(features=IDLE) == "tip"
    assert values(agent, IDLE) == pytest.approx({"sell": 1, "tip": 2}, abs=0.4)
    agent.put(**AT_RANDOM, guard=False)
    serve(agent, range(400))
    assert values(agent, ENGAGED)["sell"] > values(agent, IDLE)["sell"] + 0.8


def test_a_removed_feature_no_longer_matters():
    agent = trained(declare())
    agent.problem.put(removed_features=["minutes"])
    assert values(agent, IDLE) == values(agent, ENGAGED)


def test_old_outcomes_fade_with_a_half_life(monkeypatch):
    agent = trained(declare(), 300, half_life=3600, guard=False)
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 12 * 3600)
    agent.put(**AT_RANDOM)
    serve(agent, range(1000, 1080), ONLY_TIPS)
    assert values(agent, ENGAGED) == pytest.approx({"sell": 1, "tip": 2}, abs=0.4)


def test_a_change_is_found_but_not_before_it_happens():
    agent = declare().agent(**AT_RANDOM)
    for start in range(0, 1500, 250):
        serve(agent, range(start, start + 250), NOISY)
    assert not agent.get()["changes"]
    for start in range(1500, 2100, 200):
        serve(agent, range(start, start + 200), paying(lambda *_: 0))
    assert "sell" in {each["action"] for each in agent.get()["changes"]}
    assert values(agent, ENGAGED, step=1)["sell"] < 0.3


def test_a_cohort_that_outgrows_the_sample_is_learned_at_every_step(monkeypatch):
    """The latest outcomes are all of the second step, which has none of the first's categories."""
    monkeypatch.setattr(live_transitions, "_PAGE", 8)
    monkeypatch.setattr(erased_categories, "TUNING", erased_categories.TUNING._replace(last_fit=99))

    def world(case, action, generator):
        reward, following = shoppers.step(case, action, generator)
        return reward, following | {"device": "till"}

    agent = trained(declare(), 400, world)
    assert choices(agent) == RIGHT
    agent.problem.erase(episodes=[str(number) for number in range(10)])
    assert not agent.problem._storage.erasures.since(1).covers(CATEGORY, "phone")


def test_a_customers_own_category_leaves_the_model(tmp_path):
    agent = trained(declare(), 40)
    requests = [{"unit": "ann", "step": 0, "features": {"device": "secret"}}] * 200
    outcome = {"step": 0, "reward": 1, "terminated": True}
    agent.record([outcome | {"episode": d["episode"]} for d in agent.decide_batch(requests)])
    agent.forget_decisions()
    served = agent.decide_batch(requests[:3])
    agent.record([outcome | {"episode": d["episode"]} for d in served])
    assert b"secret" in contents(agent.save(tmp_path / "before"))
    agent.problem.erase(units=["ann"])
    assert b"secret" not in contents(agent.save(tmp_path / "after"))
