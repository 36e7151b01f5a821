"""The lift gives no false verdict, and the controls turn no customer away."""

import time

import numpy as np
import pytest

from tests.behaviour.test_agents import serve
from tests.behaviour.test_logs import rows


def arms_of(agent, units):
    requests = [{"observation": "new", "unit": unit, "baseline": "none"} for unit in units]
    return np.array([each["arm"] == "agent" for each in agent.decide_batch(requests)])


def test_purchases_alone_give_no_verdict_and_no_halt(declare):
    agent = declare(reward={"min": 0, "max": 50}).agent("web")
    agent.put(seed=1, traffic=0.5, halt_on_harm=True, retired=["none"])
    served = agent.decide_batch([{"observation": "new", "baseline": "none"}] * 4000)
    # The coupon sells to 15% for 30, and the baseline to 10% for 40.
    sales = {"coupon": (0.15, 30), "none": (0.1, 40)}
    outcomes = [
        {"episode": each["episode"], "reward": price * (u < rate)}
        for each, u in zip(served, np.random.default_rng(0).random(4000), strict=True)
        for rate, price in [sales[each["action"]]]
    ]
    agent.record(purchases := [each for each in outcomes if each["reward"]])
    lift = agent.lift()
    assert (lift["verdict"], lift["estimate"], agent.get()["halted"]) == ("open", None, False)
    assert lift["unfinished"] == 4000 - len(purchases)
    assert "no final outcome" in lift["statement"]
    agent.record(outcomes)
    lift = agent.lift()
    assert (lift["counted"], lift["unfinished"]) == (4000, 0)
    assert -2 < lift["lower"] < 0.5 < lift["upper"] < 3


def test_a_fallback_takes_its_episode_out_of_the_lift(agent):
    agent.put(traffic=0.5)
    request = {"episode": "e", "observation": "new", "baseline": "none"}
    agent.decide_batch([request])
    assert agent.lift()["unfinished"] == 1
    agent.decide_batch([request | {"fallback": True}])
    assert agent.lift()["unfinished"] == 0


def test_halt_on_harm_holds_traffic_back_and_halts_at_the_default_traffic(agent):
    assert "5%" in agent.put(halt_on_harm=True, retired=["none"])["warnings"][0]
    assert {agent.decide("new")["arm"] for _ in range(5)} == {"agent"}
    generator, rates = np.random.default_rng(0), {"coupon": 0.05, "none": 0.5}

    def reward(decision):
        return int(generator.random() < rates[decision["action"]])

    for batch in range(4):
        serve(agent, f"b{batch}-", 300, reward, baseline="none")
    assert agent.get()["halted"]
    assert agent.decide("new")["arm"] == "baseline"


@pytest.mark.parametrize("seed", [None, 1])
def test_an_agent_that_is_created_again_gets_new_arms(problem, seed):
    agent, launches = problem.agent("again"), []
    for _ in range(2):
        agent.put(traffic=0.5, seed=seed)
        launches.append(arms_of(agent, range(600)))
        assert (arms_of(agent, range(600)) == launches[-1]).all()
        agent.delete()
    # Six standard errors, since one of the two cases has no seed.
    assert (launches[0] == launches[1]).mean() == pytest.approx(0.5, abs=0.123)


def test_an_episode_that_timed_out_keeps_its_arm_and_its_unit(declare):
    agent = declare(horizon=2).agent("web")
    agent.put(seed=1, traffic=0.5, default_action="none", episode_timeout=0.01)
    first = [{"episode": n, "step": 0, "observation": "new", "unit": f"u{n}"} for n in range(30)]
    began = agent.decide_batch(first)
    time.sleep(0.05)
    went_on = agent.decide_batch(
        [{"episode": n, "step": 1, "observation": "new"} for n in range(30)]
    )
    assert [each["arm"] for each in went_on] == [each["arm"] for each in began]
    assert [each["unit"] for each in agent.decisions()] == [f"u{n}" for n in range(30)] * 2


def test_stopping_serves_the_baseline_the_default_or_the_usual_action(declare):
    problem = declare(actions=["gift", "none", "coupon"], available={"regular": ["none", "coupon"]})
    problem.upload(rows("none", 1, 1) + rows("coupon", 2, 2), dataset="staff")
    agent = problem.agent("web")
    agent.put(traffic=0)
    assert agent.decide("new")["action"] == "coupon"
    assert agent.decide("new", allowed=["gift", "none"])["action"] == "none"
    agent.put(default_action="gift")
    assert agent.decide("new")["action"] == "gift"
    assert agent.decide("new", baseline="none")["action"] == "none"
    assert agent.decide("regular")["action"] == "coupon"


def test_stopping_serves_an_open_episode_that_has_no_baseline(declare):
    agent = declare(horizon=2).agent("web")
    agent.put()
    agent.decide("new", episode="e", step=0)
    agent.put(traffic=0)
    assert agent.decide("new", episode="e", step=1)["arm"] == "baseline"


@pytest.mark.parametrize("goal", ["max", "min"])
def test_safe_mode_serves_the_baseline_or_the_best_live_action_where_logs_are_silent(declare, goal):
    agent, is_max = declare(goal=goal).agent("web"), goal == "max"
    agent.put(seed=1, mode="safe")
    serve(agent, "staff", 5, lambda _: 1, baseline="coupon")
    assert {(each["action"], each["source"]) for each in agent.decisions()} == {
        ("coupon", "baseline")
    }
    assert agent.get()["counts"]["learned"] == 0
    serve(agent, "a", 30, lambda _: int(not is_max), allowed=["none"])
    serve(agent, "b", 30, lambda _: int(is_max), allowed=["coupon"])
    assert agent.decide("new")["action"] == "coupon"
    shown = agent.policy(observations="new")["items"][0]["actions"]
    assert [each["probability"] for each in shown] == [0, 1]


@pytest.mark.parametrize("horizon", [1, 2])
def test_safe_mode_with_features_and_no_logs_serves_every_step(declare, horizon):
    agent = declare(features={"age": "number"}, horizon=horizon).agent("web")
    agent.put(mode="safe")
    context = {"observation": "new", "features": {"age": 30}}
    assert agent.decide(**context, step=0, allowed=["coupon"])["action"] == "coupon"
    for step in range(horizon):
        assert (
            agent.decide(**context, episode="e", step=step, baseline="coupon")["action"] == "coupon"
        )


def test_a_unit_that_dominates_the_traffic_is_named(agent):
    agent.put(traffic=0.5)
    serve(agent, "a", 200, lambda _: 0, baseline="none")
    assert agent.lift()["warnings"] == []
    serve(agent, "b", 100, lambda _: 0, baseline="none", unit="kiosk-1")
    assert "'kiosk-1' has 33%" in agent.lift()["warnings"][-1]


def test_an_event_that_repeats_a_reward_is_known_by_its_id(agent):
    agent.decide("new", episode="first", unit="ann")
    agent.record([{"episode": "first", "reward": 1}])
    event = {"unit": "ann", "event": "order-1", "reward": 1}
    assert agent.record([event])[0]["status"] == "duplicate"
    agent.decide("new", episode="second", unit="ann")
    assert agent.record([event]) == [{"episode": "first", "step": 0, "status": "duplicate"}]
