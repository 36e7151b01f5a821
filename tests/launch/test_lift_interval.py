"""The lift's interval, by simulation."""

import math

import numpy as np
import pytest

from benchmarks.lift import SCENARIOS, launch, width_ratio
from ctpsrl.inference.lift import ShadowTotals, Span

RUNS = 60
ALLOWED = 0.05 + 2 * math.sqrt(0.05 * 0.95 / RUNS)


def runs_of(words):
    scenario = next(each for each in SCENARIOS if words in each.name)
    generator = np.random.default_rng(3)
    return [launch(scenario, generator, days=60, daily=60) for _ in range(RUNS)]


@pytest.mark.parametrize("words", ["No gain", "5 units make"])
def test_a_ramp_in_a_rising_season_shows_no_gain_where_plain_means_do(words):
    runs = runs_of(words)
    assert np.mean([run.verdict for run in runs]) <= ALLOWED
    assert np.mean([run.warned for run in runs]) <= ALLOWED
    assert np.mean([run.plain_verdict for run in runs]) > 0.4


def test_outcomes_that_go_missing_in_one_arm_are_warned_of():
    assert np.mean([run.warned for run in runs_of("missing")]) > 0.5


def test_looking_at_any_time_costs_less_than_three_quarters_more_width():
    assert 1.4 < width_ratio(10_000, 0.5, np.random.default_rng(0)) < 1.75


def test_the_shadow_bounds_are_the_worst_cases_where_the_agent_disagreed():
    totals = ShadowTotals()
    for k in range(100_000):
        totals.add(agrees=k % 10 < 6, earned=float(k % 10 == 9))
    lower, upper = totals.interval(Span(0, 1))
    assert -0.11 < lower < -0.1
    assert 0.3 < upper < 0.31
