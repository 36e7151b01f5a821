"""The forecast of a launch. `benchmarks/forecast` checks its ranges against many real launches."""

import math
from dataclasses import asdict

import numpy as np
import pytest

import ctpsrl
from benchmarks.forecast.launches import launch
from benchmarks.forecast.worlds import TUNING
from ctpsrl.agent.forecast import simulation
from ctpsrl.agent.forecast.launches import add_episodes
from ctpsrl.inference.cohorts import Span
from ctpsrl.inference.comparison.sampling_error import critical_value
from ctpsrl.inference.lift import LiftTotals, UnitTotals
from ctpsrl_client import Client, RefusedError
from tests.launch.serving import COIN, agent_of, play
from tests.support.calls import execute

RATES = {"none": 0.10, "coupon": 0.13, "call": 0.08}
TERMS = {"traffic": 0.1, "per_day": 1000, "baseline": "none"}


@pytest.fixture(autouse=True)
def few_launches(monkeypatch):
    monkeypatch.setattr(simulation, "_USUAL_SECONDS", 0)
    monkeypatch.setattr(simulation, "_MIN_LAUNCHES", 15)


def with_log(problem, rates=RATES, rows=100_000, confounded=False):
    problem.put_dataset("log", confounded=confounded)
    counts = [
        {"action": action, "reward": reward, "count": round(rows * share)}
        for action, rate in rates.items()
        for reward, share in ((1, rate), (0, 1 - rate))
    ]
    problem.upload(counts, dataset="log")
    return problem


def shop(rates=RATES, rows=100_000, confounded=False, **declaration):
    problem = ctpsrl.Problem(actions=list(rates), reward=COIN, **declaration)
    return with_log(problem, rates, rows, confounded)


def forecast_of(problem, terms=TERMS, **settings):
    return agent_of(problem, **settings).forecast(**terms)


def code_of(agent, **terms):
    with pytest.raises(RefusedError) as refused:
        agent.forecast(**terms)
    return refused.value.code


def test_totals_added_together_equal_those_added_one_by_one():
    generator, together, singly = np.random.default_rng(0), LiftTotals(), LiftTotals()
    for is_agent, returns in ((True, generator.random(40)), (False, generator.random(90))):
        add_episodes(together, is_agent, 0.3, len(returns), returns.sum(), returns @ returns)
        for each in returns:
            singly.begin(is_agent, 0.3)
            singly.finish(UnitTotals(), 1, is_agent, 0.3, each)
    assert together.interval(Span(0, 1)) == pytest.approx(singly.interval(Span(0, 1)))
    assert asdict(together.by_design) == pytest.approx(asdict(singly.by_design))


def test_a_known_effect_gets_its_verdict_when_the_interval_has_shrunk_to_it():
    def half_width(episodes):
        return critical_value(0.05, 0.18 * episodes) * math.sqrt(0.1 * 0.9 / (0.09 * episodes))

    found = forecast_of(shop())
    expected = next(day for day in range(1, 90) if half_width(1000 * day) < 0.03)
    assert found["days"]["lower"] < expected < found["days"]["upper"]
    assert found["days"]["median"] == pytest.approx(expected, rel=0.4)
    assert found["chances"] == {"better": 1, "worse": 0, "open": 0}
    assert found["lift"]["median"] == pytest.approx(0.03, abs=0.002)
    assert found["gain"]["median"] == pytest.approx(3 * found["days"]["median"], rel=0.2)
    assert found["cost"]["upper"] < 0.1 * found["gain"]["upper"]
    assert f"expect a verdict in about {found['days']['median']} days" in found["statement"]


@pytest.mark.parametrize(
    ("declaration", "settings", "baseline", "lift", "verdict"),
    [
        ({"goal": "min"}, {}, "none", -0.02, "better"),
        ({"costs": {"coupon": 0.01}}, {}, "none", 0.02, "better"),
        ({}, {"retired": ["coupon"]}, "coupon", -0.03, "worse"),
        ({}, {"limit": {"actions": ["coupon"], "share": 0.5}}, "none", 0.015, "better"),
        ({}, {"min_probability": 0.2}, "none", 0.014, "better"),
        ({}, {"mode": "safe"}, "call", 0.05, "better"),
    ],
)
def test_the_problem_and_the_settings_apply(declaration, settings, baseline, lift, verdict):
    terms = {"traffic": 0.5, "per_day": 20_000, "baseline": baseline}
    found = forecast_of(shop(**declaration), terms, **settings)
    assert found["lift"]["median"] == pytest.approx(lift, abs=0.002)
    assert found["chances"][verdict] == 1
    assert (found["gain"]["median"] > 0) == (verdict == "better")


