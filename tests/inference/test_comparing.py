"""The interval for a difference: its ends and its sampling error, against exact answers."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import linprog

from benchmarks.comparisons.cases import case_named
from benchmarks.comparisons.worlds import bias_of
from ctpsrl.domain.problem import Reward, Shape
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.comparison.breakdown import greatest_gamma
from ctpsrl.inference.comparison.difference import Analysis
from ctpsrl.inference.comparison.policies import FixedPolicy, LoggedPolicy, Logs
from ctpsrl.inference.comparison.sampling_error import Risk, Scores, critical_value, sampling_error
from ctpsrl.inference.counts import Table
from ctpsrl.inference.estimators import estimator_for
from ctpsrl.inference.step_counter import count_steps
from tests.inference.worlds import worlds

NO_ERROR = Risk(None)


def analysis_of(logs, gammas, risk):
    return Analysis(estimator_for(logs), gammas, risk)


def one_observation(rows, values):
    """`rows` is (actions, values)."""
    shape = Shape(1, len(rows), 1, Reward(tuple(values)))
    action, outcome = np.indices(np.shape(rows)).reshape(2, -1)
    counts = count_steps(shape.reward, 0, action, np.array(values)[outcome], np.ravel(rows))
    return Logs(shape, [Dataset("log", counts)]), *(
        FixedPolicy.of_actions(shape, a) for a in (0, 1)
    )


@pytest.mark.parametrize("rows", [0, 1, 7, 5000])
def test_the_sampling_error_of_a_poisson_count_is_the_exact_one(rows):
    groups = Scores(*np.array([[rows], [-1.0], [0.0], [-1.0]]))
    exact = stats.gamma.ppf(0.975, rows + 1) - rows
    assert sampling_error(groups, critical_value(0.05), added=1) == pytest.approx(exact, rel=0.006)


def test_a_comparison_of_two_shares_is_close_to_the_melded_interval():
    logs, first, second = one_observation([[970, 30], [1988, 12]], [0, 1])
    found = analysis_of(logs, [1], Risk(0.05)).interval(first, second)
    beta = np.random.default_rng(0).beta
    lower = np.quantile(beta(30, 971, 10**6) - beta(13, 1988, 10**6), 0.025)
    upper = np.quantile(beta(31, 970, 10**6) - beta(12, 1989, 10**6), 0.975)
    assert (found.lower, found.upper) == pytest.approx((lower, upper), rel=0.02)


@given(st.integers(0, 2**32), st.floats(1, 20))
def test_with_no_sampling_error_the_ends_are_those_of_the_linear_programme(seed, gamma):
    generator = np.random.default_rng(seed)
    rows, values = generator.integers(1, 50, (3, 4)), np.sort(generator.normal(size=4))
    logs, first, second = one_observation(rows, values)

    def least(action, gains):
        taken, seen = rows[action].sum() / rows.sum(), rows[action] / rows[action].sum()
        box = np.c_[seen / gamma, seen * gamma]
        others = linprog(gains, A_eq=np.ones((1, 4)), b_eq=[1], bounds=box).fun
        return taken * seen @ gains + (1 - taken) * others

    found = analysis_of(logs, [gamma], NO_ERROR).interval(first, second)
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
    analysis = analysis_of(Logs(shape, world.datasets(hides)), gammas, NO_ERROR)
    first, second = (FixedPolicy.of_actions(shape, each) for each in picks)
    found, one, other = (analysis.interval(*s) for s in ((first, second), [first], [second]))
    assert found.lower - 1e-7 <= truth[0] - truth[1] <= found.upper + 1e-7
    assert one.lower - 1e-7 <= truth[0] <= one.upper + 1e-7
    assert found.lower >= one.lower - other.upper - 1e-7
    assert analysis.interval(first, first)[:2] == (0, 0)


def test_rows_on_which_a_log_agreed_cancel_even_if_their_reward_is_unknown():
    shape = Shape(1, 2, 1, Reward((0.0, 1.0)))
    counts = count_steps(shape.reward, 0, [0, 0, 1, 1], [1, np.nan, 0, 1], [50, 40, 8, 2])
    analysis = analysis_of(Logs(shape, [Dataset("log", counts)]), [math.inf], NO_ERROR)
    found = analysis.interval(FixedPolicy.of_actions(shape, 0), LoggedPolicy(0))
    assert found[:2] == pytest.approx((-0.02, 0.08))


def test_the_standard_error_above_horizon_1_is_that_of_numerical_derivatives():
    case = case_named("Horizon 5, 4 observations, policies that mostly agree", episodes=3000)
    loggers = {name: replace(each, episodes=10**6) for name, each in case.world.loggers.items()}
    logs = replace(case.world, loggers=loggers).log(np.random.default_rng(0))
    [dataset], start = logs.datasets, np.array([0])

    def estimate(counts):
        changed = Logs(logs.shape, [replace(dataset, counts=counts)], logs.starts)
        return analysis_of(changed, [1], NO_ERROR).interval(*case.policies, start)

    found, variances = estimate(dataset.counts), np.zeros(2)
    for at in np.flatnonzero(dataset.counts["table"] <= Table.TRANSITIONS):
        counts = dataset.counts.copy()
        counts["weight"][at] += 1
        slope = estimate(counts).value - found.value
        variances[counts["table"][at]] += slope**2 * counts["weight"][at]
    assert found.standard_error == pytest.approx(np.sqrt(variances).sum(), rel=0.01)


@pytest.mark.parametrize("rows_a_day", [10, 40, 1000])
def test_only_the_sequential_critical_value_holds_at_all_of_365_looks(rows_a_day):
    days, runs = np.arange(1, 366), 4000
    scores = np.random.default_rng(0).normal(size=(runs, len(days))).cumsum(axis=1) / np.sqrt(days)

    def ever_past(critical):
        return (np.abs(scores) > critical).any(axis=1).mean()

    sequential = [critical_value(0.05, day * rows_a_day) for day in days]
    assert 0.01 < ever_past(sequential) <= 0.05 + 3 * math.sqrt(0.05 * 0.95 / runs)
    assert ever_past(critical_value(0.05)) > 0.4


def test_the_breakdown_point_is_the_first_fall_rounded_down():
    assert greatest_gamma(lambda gamma: 2.4389 - gamma) == 2.43
    assert greatest_gamma(lambda gamma: (gamma - 2) * (gamma - 3) + 1e-9) in (1.99, 2)
    assert greatest_gamma(lambda gamma: 1.001 - gamma) == 1
