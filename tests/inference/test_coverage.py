"""Simulations of how often bounds and comparisons hold the truth."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

from benchmarks import coverage as bounds
from benchmarks import segments
from benchmarks.comparisons import coverage
from benchmarks.comparisons.cases import Case, case_named, trial
from benchmarks.comparisons.worlds import coins
from ctpsrl.inference.comparison.sampling_error import Risk, critical_value
from ctpsrl.inference.segments.partition import learn_segments
from tests.support.coverage import MAX_MISSES, RUNS, assert_covers


def test_an_interval_that_holds_only_90_percent_of_the_time_would_nearly_always_be_caught():
    assert binom.cdf(MAX_MISSES, RUNS, 0.1) < 0.05


@pytest.mark.slow
def test_a_90_percent_interval_fails_the_test_that_a_95_percent_interval_passes():
    case, generator = case_named("Randomised, rates 0.5 and 0.4", 5000), np.random.default_rng(0)
    logs = [case.world.log(generator) for _ in range(RUNS)]

    def held(error):
        ends = np.array([[coverage.interval(case, each, Risk(error))] for each in logs])
        return coverage.score(coverage.true_difference(case), ends).held

    assert_covers(held(0.05))
    with pytest.raises(AssertionError):
        assert_covers(held(0.1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "episodes"),
    [
        ("A jackpot, 1 in 500", 300),
        ("Bias exactly gamma 2, 200 observations", 2000),
        ("Four logs of one policy, 100 observations", 12_000),
        ("An action had no chance in half the cases", 2000),
        ("Against a log whose policy depends on the step", 5000),
    ],
)
def test_the_interval_holds_where_simpler_ones_fail(name, episodes):
    case = case_named(name, episodes)
    assert_covers(coverage.one_look(case, RUNS, np.random.default_rng(1)).held)


@pytest.mark.slow
def test_a_sequential_comparison_holds_at_every_look_as_its_log_grows():
    case, looks = Case("Randomised", trial(coins(0.5, 0.4), 250)), 6
    sequential = coverage.many_looks(case, RUNS, np.random.default_rng(0), True, looks)
    assert_covers(sequential.held)
    once = coverage.many_looks(case, 10, np.random.default_rng(0), False, looks)
    ratio = critical_value(0.05, 250 * looks) / critical_value(0.05)
    assert sequential.width.mean() / once.width.mean() == pytest.approx(ratio, rel=0.03)


@pytest.mark.slow
def test_the_comparisons_that_a_report_chooses_hold_among_equal_actions():
    # Without a correction for the choice, the best of 20 beats the log in about 40% of the runs.
    world = coverage.equal_actions(20, 1, 20_000)
    assert_covers(coverage.picked(world, RUNS, np.random.default_rng(0)).held)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["coin, gamma 2", "propensities of 0.002"])
def test_bounds_hold_a_truth_that_lies_at_their_edge(name):
    [case] = (each for each in bounds.cases() if each.name == name)
    assert_covers(bounds.measure(case, 1000, RUNS)[0.95].covered)


@pytest.mark.slow
def test_the_bounds_of_segments_hold_when_trees_are_grown_on_noise():
    world, generator = next(segments.worlds()), np.random.default_rng(0)
    world = replace(world, columns=world.columns[:2])

    def holds():
        rows = world.logged(world.policies["test"], generator)
        datasets = [segments.count_dataset(world, "test", rows, rows.observations)]
        partition = learn_segments(world.problem, datasets, {"test": [rows]}, segments.GREEDY)
        return segments.covers(world, partition)

    assert_covers([holds() for _ in range(RUNS)])
