"""How often guardrails halt and how soon, by simulation, and what a halt survives."""

import math
from dataclasses import astuple, replace

import httpx
import numpy as np
import pytest

import ctpsrl
from benchmarks.guardrails import (
    METRICS,
    SCENARIOS,
    episodes_to_halt,
    false_halts,
    totals_of_units,
    unsubscribing,
)
from ctpsrl.agent.launch.metric_totals import Remeasurement, Start
from ctpsrl.agent.launch.totals import Totals
from ctpsrl.agent.records import Enrolment
from ctpsrl.domain.problem import Labels, Metric, ProblemSpec, Reward
from ctpsrl.inference.cohorts import Span
from ctpsrl_client import Client
from tests.behaviour.test_metric_lift import RATE
from tests.launch.serving import COIN
from tests.support import eventually

PROBLEM = ProblemSpec(
    Labels(["all"]), Labels(["a", "b"]), 1, Reward((0, 1)), metrics=(Metric("m", 0, 1, "min", 0),)
)


def counted(keys, values, pool_after=None):
    """Return a metric's totals for these episodes. One bit of a unit's key gives its arm."""
    totals, units = Totals(), {}
    totals.follow(PROBLEM, 1)
    starts = [Start(n, key, key // 8192 % 2 == 1, 0.3) for n, key in enumerate(keys, 1)]
    for start in starts:
        totals.enrol([Enrolment(start.number, start.is_agent, start.traffic, 1)])
        totals.begin(start, None, units)
        units = totals.pool(units) if start.number == pool_after else units
    changes = zip(starts, values, strict=True)
    totals.remeasure([Remeasurement(start, None, (0,), (y,)) for start, y in changes], units)
    return totals.metrics[0].split[0]


@pytest.mark.parametrize("pool_after", [None, 200])
def test_the_simulated_totals_are_those_that_a_launch_keeps(pool_after):
    generator = np.random.default_rng(0)
    unit, values = generator.integers(30, size=400), generator.random(400) < 0.2
    # Each unit has a pool to itself, and both signs occur in each arm.
    keys = unit + 4096 * (unit // 2 % 2) + 8192 * (unit % 2)
    ours = counted(keys.tolist(), values.tolist(), pool_after)
    simulated = totals_of_units(
        np.arange(30) % 2 == 1, 0.3, np.bincount(unit), np.bincount(unit, values)
    )
    assert ours.interval(Span(0, 1)) == pytest.approx(simulated.interval(Span(0, 1)))
    assert astuple(ours.observed) == pytest.approx(astuple(simulated.observed))


@pytest.mark.slow
@pytest.mark.parametrize("words", ["0.5%, 5% of", "95% of"])
def test_five_rare_metrics_at_their_tolerance_seldom_halt(words):
    scenario, runs = next(each for each in SCENARIOS if words in each.name), 150
    at_tolerance = replace(scenario, harms=(1,) * METRICS)
    share = false_halts(at_tolerance, np.random.default_rng(1), runs, most=100_000)
    assert share <= 0.05 + 2 * math.sqrt(0.05 * 0.95 / runs)


@pytest.mark.slow
def test_sharing_the_error_delays_a_halt_by_less_than_half():
    ours, alone, _ = episodes_to_halt(SCENARIOS[1], np.random.default_rng(1), 60)
    assert 1.1 < ours / alone < 1.5


@pytest.mark.slow
def test_an_agent_that_quadruples_unsubscribes_is_halted_and_stays_so_when_saved(tmp_path):
    agent = unsubscribing(seed=1, metrics=METRICS, rates=(0.0046, 0.0189))
    lift = agent.lift()
    assert lift["verdict"] == "better"
    assert lift["metrics"][agent.get()["halted_by"]]["exceeds_guardrail"]
    loaded = ctpsrl.Agent.load(agent.save(tmp_path / "agent.ctpsrl"))
    for each in (agent, loaded):
        each.record([{"unit": 7, "event": "late", "metrics": {"unsubscribed": 1}}])
    assert (loaded.get(), loaded.lift()) == (agent.get(), agent.lift())
    assert loaded.lift() != lift


def test_a_window_retention_and_prometheus_see_a_guardrail(server, name):
    with Client(server.url) as client:
        client.problem(name).put(actions=["a", "b"], reward=COIN, metrics={"left": RATE})
        agent = client.problem(name).agent("a")
        window = {"reward_window": 86_400, "default_reward": 0}
        agent.put(seed=1, traffic=0.5, default_action="a", guardrails={"left": 0.1}, **window)
        served = agent.decide_batch([{"unit": n % 200} for n in range(400)])
        own = [each["episode"] for each in served if each["arm"] == "agent"]
        agent.record([{"episode": each, "metrics": {"left": 1}} for each in own])
        labels = f'agent="a",metric="left",problem="{name}"'
        gauges = httpx.get(f"{server.url}/metrics").text
        assert f"ctpsrl_guardrail_exceeded{{{labels}}} 1" in gauges
        assert f'ctpsrl_halted{{agent="a",problem="{name}"}} 0' in gauges
        assert agent.put(halt_on_harm=True)["halted_by"] == "left"
        assert f"ctpsrl_halted{{{labels}}} 1" in httpx.get(f"{server.url}/metrics").text

        (brief := client.problem(name).agent("brief")).put(traffic=0.5, default_action="a")
        served = brief.decide_batch([{"unit": n % 20} for n in range(60)])
        brief.record(
            [{"episode": e["episode"], "reward": 1, "metrics": {"left": 1}} for e in served]
        )
        before = brief.lift()
        brief.put(retention=0.01)
        eventually(lambda: not brief.decisions())
        assert brief.lift() == before
