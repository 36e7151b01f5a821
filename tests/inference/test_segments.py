"""The mathematics of segments: thinning, thresholds, coverage and false alarms."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

from benchmarks.segments import measure, worlds
from ctpsrl.domain.problem import Feature, Labels, ProblemSpec, Reward
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.rows import RowBatch
from ctpsrl.inference.segments.cuts import roundest, thresholds
from ctpsrl.inference.segments.randomisation import find_dependence
from ctpsrl.inference.segments.sample import draw_sample
from ctpsrl.inference.step_counter import count_steps

ONE_NUMBER = ProblemSpec(
    Labels(["all"]), Labels("ab"), 1, Reward((0, 1)), features=(Feature("x", "number"),)
)


@pytest.fixture(scope="module")
def noise():
    return next(worlds())


@pytest.mark.parametrize("copies", [1, 4, 1000, 10**12])
def test_equal_lines_are_shared_out_as_by_a_coin_for_each(copies):
    size = 3000 if copies < 10**6 else 200
    zeros = np.zeros(size, np.int64)
    lines = RowBatch(
        zeros, zeros, zeros * 1.0, np.full(size, copies * 1.0), [np.arange(size) * 1.0]
    )
    log = Dataset("log", count_steps(ONE_NUMBER.reward, 0, 0, 0.0, size * copies))
    searched, truth = draw_sample(ONE_NUMBER, log, [lines], 10**15).searched, binom(copies, 1 / 3)
    for k in truth.ppf([0.1, 0.5, 0.9]):
        share = truth.cdf(k)
        error = np.sqrt(share * (1 - share) / size)
        assert np.mean(searched <= k) == pytest.approx(share, abs=4 * error)


@pytest.mark.parametrize(
    ("above", "up_to", "expected"),
    [
        (0.0, 1.0, 1),
        (-3.2, 8.0, 0),
        (37.2, 41.9, 40),
        (142.44, 163.0, 150),
        (0.1, 0.13, 0.12),
        (-0.0472, -0.0391, -0.04),
        (1.0, 1.0000000000000002, 1.0000000000000002),
        (1e300, 1.7e308, 1e308),
    ],
)
def test_a_threshold_is_round(above, up_to, expected):
    assert roundest(above, up_to) == expected


def test_a_value_that_most_lines_have_is_cut_from_the_rest():
    spend = np.append(np.zeros(900), np.linspace(5, 500, 100))
    assert thresholds(spend, np.ones(1000), 4, 0.03) == [5]


def test_bounds_hold_on_noise_unless_the_same_lines_serve_twice(noise):
    runs = 40
    shares = measure(noise, runs, greedy_every=1)
    least = 0.95 - 2 * np.sqrt(0.95 * 0.05 / runs)
    assert min(shares["Coverage"], shares["Greedy"], shares["By x0"]) >= least
    assert shares["Greedy, same rows"] < least


def test_false_alarms_stay_under_their_level(noise):
    generator, runs, level = np.random.default_rng(0), 100, 0.2
    world = replace(noise, columns=noise.columns[-3:])
    uneven = np.tile([0.97, 0.03], (len(world.means), 1))
    logs = (world.logged(uneven, generator) for _ in range(runs))
    alarms = [find_dependence(world.problem, "log", lines, level) is not None for lines in logs]
    assert np.mean(alarms) <= level
