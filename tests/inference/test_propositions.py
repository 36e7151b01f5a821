"""The results of "Leveraging diverse offline data in POMDPs with unobserved confounders"."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ctpsrl.domain.problem import Reward, Shape
from ctpsrl.inference.bounds import mean_reward_interval, weigh_evidence
from ctpsrl.inference.counts import Table
from tests.inference.worlds import World, worlds

ROUNDING = 1e-9


def intervals(world, datasets):
    """By table, the lower and upper ends of each outcome's probability; and of the mean reward."""
    bounds = weigh_evidence(world.shape, datasets, 0).bounds
    found = {"mean": mean_reward_interval(world.shape.reward, bounds[Table.REWARDS])}
    for table, each in bounds.items():
        found[table] = each.lower.toarray(), each.lower.toarray() + each.slack[:, None]
    return found


@given(worlds(datasets=st.just(1)))
def test_theorem_4_for_one_dataset(world):
    [policy], reward = world.policies, world.shape.reward
    found, taken = intervals(world, world.datasets()), world.taken(policy)
    for table, chances in world.tables.items():
        joint = np.einsum("u,uoa,uoay->oay", world.causes, policy, chances).reshape(len(taken), -1)
        assert_allclose(found[table], (joint, 1 - (taken[:, None] - joint)), atol=ROUNDING)
        if table == Table.REWARDS:
            ends = [joint @ reward.values + end * (1 - taken) for end in (reward.low, reward.high)]
            assert_allclose(found["mean"], ends, atol=ROUNDING)


@given(worlds(datasets=st.just(1)))
def test_proposition_6_widths_depend_on_the_policy_alone(world):
    shape, untaken = world.shape, 1 - world.taken(world.policies[0])
    for kind, (lower, upper) in intervals(world, world.datasets()).items():
        span = shape.reward.high - shape.reward.low if kind == "mean" else 1
        widths = (upper - lower).reshape(shape.pairs, -1) / span
        assert_allclose(widths, np.broadcast_to(untaken[:, None], widths.shape), atol=1e-7)
        by_observation = widths.reshape(shape.observations, shape.actions, -1).sum(axis=1)
        assert_allclose(by_observation, shape.actions - 1, atol=1e-7)


def papers_intersection(world, kind):
    own = np.array([intervals(world, [dataset])[kind] for dataset in world.datasets()])
    return own[:, 0].max(axis=0), own[:, 1].min(axis=0)


@given(worlds())
def test_proposition_7_holds_our_intersection(world):
    for kind, (lower, upper) in intervals(world, world.datasets()).items():
        papers_lower, papers_upper = papers_intersection(world, kind)
        assert (lower >= papers_lower - ROUNDING).all()
        assert (upper <= papers_upper + ROUNDING).all()


@given(worlds(reward_values=st.just(2)))
def test_proposition_7_equals_ours_for_two_outcomes(world):
    ours = intervals(world, world.datasets())["mean"]
    assert_allclose(ours, papers_intersection(world, "mean"), atol=ROUNDING)


@pytest.mark.parametrize("delta", [0.01, 0.25, 0.49])
@pytest.mark.parametrize("epsilon", [0.001, 0.1, 0.6])
def test_proposition_8_opposite_policies_pin_both_actions_down(epsilon, delta):
    means = 0.5 + delta * np.array([[[1, -1]], [[-1, 1]]])
    strays = np.array([epsilon / 2, 3 * epsilon / 2])[:, None]
    first = np.stack([1 - strays, strays], axis=-1)
    tables = {Table.REWARDS: np.stack([1 - means, means], axis=-1)}
    shape = Shape(1, 2, 1, Reward((0, 1)))
    world = World(shape, np.full(2, 0.5), tables, [first, first[..., ::-1]])

    lower, upper = intervals(world, world.datasets())["mean"]
    assert (upper - lower).sum() <= 2 * epsilon + ROUNDING
    assert (lower <= 0.5).all()
    assert (upper >= 0.5).all()
    lower, upper = intervals(world, world.datasets()[:1])["mean"]
    assert (upper - lower).sum() == pytest.approx(1)
