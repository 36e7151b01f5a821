"""Experiments as they are really logged. `benchmarks.estimates.flawed_logs` has the long runs."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from benchmarks.estimates import flawed_logs
from benchmarks.estimates.ours import load
from ctpsrl.inference.comparison.difference import Estimate
from ctpsrl.inference.comparison.relative import relative
from tests.estimates.support import holds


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
