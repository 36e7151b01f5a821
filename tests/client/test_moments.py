import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctpsrl_client.moments import stand_ins

REWARDS = st.integers(-100_000, 100_000).map(lambda cents: cents / 100) | st.sampled_from(
    [0.0, 1.0]
)


def of(rewards):
    return stand_ins(len(rewards), rewards.sum(), rewards @ rewards, rewards.min(), rewards.max())


@given(st.lists(REWARDS, min_size=1, max_size=40).map(np.array))
def test_five_rewards_keep_the_count_the_extremes_the_mean_and_the_spread(rewards):
    few = of(rewards)
    kept = np.array(list(few.elements()))
    assert len(few) <= 5
    assert (len(kept), kept.min(), kept.max()) == (len(rewards), rewards.min(), rewards.max())
    assert kept.mean() == pytest.approx(rewards.mean(), abs=1e-6)
    assert kept.var() == pytest.approx(rewards.var(), abs=1e-4)


def test_rewards_of_two_values_stay_as_they_are():
    assert of(np.repeat([0.0, 1.0], [700, 301])) == {0: 700, 1: 301}
