"""A live agent holds its limit, and gives the limited actions to the cases that gain most."""

import numpy as np
import pyarrow as pa
import pytest

import ctpsrl
from ctpsrl.agent.limit.pacing import LOOKAHEAD, Bids, Spending
from ctpsrl.app.agents.lifecycle import copy_of_agent
from ctpsrl.domain.action_limit import Budget
from ctpsrl.learners.base import Case
from ctpsrl_client import RefusedError
from tests.library.internals import state_of
from tests.library.test_agent_costs import KINDS, best, coupon_odds, serve, shop

FIFTH = {"actions": ["coupon"], "share": 0.2}
GAINS = {"never": -0.1, "low": 0.2, "high": 0.6}


def leeway(share):
    return min(share * LOOKAHEAD, 2 * np.sqrt(share * LOOKAHEAD))


def informed(features=False, goal="max", **fields):
    """Return a problem whose experiment leaves no doubt about what a coupon gains."""
    declared = {"observations": [*GAINS]} if not features else {"features": {"kind": "category"}}
    problem = ctpsrl.Problem(
        actions=["none", "coupon"], reward={"values": [0, 1]}, goal=goal, **declared | fields
    )
    size = 500 if features else 100_000
    rows = [
        {"kind" if features else "observation": kind, "action": action, "reward": reward}
        | {"count": round(size * (rate if reward == (goal == "max") else 1 - rate))}
        for kind, gain in GAINS.items()
        for action, rate in [("none", 0.2), ("coupon", 0.2 + gain)]
        for reward in (0, 1)
    ]
    if features:
        rows = [row | {"count": 1} for row in rows for _ in range(row["count"])]
    problem.upload(pa.Table.from_pylist(rows), dataset="trial")
    problem.put_dataset("trial", confounded=False)
    return problem


def ask(agent, kinds, batch=None, **fields):
    has_features, batch = agent.problem.get()["features"], batch or len(kinds)
    asked = [{"features": {"kind": k}} if has_features else {"observation": k} for k in kinds]
    parts = (asked[start : start + batch] for start in range(0, len(asked), batch))
    return [d for part in parts for d in agent.decide_batch([each | fields for each in part])]


def coupons(*arguments, **fields):
    return np.array([each["action"] == "coupon" for each in ask(*arguments, **fields)])


@pytest.mark.parametrize(("kind", "goal"), [*zip(KINDS, ["min", "max", "min"], strict=True)])
def test_every_learner_spends_its_limit_where_it_gains_most(kind, goal):
    agent = shop(kind, goal, costs={"coupon": 0.5})
    agent.put(limit={"cost": 0.1})
    serve(agent, 5)
    assert np.mean([serve(agent) for _ in range(10)], axis=0) == pytest.approx([0, 0.4], abs=0.06)
    status = agent.get()["limit_status"]
    assert (status["decisions"], status["used"]) == (1200, pytest.approx(0.1, rel=0.06))
    assert status["price"] == pytest.approx((4 - 0.5) / 0.5, rel=0.1)
    assert best(agent)[0] == 0
    assert coupon_odds(agent, "cold")["probability"] < 0.05


@pytest.mark.parametrize("batch", [pytest.param(1, marks=pytest.mark.slow), 3000])
@pytest.mark.parametrize("mode", ["learn", "safe"])
def test_equal_cases_share_the_limit(mode, batch):
    agent = informed().agent(seed=1, limit=FIFTH, mode=mode)
    given = coupons(agent, ["high"] * max(batch, 1000), batch)
    assert given.mean() == pytest.approx(0.2, rel=0.05)
    assert [half.mean() for half in np.split(given, 2)] == pytest.approx([0.2, 0.2], abs=0.03)
    assert coupon_odds(agent, "high")["probability"] == pytest.approx(0.2, abs=0.1)


@pytest.mark.parametrize(("features", "goal"), [(False, "min"), (True, "max"), (True, "min")])
def test_safe_mode_favours_the_best_worst_cases_of_a_sorted_batch(features, goal):
    agent = informed(features, goal).agent(seed=1, limit=FIFTH, mode="safe")
    given = coupons(agent, np.repeat([*GAINS], 400).tolist()).reshape(3, -1)
    assert given.mean(axis=1) == pytest.approx([0, 0, 0.6], abs=0.01)


@pytest.mark.slow
def test_safe_mode_gives_up_logged_actions_and_baselines_to_hold_the_limit():
    problem = ctpsrl.Problem(
        observations=["logged", "new"], actions=["none", "coupon"], reward={"values": [0, 1]}
    )
    problem.upload(
        pa.table({"observation": ["logged"], "action": ["coupon"], "reward": [1]}), dataset="staff"
    )
    for observation in ("logged", "new"):
        agent = problem.agent(seed=1, limit=FIFTH, mode="safe")
        given = coupons(agent, [observation] * 200, baseline="coupon")
        assert given.mean() == pytest.approx(0.2, abs=0.01)


@pytest.mark.slow
def test_tests_of_a_limited_action_go_on_but_leave_most_of_the_limit():
    limit = {"actions": ["coupon"], "share": 0.1}
    agent = informed().agent(seed=1, limit=limit, doubt=0.3)
    given = coupons(agent, ["low", "high"] * 1500, 100)[400:].reshape(-1, 2)
    assert given.mean() == pytest.approx(0.1, rel=0.1)
    assert 0 < given[:, 0].sum() < 0.3 * given.sum()
    tests = [d for d in agent.decisions() if d["source"] == "doubt" and d["observation"] == "low"]
    assert {each["action"] for each in tests[-20:]} == {"coupon"}