def test_it_says_when_no_verdict_is_to_be_expected():
    agent = agent_of(shop())
    slow = agent.forecast(**TERMS | {"per_day": 10})
    assert slow["days"]["median"] is None
    assert "a verdict is unlikely within 90 days" in slow["statement"]
    whole = agent.forecast(per_day=1000, baseline="none")
    assert (whole["traffic"], whole["chances"]["open"]) == (1, 1)
    assert whole["gain"]["median"] == pytest.approx(90 * 1000 * 0.03, rel=0.05)
    agent.put(halt_on_harm=True)
    assert agent.forecast(per_day=1000, baseline="none")["traffic"] == 0.95


def test_a_confounded_log_gives_its_own_value_but_not_its_actions_values():
    terms = {"traffic": 0.5, "per_day": 2000}
    trial = forecast_of(shop(), terms | {"baseline_dataset": "log"})
    assert trial["lift"]["lower"] == pytest.approx(0.13 - 0.31 / 3, abs=0.003)
    staff = forecast_of(shop(confounded=True), terms)
    assert staff["baseline"] == "the policy that logged 'log'"
    assert staff["lift"]["lower"] < trial["lift"]["lower"] - 0.01
    # The bounds allow a lift of 0.6, but such effects are not typical.
    assert staff["lift"]["upper"] < 0.15


def test_a_difference_in_a_confounded_log_may_be_selection_alone(monkeypatch):
    """If the sickest got a drug that does nothing, no agent beats giving it to everyone."""
    monkeypatch.setattr(simulation, "_MIN_LAUNCHES", 100)
    clinic = shop({"none": 0.88, "drug": 0.55}, confounded=True)
    found = forecast_of(clinic, TERMS | {"baseline": "drug"})
    assert found["chances"]["better"] < 0.75 + 3 * 0.043  # The standard error of 100 launches.
    assert found["lift"]["lower"] < 0.03


def test_a_launch_goes_on_from_its_totals():
    agent = agent_of(shop({"none": 0.1, "coupon": 0.2}), traffic=0.5, default_action="none")
    before = agent.forecast(per_day=20)
    play(agent, [0.1, 0.2], 3, seed=1)
    assert agent.lift()["verdict"] == "open"
    assert agent.forecast(per_day=20)["days"]["median"] < before["days"]["median"]
    play(agent, [0.1, 0.2], 15, seed=2)
    found = agent.forecast(per_day=20)
    assert found["days"] == {"lower": 0, "median": 0, "upper": 0}
    assert found["gain"]["median"] == pytest.approx(90 * 10 * 0.1, rel=0.1)


def test_repeat_customers_delay_the_verdict():
    def days(units):
        agent = agent_of(shop(), traffic=0)
        served = agent.decide_batch([{"baseline": "none", "unit": k % units} for k in range(1000)])
        rewards = (k % 10 == 0 for k in range(1000))
        agent.record([{"episode": d["episode"], "reward": next(rewards)} for d in served])
        return agent.forecast(traffic=0.5, per_day=1000)["days"]["median"] or math.inf

    assert days(200) > 3 * days(1000)


def test_features_show_a_gain_that_no_single_action_has():
    generator = np.random.default_rng(0)
    ages, is_coupon = generator.normal(size=3000), generator.random(3000) < 0.5
    paid = generator.random(3000) < 0.3 + 0.2 * is_coupon * np.sign(ages)
    problem = ctpsrl.Problem(actions=["none", "coupon"], reward=COIN, features={"age": "number"})
    problem.put_dataset("log", confounded=False)
    rows = zip(ages.tolist(), is_coupon.tolist(), paid.tolist(), strict=True)
    rows = [{"age": x, "action": "coupon" if a else "none", "reward": int(r)} for x, a, r in rows]
    problem.upload(rows, dataset="log")
    found = forecast_of(problem)
    # The best policy gains 0.1, and the agent has yet to find exactly where the age divides.
    assert 0.05 < found["lift"]["lower"] < found["lift"]["upper"] < 0.12
    assert found["chances"]["better"] == 1


