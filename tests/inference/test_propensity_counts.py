import numpy as np
import pytest

from ctpsrl.domain.problem import Reward, Shape
from ctpsrl.inference.counts import (
    END,
    NO_TRANSITION,
    UNKNOWN,
    Table,
    has_propensities,
    lacks_needed_propensities,
    least_propensity,
    total,
    weighted_by_odds,
    without_propensities,
)
from ctpsrl.inference.step_counter import count_steps

RANGE = Reward((0.0, 2.0), is_range=True)


def steps(size=500):
    rng = np.random.default_rng(0)
    rewards = np.where(rng.random(size) < 0.1, np.nan, 2 * rng.random(size))
    following = rng.choice([0, 1, 2, END, UNKNOWN, NO_TRANSITION], size)
    pairs = rng.integers(3, size=size), rng.integers(2, size=size)
    propensity = np.minimum(rng.uniform(0.01, 1.2, size), 1)
    return *pairs, rewards, rng.integers(1, 4, size), following, propensity


def assert_same(first, second):
    cell = ["table", "observation", "action", "outcome"]
    assert first[cell].tolist() == second[cell].tolist()
    assert first["weight"] == pytest.approx(second["weight"])


@pytest.mark.parametrize("reward", [RANGE, Reward((0.0, 1.0, 2.0))])
def test_the_weighted_tables_are_those_of_weighted_lines(reward):
    o, a, r, w, y, p = steps()
    counts = count_steps(reward, o, a, r, w, y, p)
    assert without_propensities(counts).tobytes() == count_steps(reward, o, a, r, w, y).tobytes()
    for power in (1, 2):
        wanted = count_steps(reward, o, a, r, w * ((1 - p) / p) ** power, y)
        assert_same(weighted_by_odds(counts, power), wanted[wanted["table"] <= Table.SQUARES])


def test_counts_with_propensities_add_up():
    halves = [count_steps(RANGE, *(each[k::2] for each in steps())) for k in (0, 1)]
    assert_same(total(halves), count_steps(RANGE, *steps()))


def test_one_line_without_a_propensity_is_noticed():
    *lines, p = steps()
    assert has_propensities(count_steps(RANGE, *lines, p))
    assert has_propensities(count_steps(RANGE, *lines, 1.0))
    p[7] = np.nan
    assert not has_propensities(count_steps(RANGE, *lines, p))
    assert not has_propensities(count_steps(RANGE, *lines))
    assert not has_propensities(total([]))


def test_missing_propensities_are_needed_only_if_the_others_vary_within_a_pair():
    def lacks(*propensities):
        counts = count_steps(RANGE, 0, [0, 0, 1, 1], 1.0, propensity=propensities)
        return lacks_needed_propensities(counts)

    assert lacks(0.2, 0.6, 0.8, np.nan)
    assert not lacks(0.2, 0.2, 0.8, np.nan)
    assert not lacks(0.2, 0.6, 0.8, 0.4)


def test_the_least_propensity_is_rounded_down():
    counts = count_steps(
        RANGE, [0, 0, 0, 1], [0, 0, 1, 0], 1.0, propensity=[0.9, 0.25, 0.3, 1e-300]
    )
    exact, rounded, tiny, unlogged = least_propensity(Shape(2, 2, 1, RANGE), counts)
    assert (exact, unlogged) == (0.25, 1)
    assert 0.3 / 2 ** (1 / 8) < rounded <= 0.3
    assert 0 < tiny < 1e-70
    assert np.isfinite(counts["weight"]).all()
