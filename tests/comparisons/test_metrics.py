"""A comparison by a metric equals that of a problem whose reward is the metric's column."""

import numpy as np
import pandas as pd
import pytest

import ctpsrl
from ctpsrl_client import RefusedError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LEFT = {"min": 0, "max": 1, "goal": "min", "default": 0}
SHOP = {"observations": ["new", "regular"], "actions": ["none", "coupon"]}
RULES = {"rules": [{"when": "age < 40", "action": "coupon"}], "otherwise": "none"}
FIGURES = "lower", "upper", "estimate", "verdict", "breakdown_gamma", "goal"


def visits(size=1200, seed=0, horizon=1):
    """The coupon raises the reward of the young, and makes everybody likelier to leave."""
    random = np.random.default_rng(seed)
    age = random.uniform(20, 60, size).round(3)
    coupon = random.random(size) < 0.5
    return pd.DataFrame(
        {
            "observation": random.choice(SHOP["observations"], size),
            "action": np.where(coupon, "coupon", "none"),
            "reward": (random.random(size) < 0.3 + coupon * np.where(age < 40, 0.5, -0.2)) * 1,
            "left": (random.random(size) < 0.1 + 0.2 * coupon) * 1.0,
            "age": age,
        }
        | (
            {"episode": np.arange(size) // horizon, "step": np.arange(size) % horizon}
            if horizon > 1
            else {}
        )
    )


def with_metric(log, confounded=False, **declared):
    problem = ctpsrl.Problem(**SHOP, reward={"values": [0, 1]}, metrics={"left": LEFT}, **declared)
    problem.put_dataset("test", confounded=confounded)
    problem.upload(log, dataset="test")
    return problem


def clustered():
    """Each store gives one action, and its customers leave together or not at all."""
    log = visits().assign(unit=np.arange(1200) // 20)
    first = log.groupby("unit").transform("first")
    return log.assign(action=first["action"], left=first["left"])


AGE = {"features": {"age": "number"}}
CASES = {
    "counts": (visits, {}, False, "coupon", {}),
    "confounded": (visits, {}, True, {"dataset": "test"}, {"gamma": 1.2}),
    "clusters": (clustered, {}, False, "coupon", {}),
    "rules": (visits, AGE, True, RULES, {"gamma": 1.1}),
    "episodes": (lambda: visits(horizon=2), {"horizon": 2}, False, "coupon", {}),
    "segments": (lambda: visits(horizon=2), {"horizon": 2, **AGE}, False, "coupon", {}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_answer_is_that_for_the_same_column_as_the_reward(case):
    make, declared, confounded, policy, options = CASES[case]
    log = make()
    problem = with_metric(log, confounded, costs={"coupon": 0.3}, **declared)
    other = ctpsrl.Problem(**SHOP, reward={"min": 0, "max": 1}, goal="min", **declared)
    other.put_dataset("test", confounded=confounded)
    other.upload(log.drop(columns="reward"), dataset="test", columns={"reward": "left"})

    by_reward = problem.compare(policy, "none", **options)
    found = problem.compare(policy, "none", metric="left", **options)
    expected = other.compare(policy, "none", **options)
    assert {n: found[n] for n in FIGURES} == pytest.approx({n: expected[n] for n in FIGURES})
    for name in ("items", "curve", "causes", "warnings", "adjusted_for"):
        assert len(found[name]) == len(expected[name])
    assert (found["metric"], found["costs"], by_reward["metric"]) == ("left", {}, None)
    assert " left " in found["statement"]
    assert "Mean left" in found._repr_html_()
    assert problem.compare(policy, "none", **options) == by_reward


def test_metrics_with_the_same_range_are_kept_apart():
    log = visits().assign(stayed=lambda log: 1 - log["left"])
    problem = with_metric(log, **AGE)
    problem.put(metrics={"stayed": LEFT})
    problem.upload(log, dataset="test")
    left, stayed = (problem.compare("coupon", "none", metric=name) for name in ("left", "stayed"))
    assert (left["verdict"], stayed["verdict"]) == ("worse", "better")
    assert left["statement"].startswith("'none' lowers the left rate by ")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["policy", "agent"])
def test_a_learned_policy_chooses_by_the_reward_and_is_judged_on_the_same_rows(kind):
    log = visits(2000).assign(copy=lambda log: log["reward"])
    problem = with_metric(log, **AGE)
    problem.put(metrics={"copy": {"min": 0, "max": 1, "goal": "max"}})
    problem.upload(log, dataset="test")
    learned = problem.policy("who") if kind == "policy" else problem.agent("who")
    learned.put()

    by_reward, copy, left = (
        problem.compare(learned, "none", metric=name) for name in (None, "copy", "left")
    )
    held_out = [
        next(cause["text"] for cause in each["causes"] if cause["code"] == "held_out")
        for each in (by_reward, copy, left)
    ]
    assert len(set(held_out)) == 1
    assert copy["estimate"] == pytest.approx(by_reward["estimate"], abs=0.01)
    # Had it chosen by the metric, it would give no coupons. It gives them to half.
    assert abs(left["estimate"] - 0.1) < 3 * left["standard_error"]
    assert left["verdict"] == "worse"


def test_rows_that_did_not_measure_it_never_count_as_defaults():
    problem = with_metric(visits(3000).drop(columns="left"))
    with pytest.raises(RefusedError) as refused:
        problem.compare("coupon", "none", metric="left")
    assert refused.value.code == "metric_not_measured"

    # Only the customers who left after no coupon are in this log, which suggests the reverse.
    leavers = visits(seed=1).query("left == 1 and action == 'none'")
    problem.upload(leavers, dataset="test")
    found = problem.compare("coupon", "none", metric="left")
    assert found["statement"].startswith(
        "The logs cannot tell whether 'coupon' or 'none' is better on left."
    )
    assert found["lower"] < 0.2 < found["upper"]
    assert f"'left' is unknown for 3,000 of the {3000 + len(leavers):,}" in found["statement"]


def test_totals_are_compared_like_totals_of_rewards():
    rows = [
        {"observation": "new", "action": "none", "count": 4000, "reward_sum": 90, "left": 1},
        {"observation": "new", "action": "coupon", "count": 4000, "reward_sum": 140, "left": 61},
    ]
    problem = with_metric(rows)
    found = problem.compare("coupon", "none", metric="left")
    assert (found["estimate"], found["verdict"]) == (pytest.approx(0.015), "worse")
    problem.agent("who")
    with pytest.raises(RefusedError, match="are totals"):
        problem.compare({"agent": "who"}, "none", metric="left")


def test_of_a_sampled_log_only_the_sample_is_used():
    log = visits().assign(count=1, row_sampling_rate=0.1)
    rest = log.assign(count=9, row_sampling_rate=0, left=None)
    found = with_metric(pd.concat([log, rest])).compare("coupon", "none", metric="left")
    expected = with_metric(visits()).compare("coupon", "none", metric="left")
    assert (found["lower"], found["upper"]) == pytest.approx((expected["lower"], expected["upper"]))
    assert "random sample of 1,200 rows" in found["statement"]


@pytest.mark.slow
def test_a_new_metric_keeps_bounds_fits_and_policies():
    problem = with_metric(visits(), **AGE)
    policy, fits = problem.policy("who"), problem._local.context.fits
    stored, version = policy.put(), problem.bounds()["version"]
    before, size = problem.compare(policy, "none"), fits.bytes
    problem.put(metrics={"calls": {"min": 0, "max": 9, "goal": "min"}})
    assert (policy.get(), problem.bounds()["version"]) == (stored, version)
    assert (problem.compare(policy, "none"), fits.bytes) == (before, size)


def test_a_saved_agent_has_the_metrics_but_not_their_logged_values(tmp_path):
    problem = with_metric(visits())
    problem.put(metrics={"calls": {"min": 0, "max": 9, "goal": "max"}})
    problem.agent("web").save(tmp_path / "web.ctpsrl")
    loaded = ctpsrl.Agent.load(tmp_path / "web.ctpsrl").problem
    assert list(loaded.get()["metrics"].items()) == list(problem.get()["metrics"].items())
    with pytest.raises(RefusedError, match="saved agent has only the counts"):
        loaded.compare("coupon", "none", metric="left")
    loaded.put_dataset("new", confounded=False)
    loaded.upload(visits(), dataset="new")
    found = loaded.compare("coupon", "none", metric="left")
    assert found["estimate"] == problem.compare("coupon", "none", metric="left")["estimate"]
    assert "This leaves out 'test'" in found["statement"]