@pytest.mark.parametrize("batch", [pytest.param(10, marks=pytest.mark.slow), 4000])
def test_logged_probabilities_are_true(batch):
    agent = informed().agent(seed=1, limit=FIFTH, min_probability=0.1)
    given = ask(agent, ["low", "high"] * 2000, batch)
    is_coupon = np.array([each["action"] == "coupon" for each in given])
    logged = np.array([each["probability"] for each in given])
    chances = np.where(is_coupon, logged, 1 - logged).round(9)
    assert is_coupon.mean() == pytest.approx(0.2, rel=0.03)
    assert len(np.unique(chances)) >= 3
    for chance in np.unique(chances):
        own = is_coupon[chances == chance]
        assert abs(own.mean() - chance) < 3.5 * np.sqrt(chance * (1 - chance) / len(own))
    assert [each["probability"] for each in agent.decisions()] == logged.tolist()


@pytest.mark.slow
def test_a_slack_limit_has_no_price_and_saves_nothing_up():
    problem, kinds = informed(), (["never"] * 19 + ["high"]) * 250
    limited, free = problem.agent(seed=1, limit=FIFTH), problem.agent(seed=1)
    assert coupons(limited, kinds, 100).tolist() == coupons(free, kinds, 100).tolist()
    assert limited.get()["limit_status"]["price"] == 0
    burst = coupons(limited, ["high"] * 1000, 5)
    assert (burst.cumsum() - 0.2 * np.arange(1, 1001)).max() <= 2 * leeway(0.2)
    assert burst.mean() == pytest.approx(0.2, abs=0.02)


def test_what_requests_force_is_made_up_for():
    agent = informed().agent(seed=1, limit=FIFTH)
    assert coupons(agent, ["low"] * 200, allowed=["coupon"]).all()
    assert "over its limit" in agent.get()["warnings"][-1]
    assert coupons(agent, ["high"] * 1800, 50).sum() == pytest.approx(200, abs=20)
    assert not any("over its limit" in each for each in agent.get()["warnings"])


@pytest.mark.parametrize("share", [0, 1])
def test_the_extreme_shares(share):
    agent = informed().agent(seed=1, limit=FIFTH | {"share": share}, doubt=0)
    assert coupons(agent, ["low", "high"] * 150, 3).mean() == share
    assert best(agent)[1] == share


def test_each_arm_is_held_apart_and_only_the_agents_counts():
    agent = informed().agent(seed=1, limit=FIFTH, traffic=0.3)
    given = ask(agent, ["high"] * 2000, 100, baseline="coupon")
    own, others = ([each for each in given if each["arm"] == arm] for arm in ("agent", "baseline"))
    assert {each["action"] for each in others} == {"coupon"}
    for arm in (own, others):
        assert np.mean([d["recommended"] == "coupon" for d in arm]) == pytest.approx(0.2, abs=0.02)
    assert agent.get()["limit_status"]["decisions"] == len(own)


def test_a_saved_agent_goes_on_where_it_was(tmp_path):
    agent = informed().agent(seed=1, limit=FIFTH)
    ask(agent, ["low", "high"] * 200, 20)
    agent.save(tmp_path / "agent")
    loaded = ctpsrl.Agent.load(tmp_path / "agent")
    assert loaded.get()["limit_status"] == agent.get()["limit_status"]
    assert (coupons(loaded, ["high"] * 100, 5) == coupons(agent, ["high"] * 100, 5)).all()


@pytest.mark.parametrize(
    ("fields", "settings", "code", "reason"),
    [
        ({"horizon": 2}, {"limit": FIFTH}, "needs_horizon_1", "horizon 1"),
        ({}, {"limit": {"cost": 1}}, "invalid_limit", "has none"),
        ({}, {"limit": {"share": 0.2}}, "invalid_request", "either"),
        ({}, {"limit": FIFTH | {"actions": ["gift"]}}, "unknown_action", "gift"),
        ({"costs": {"none": 2, "coupon": 3}}, {"limit": {"cost": 1}}, "limit_unreachable", "is 2,"),
        ({}, {"limit": FIFTH, "retired": ["none"]}, "limit_unreachable", "retired"),
        ({}, {"limit": FIFTH, "min_probability": 0.25}, "limit_unreachable", "25.0%"),
    ],
)
def test_a_limit_that_cannot_be_met_is_refused(fields, settings, code, reason):
    agent = shop("labels", **fields)
    before = agent.get()
    with pytest.raises(RefusedError, match=reason) as raised:
        agent.put(**settings)
    assert (raised.value.code, agent.get()) == (code, before)


@pytest.mark.parametrize("most", [0.002, 0.3])
def test_the_excess_is_bounded_however_the_gains_drift(most):
    generator, spending = np.random.default_rng(0), Spending()
    budget = Budget(np.array([0.0, 1.0]), most)
    scales = np.exp(np.repeat(generator.normal(0, 8, 6), 500))
    for gain in scales * generator.random(len(scales)):
        bids = Bids(1, 0.0, np.array([gain]), np.ones(1))
        spending.demand.add(bids, budget)
        price = spending.demand.price_for(bids, budget, spending.excess.get("agent", 0.0))
        spending.count("agent", float(gain > price), budget, 1)
        spending.close_batch(budget)
        assert abs(spending.used - most * spending.decisions) <= leeway(most) + 1


def test_safe_mode_follows_new_costs_before_its_segments_are_ranked_again():
    problem = informed(features=True)
    agent = problem.agent(mode="safe")
    _, maker = copy_of_agent(problem._local.context, "problem", agent.name)
    cases = [Case(0, '{"kind":"high"}')]
    for cost, first in [(0.1, 1), (0.9, 0)]:
        problem.put(costs={"coupon": cost})
        assert maker.learner.save().safe.rank(state_of(problem).problem, cases)[0, 0] == first
