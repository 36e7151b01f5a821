"""The interval for a difference: its ends against exact answers, and its margin by simulation."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import linprog

from benchmarks.comparisons import coverage
from benchmarks.comparisons.cases import all_cases
from benchmarks.comparisons.worlds import bias_of
from ctpsrl.domain.problem import Reward, Shape
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.comparison.breakdown import greatest_gamma
from ctpsrl.inference.comparison.difference import Analysis, Risk
from ctpsrl.inference.comparison.policies import Logged, Logs, Shares
from ctpsrl.inference.comparison.sampling_error import Groups, critical_value, margin
from ctpsrl.inference.counts import Table
from ctpsrl.inference.step_counter import count_steps
from tests.inference.worlds import worlds

NO_MARGIN = Risk(None)
CASES = {f"{case.name} {k}": case for k, case in enumerate(all_cases(seed=7))}


def one_observation(lines, values):
    """`lines` is (actions, values)."""
    shape = Shape(1, len(lines), 1, Reward(tuple(values)))
    action, outcome = np.indices(np.shape(lines)).reshape(2, -1)
    counts = count_steps(shape.reward, 0, action, np.array(values)[outcome], np.ravel(lines))
    return Logs(shape, [Dataset("log", counts)]), *(Shares.of_actions(shape, a) for a in (0, 1))


@pytest.mark.parametrize("lines", [0, 1, 7, 5000])
def test_the_margin_of_a_poisson_count_is_the_exact_one(lines):
    groups = Groups(*np.array([[lines], [-1.0], [0.0], [-1.0]]))
    exact = stats.gamma.ppf(0.975, lines + 1) - lines
    assert margin(groups, critical_value(0.05), added=1) == pytest.approx(exact, rel=0.006)


def test_a_comparison_of_two_shares_is_close_to_the_melded_interval():
    logs, first, second = one_observation([[970, 30], [1988, 12]], [0, 1])
    found = Analysis(logs, [1], Risk(0.05)).interval(first, second)
    beta = np.random.default_rng(0).beta
    lower = np.quantile(beta(30, 971, 10**6) - beta(13, 1988, 10**6), 0.025)
    upper = np.quantile(beta(31, 970, 10**6) - beta(12, 1989, 10**6), 0.975)
    assert (found.lower, found.upper) == pytest.approx((lower, upper), rel=0.02)


def test_a_confidence_sequence_holds_at_all_looks_where_one_look_does_not():
    runs, lines = 4000, 40 * np.arange(1, 366)
    steps = np.random.default_rng(0).normal(size=(runs, len(lines)))
    z = np.abs(steps.cumsum(axis=1)) / np.sqrt(lines / 40)
    missed = (z > [critical_value(0.05, n) for n in lines]).any(axis=1).mean()
    assert 0.01 < missed < 0.05 + 3 * math.sqrt(0.05 * 0.95 / runs)
    assert (z > critical_value(0.05)).any(axis=1).mean() > 0.4


@given(st.integers(0, 2**32), st.floats(1, 20))
def test_with_no_margin_the_ends_are_those_of_the_linear_programme(seed, gamma):
    generator = np.random.default_rng(seed)
    lines, values = generator.integers(1, 50, (3, 4)), np.sort(generator.normal(size=4))
    logs, first, second = one_observation(lines, values)

    def least(action, worth):
        taken, seen = lines[action].sum() / lines.sum(), lines[action] / lines[action].sum()
        box = np.c_[seen / gamma, seen * gamma]
        others = linprog(worth, A_eq=np.ones((1, 4)), b_eq=[1], bounds=box).fun
        return taken * seen @ worth + (1 - taken) * others

    found = Analysis(logs, [gamma], NO_MARGIN).interval(first, second)
    exact = least(0, values) + least(1, -values), -least(0, -values) - least(1, values)
    assert found[:2] == pytest.approx(exact, abs=1e-6)


@given(worlds(), st.integers(0, 2**32), st.sampled_from([0, 0.3]), st.booleans())
def test_unlimited_logs_hold_any_difference_in_any_world(world, seed, hides, limited):
    shape, generator = world.shape, np.random.default_rng(seed)
    policies = [0.98 * each + 0.02 / shape.actions for each in world.policies]
    world = replace(world, policies=policies)
    gammas = [bias_of(each, world.causes) if limited else math.inf for each in policies]
    picks = generator.integers(shape.actions, size=(2, shape.observations))
    truth = [world.values(each)[0, np.arange(len(each)), each].mean() for each in picks]
    analysis = Analysis(Logs(shape, world.datasets(hides)), gammas, NO_MARGIN)
    first, second = (Shares.of_actions(shape, each) for each in picks)
    found, one, other = (analysis.interval(*s) for s in ((first, second), [first], [second]))
    assert found.lower - 1e-7 <= truth[0] - truth[1] <= found.upper + 1e-7
    assert one.lower - 1e-7 <= truth[0] <= one.upper + 1e-7
    assert found.lower >= one.lower - other.upper - 1e-7
    assert analysis.interval(first, first)[:2] == (0, 0)


def test_lines_on_which_a_log_agreed_cancel_even_if_their_reward_is_unknown():
    shape = Shape(1, 2, 1, Reward((0.0, 1.0)))
    counts = count_steps(shape.reward, 0, [0, 0, 1, 1], [1, np.nan, 0, 1], [50, 40, 8, 2])
    analysis = Analysis(Logs(shape, [Dataset("log", counts)]), [math.inf], NO_MARGIN)
    found = analysis.interval(Shares.of_actions(shape, 0), Logged(0))
    assert found[:2] == pytest.approx((-0.02, 0.08))


def test_the_standard_error_above_horizon_1_is_that_of_numerical_derivatives():
    case = next(each for name, each in CASES.items() if "mostly agree" in name)
    habits = {name: replace(each, episodes=10**6) for name, each in case.world.habits.items()}
    logs = replace(case.world, habits=habits).log(np.random.default_rng(0))
    [dataset], start = logs.datasets, np.array([0])

    def estimate(counts):
        changed = Logs(logs.shape, [replace(dataset, counts=counts)], logs.starts)
        return Analysis(changed, [1], NO_MARGIN).interval(*case.sides, start)

    found, variances = estimate(dataset.counts), np.zeros(2)
    for at in np.flatnonzero(dataset.counts["table"] <= Table.TRANSITIONS):
        counts = dataset.counts.copy()
        counts["weight"][at] += 1
        slope = estimate(counts).value - found.value
        variances[counts["table"][at]] += slope**2 * counts["weight"][at]
    assert found.standard_error == pytest.approx(np.sqrt(variances).sum(), rel=0.01)


@pytest.mark.parametrize(
    "words",
    [
        "A jackpot, 1 in 500 7",
        "Bias exactly gamma 2, 200 observations",
        "Four logs of one policy, 100",
        "no chance",
        "depends on the step",
    ],
)
def test_the_interval_holds_where_plainer_ones_fail(words):
    case, runs = next(each for name, each in CASES.items() if words in name), 40
    held = coverage.one_look(case, runs, np.random.default_rng(1)).held.mean()
    assert held >= 0.95 - 3 * math.sqrt(0.05 * 0.95 / runs)


@pytest.mark.parametrize("lines_a_day", [10, 1000])
def test_only_the_sequential_critical_value_holds_at_all_of_365_looks(lines_a_day):
    days, runs = np.arange(1, 366), 4000
    scores = np.random.default_rng(0).normal(size=(runs, len(days))).cumsum(axis=1) / np.sqrt(days)

    def ever_past(critical):
        return (np.abs(scores) > critical).any(axis=1).mean()

    sequential = [critical_value(0.05, day * lines_a_day) for day in days]
    assert 0.01 < ever_past(sequential) <= 0.05 + 3 * math.sqrt(0.05 * 0.95 / runs)
    assert ever_past(critical_value(0.05)) > 0.4


def test_a_sequential_comparison_holds_as_its_log_grows():
    case, runs = next(coverage.growing_cases()), 12
    looks, once = (
        coverage.many_looks(case, runs, np.random.default_rng(0), sequential, looks=15)
        for sequential in (True, False)
    )
    assert looks.held.sum() >= runs - 2
    assert looks.width / once.width == pytest.approx(
        critical_value(0.05, 1500) / critical_value(0.05), rel=0.03
    )


def test_a_winner_among_equal_actions_is_seldom_declared():
    world, runs = coverage.equal_actions(20, 1, 20_000), 12
    # Without paying for the pick, the best of 20 beats the log in about 40% of the runs.
    assert coverage.picked(world, runs, np.random.default_rng(0)).held.sum() >= runs - 2


def test_the_breakdown_point_is_the_first_fall_rounded_down():
    assert greatest_gamma(lambda gamma: 2.4389 - gamma) == 2.43
    assert greatest_gamma(lambda gamma: (gamma - 2) * (gamma - 3) + 1e-9) in (1.99, 2)
    assert greatest_gamma(lambda gamma: 1.001 - gamma) == 1
