from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ctpsrl.domain.problem import Reward
from ctpsrl.inference.bounds import weigh_evidence
from ctpsrl.inference.counts import Table
from ctpsrl.inference.values import action_values
from tests.inference.worlds import worlds


@settings(max_examples=60)
@given(worlds(reward_values=st.just(3)).filter(lambda world: world.shape.horizon > 1))
def test_values_within_true_returns_still_hold_the_truth(world):
    """A loss of 1 or a gain of 2 ends the episode."""
    goes_on = world.tables[Table.REWARDS][..., [1]]
    moves = world.tables[Table.TRANSITIONS] * goes_on
    moves[..., [-1]] += 1 - goes_on
    shape = replace(world.shape, reward=Reward((-1.0, 0.0, 2.0)), returns=(-1.0, 2.0))
    world = replace(world, shape=shape, tables=world.tables | {Table.TRANSITIONS: moves})
    evidence = weigh_evidence(shape, world.datasets(), 0)
    for step, truth in enumerate(world.values()):
        lower, upper = action_values(evidence, step)
        assert np.all((lower <= truth + 1e-9) & (truth <= upper + 1e-9))
    lower, upper = action_values(evidence)
    assert np.all((lower >= -1) & (upper <= 2))