def test_it_is_refused_where_it_would_have_to_guess():
    agent = agent_of(shop(), traffic=0)
    assert code_of(agent, per_day=100, baseline="none") == "traffic_required"
    assert code_of(agent, traffic=0.1, baseline="none") == "per_day_required"
    assert code_of(agent, traffic=0.1, per_day=100) == "baseline_required"
    assert code_of(agent, **TERMS | {"baseline": "gift"}) == "unknown_action"
    assert code_of(agent, traffic=0.1, per_day=100, baseline_dataset="x") == "unknown_dataset"
    assert code_of(agent, **TERMS | {"per_day": 0}) == "invalid_request"
    agent.put(uses_baseline=True)
    assert code_of(agent, **TERMS) == "cannot_forecast"
    plain = {"actions": list(RATES), "reward": COIN}
    assert code_of(agent_of(ctpsrl.Problem(**plain)), **TERMS) == "too_few_rows"
    assert code_of(agent_of(ctpsrl.Problem(**plain, horizon=2)), **TERMS) == "needs_horizon_1"
    wide = {"actions": [*RATES, *map(str, range(300))], "observations": [*map(str, range(100))]}
    assert code_of(agent_of(ctpsrl.Problem(**plain | wide)), **TERMS) == "limit_exceeded"


def test_purchases_alone_are_not_taken_for_the_baselines_mean():
    agent = agent_of(shop(rows=300), traffic=0, default_action="none")
    before = agent.forecast(traffic=0.5, per_day=1000)
    served = agent.decide_batch([{}] * 1000)
    agent.record([{"episode": each["episode"], "reward": 1} for each in served[::10]])
    found = agent.forecast(traffic=0.5, per_day=1000)
    assert found["lift"] == before["lift"]
    assert "Report zeros too" in found["warnings"][0]
    agent.put(traffic=0.5)
    agent.record([{"episode": e["episode"], "reward": 1} for e in agent.decide_batch([{}] * 20)])
    assert code_of(agent, per_day=1000) == "cannot_forecast"


def test_it_is_repeatable_and_leaves_a_seeded_agent_as_it_was():
    asked, other = (agent_of(shop(rows=100), traffic=0.5, default_action="none") for _ in "ab")
    status = asked.get()
    assert asked.forecast(per_day=100) == asked.forecast(per_day=100)
    assert asked.get() == status
    assert (play(asked, [0.1] * 3, 2, seed=0) == play(other, [0.1] * 3, 2, seed=0)).all()


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["sqlite", "postgresql"])
def test_a_service_uses_its_recent_rate_and_waits_for_the_reward_window(request, engine, name):
    server = request.getfixturevalue(f"{engine}_server")
    with Client(server.url) as client:
        (problem := client.problem(name)).put(actions=list(RATES), reward=COIN)
        settings = {"reward_window": 7 * 86_400, "default_reward": 0, "default_action": "none"}
        agent = agent_of(with_log(problem), traffic=0.5, **settings)
        agent.decide_batch([{"episode": f"{name}-{k}"} for k in range(100)])
        older = "decided_at = decided_at - 2 * 86400"
        execute(server.database_url, f"UPDATE decisions SET {older} WHERE episode = '{name}-0'")
        assert agent.forecast()["per_day"] == pytest.approx(50, rel=0.01)
        assert agent.forecast(per_day=100_000)["days"] == {"lower": 8, "median": 8, "upper": 8}


@pytest.mark.slow
def test_the_ranges_hold_real_launches(monkeypatch):
    """With true 80% ranges, fewer than 7 of 12 are held in 2% of seeds."""
    monkeypatch.setattr(simulation, "_MIN_LAUNCHES", 30)
    outcomes = [launch(TUNING[2], seed) for seed in range(100, 112)]
    days = [(each.forecast["days"], each.day) for each in outcomes]
    costs = [(each.forecast["cost"], each.cost) for each in outcomes]
    for pairs in (days, costs):
        ends = [[math.inf if r[k] is None else r[k] for k in ("lower", "upper")] for r, _ in pairs]
        assert (
            sum(low <= real <= high for (low, high), (_, real) in zip(ends, pairs, strict=True))
            >= 7
        )
