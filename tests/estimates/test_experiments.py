"""Experiments as they are really logged. `benchmarks.estimates.flawed_logs` has the long runs."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import ctpsrl
from benchmarks.estimates import flawed_logs
from benchmarks.estimates.ours import add, load
from ctpsrl.inference.comparison.difference import Estimate
from ctpsrl.inference.comparison.relative import relative
from tests.estimates.support import assert_near, holds


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (flawed_logs.repeat_customers, None),
        (flawed_logs.split_changed, None),
        (flawed_logs.two_tests, None),
        (flawed_logs.split_differs_by_country, "recorded_after_action"),
        (flawed_logs.feature_after_action, "recorded_after_action"),
        (flawed_logs.missing_rows, "missing_rows"),
    ],
)
def test_a_flaw_neither_invents_an_effect_nor_hides_one(kind, cause):
    null, real = (kind(0, effect).compare("B", "A", confidence=0.99) for effect in (0, 0.15))
    assert (null["verdict"], real["verdict"]) == ("open", "better")
    assert holds(real, 0.15)
    assert [each["code"] for each in null["causes"]] == ([cause] if cause else [])


def test_a_feature_that_explains_three_quarters_of_the_variance_halves_the_interval():
    assert flawed_logs.narrowing(0, 5000) == pytest.approx(0.5, abs=0.07)


def test_a_switch_from_one_action_to_the_other_is_no_experiment():
    days = np.repeat(np.arange(20), 100)
    log = pd.DataFrame({"time": pd.Timestamp("2025-01-01") + pd.to_timedelta(days, "D")})
    reward = np.random.default_rng(0).random(len(days)) < 0.1 + 0.02 * days
    log = log.assign(action=np.where(days < 10, "A", "B"), reward=reward * 1)
    found = load(log, randomised=True).compare("B", "A")
    assert (found["verdict"], found["overlap"]["share"]) == ("open", 0)


def test_a_repeated_episode_is_one_cluster():
    log = flawed_logs.visits(1, 0.0)
    by_unit, by_episode = (
        load(log.rename(columns={"who": name}), randomised=True).compare("B", "A")
        for name in ("unit", "episode")
    )
    by_row = load(log.drop(columns="who"), randomised=True).compare("B", "A")
    assert by_episode["standard_error"] == pytest.approx(by_unit["standard_error"])
    assert by_unit["standard_error"] > 2.5 * by_row["standard_error"]


def test_the_relative_gain_has_its_stated_coverage():
    rng, runs, covered = np.random.default_rng(0), 2000, 0

    def interval(value, error):
        return Estimate(value - 1.96 * error, value + 1.96 * error, value, error, False)

    for new, old in rng.normal((1.5, 1.0), 0.15, (runs, 2)):
        parts = interval(new - old, 0.15 * 2**0.5), interval(old, 0.15), interval(new, 0.15)
        lower, upper, _ = relative(*parts)
        covered += lower <= 50 <= upper
        assert (lower > 0) == (parts[0].lower > 0)
    assert abs(covered - 0.95 * runs) < 3 * binom.std(runs, 0.95)


def test_a_store_is_adjusted_for_even_if_it_is_also_the_unit():
    rng = np.random.default_rng(1)
    store, level = rng.integers(40, size=2400), rng.normal(size=40)
    is_b = rng.random(len(store)) < 1 / (1 + np.exp(-level[store]))
    log = pd.DataFrame({"store": [f"s{k}" for k in store], "action": np.where(is_b, "B", "A")})
    log = log.assign(unit=log["store"], reward=level[store] + rng.normal(size=len(log)))
    assert_near(load(log, ["store"]).compare("B", "A")["without_bias"], 0)


def by_hour(seed, rows, is_b):
    rng = np.random.default_rng(seed)
    hours = rng.uniform(0, 24 * 200, rows)
    level = is_b(hours)
    log = flawed_logs.trial(rng, 0.15 + 0.6 * level, 0.1 + 0.5 * level, 0)
    return log.assign(time=flawed_logs.START + pd.to_timedelta(np.round(hours * 3600), "s"))


def test_a_second_log_does_not_stop_the_adjustment_for_the_hour():
    first, second = (by_hour(rows, rows, lambda hours: hours % 24 < 8) for rows in (2000, 100))
    problem = add(load(first, randomised=True), second, "more", randomised=True)
    assert_near(problem.compare("B", "A"), 0)


def test_arms_in_separate_datasets_are_compared_at_equal_times():
    log = by_hour(2, 2000, lambda hours: hours > 2000)
    problem = ctpsrl.Problem(actions=["A", "B"], reward={"values": [0, 1]})
    for action, rows in log.groupby("action"):
        add(problem, rows, action, randomised=True)
    assert_near(problem.compare("B", "A"), 0)


def test_one_propensity_does_not_tell_those_of_two_other_actions():
    rng = np.random.default_rng(3)
    is_keen = rng.random(2000) < 0.5
    chances = np.where(is_keen[:, None], [0.3, 0.6, 0.1], [0.3, 0.1, 0.6])
    action = (chances.cumsum(axis=1) < rng.random((2000, 1))).sum(axis=1)
    log = pd.DataFrame({"action": np.array(list("ABC"))[action], "reward": is_keen * 1})
    log["p"] = chances[np.arange(2000), action]
    problem = load(log, randomised=True, columns={"propensity": "p"})
    assert_near(problem.compare("B", "A"), 0)
    found = problem.compare("B", "A", among={"action": "B"})
    assert (found["verdict"], found["causes"][0]["code"]) == ("open", "unrecorded_propensities")
