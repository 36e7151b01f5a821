"""One customer's outcomes are not independent evidence of a change, or of wrong logs."""

import zipfile

import numpy as np
import pytest

import ctpsrl
from ctpsrl.learners.repeat_customers import add_to_sketch, design_effect
from tests.launch.serving import COIN, agent_of, teach


def serve(agent, units, rewards, size=100, **fields):
    for first in range(0, len(units), size):
        served = agent.decide_batch([{"unit": str(u), **fields} for u in units[first:][:size]])
        outcomes = zip(served, rewards[first:][:size], strict=True)
        agent.record([{"episode": each["episode"], "reward": int(r)} for each, r in outcomes])


@pytest.mark.parametrize("size", [1, 15])
def test_a_run_of_conversions_is_a_change_only_if_they_come_from_many_customers(declare, size):
    agent = agent_of(declare(actions=1, reward=COIN))
    teach(agent, 0, ([0] * 49 + [1]) * 20)
    serve(agent, ["keen"] * 15, [1] * 15, size)
    assert agent.get()["changes"] == []
    serve(agent, range(15), [1] * 15, size)
    assert len(agent.get()["changes"]) == 1


def test_rewards_that_come_late_and_in_reverse_are_discounted_too():
    agent = agent_of(ctpsrl.Problem(actions=1, reward=COIN))
    teach(agent, 0, ([0] * 49 + [1]) * 20)
    served = agent.decide_batch([{"unit": "keen"}] * 60)
    for each in [*served[:30], *reversed(served[30:])]:
        agent.record([{"episode": each["episode"], "reward": 1}])
    assert agent.get()["changes"] == []


@pytest.mark.parametrize("seed", range(3))
def test_sessions_raise_no_alarm_and_hide_no_change(seed):
    generator, agent = np.random.default_rng(seed), agent_of(ctpsrl.Problem(actions=1, reward=COIN))
    units = np.repeat(np.arange(1000), generator.geometric(0.2, 1000))
    rewards = (generator.random(1000) < np.where(np.arange(1000) < 800, 0.3, 0.7))[units]
    serve(agent, units[units < 800], rewards[units < 800])
    assert agent.get()["changes"] == []
    serve(agent, units[units >= 800], rewards[units >= 800])
    assert len(agent.get()["changes"]) == 1


def logged(problem):
    rows = [{"action": 0, "reward": r, "count": n} for r, n in ((1, 30_000), (0, 70_000))]
    problem.upload(rows, dataset="log")
    return problem


@pytest.mark.parametrize("uses_baseline", [False, True])
def test_a_few_customers_do_not_refute_the_logs(declare, uses_baseline, tmp_path):
    agent = agent_of(logged(declare(actions=1, reward=COIN)), uses_baseline=uses_baseline)
    serve(agent, ["x", "y"] * 30, [1] * 60, baseline=0)
    loaded = ctpsrl.Agent.load(agent.save(tmp_path / "agent"))
    assert agent.get()["released"] == loaded.get()["released"] == []
    serve(agent, range(300), [1] * 300, baseline=0)
    assert agent.get()["released"]


@pytest.mark.parametrize("visits", [1, 5])
def test_the_design_effect_is_rarely_underestimated(visits):
    effects = []
    for hashes in np.random.default_rng(0).integers(2**53, size=(200, 100)).tolist():
        sketch = []
        for each in hashes * visits:
            add_to_sketch(sketch, each)
        effects.append(design_effect([sketch], 100 * visits, 100 * visits))
    assert np.mean(np.array(effects) < visits) <= 0.1
    assert np.median(effects) == pytest.approx(1 + 1.5 * (visits - 1), rel=0.1)


def test_what_is_stored_for_one_customer_is_the_same_as_for_many_others(tmp_path):
    def stored(unit):
        agent = agent_of(ctpsrl.Problem("p", actions=1, reward=COIN))
        serve(agent, [unit] * 2, [1, 0])
        with zipfile.ZipFile(agent.save(tmp_path / "agent")) as archive:
            return archive.read("watches.json")

    assert len({stored(f"customer {k}") for k in range(40)}) < 40
