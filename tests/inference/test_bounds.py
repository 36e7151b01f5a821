import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from ctpsrl.domain.problem import Reward, Shape
from ctpsrl.inference.bounds import Dataset, mean_reward_interval, weigh_evidence
from ctpsrl.inference.counts import Table
from ctpsrl.inference.step_counter import count_steps
from ctpsrl.inference.values import action_values, policy_values, ruled_out, safe_ranking
from tests.inference.worlds import World, worlds

ROUNDING = 1e-9
COIN = Shape(1, 2, 1, Reward((0, 1)))
confidences = st.sampled_from([0, 0.5, 0.95])
hidden_shares = st.sampled_from([0, 0.3, 1])


def assert_within(truth, lower, upper):
    assert (lower - ROUNDING <= truth).all()
    assert (truth <= upper + ROUNDING).all()


@given(worlds(), confidences, hidden_shares)
def test_bounds_hold_the_truth_of_any_confounded_world(world, confidence, hides):
    evidence = weigh_evidence(world.shape, world.datasets(hides), confidence)
    for table, bounds in evidence.bounds.items():
        lower = bounds.lower.toarray()
        assert_within(world.truth(table), lower, lower + bounds.slack[:, None])
        assert not bounds.conflict.any()
    means = mean_reward_interval(world.shape.reward, evidence.bounds[Table.REWARDS])
    assert_within(world.mean_rewards(), *means)


@given(worlds(), confidences, hidden_shares, st.randoms(use_true_random=False))
def test_value_intervals_hold_the_truth_and_spare_the_best_action(world, confidence, hides, random):
    shape = world.shape
    evidence = weigh_evidence(shape, world.datasets(hides), confidence)
    for step, truth in enumerate(world.values()):
        values = action_values(evidence, step)
        assert_within(truth, *values)
        assert not ruled_out(values)[np.arange(len(truth)), truth.argmax(axis=1)].any()
    policy = np.array(random.choices(range(shape.actions), k=shape.observations))
    truth = world.values(policy)[0, np.arange(len(policy)), policy]
    assert_within(truth, *policy_values(evidence, policy))


@given(worlds())
def test_a_randomised_trial_identifies_the_best_policy(world):
    even = np.full_like(world.policies[0], 1 / world.shape.actions)
    evidence = weigh_evidence(world.shape, [Dataset("trial", world.log(even), False)], 0)
    truth = world.values()
    np.testing.assert_allclose(action_values(evidence), [truth[0], truth[0]], atol=1e-7)
    safe = np.take_along_axis(truth, safe_ranking(evidence)[..., :1].astype(int), axis=2)
    np.testing.assert_allclose(safe[..., 0], truth.max(axis=2), atol=1e-7)


@given(worlds(datasets=st.just(1)))
def test_one_confounded_dataset_rules_nothing_out_at_the_last_step(world):
    evidence = weigh_evidence(world.shape, world.datasets(), 0)
    assert not ruled_out(action_values(evidence, world.shape.horizon - 1)).any()


def test_taking_the_same_log_at_face_value_misses_the_truth():
    """So the properties above are not true of just any interval."""
    means = np.array([[[0.8, 0.95]], [[0.2, 0.4]]])
    policy = np.array([[[0.9, 0.1]], [[0.1, 0.9]]])
    world = World(COIN, np.full(2, 0.5), {Table.REWARDS: np.stack([1 - means, means], -1)}, [])
    trusting = weigh_evidence(COIN, [Dataset("log", world.log(policy), confounded=False)], 0)
    assert ruled_out(action_values(trusting))[0, world.mean_rewards().argmax()]


def logged(name, action, successes, failures):
    return Dataset(name, count_steps(COIN.reward, 0, action, [1, 0], [successes, failures]))


def test_the_margin_is_clopper_pearson_with_the_error_shared_by_all_cells():
    evidence = weigh_evidence(COIN, [logged("a", 0, 30, 10), logged("b", 1, 1, 0)], 0.9)
    lower = evidence.bounds[Table.REWARDS].lower.toarray()
    level = 0.1 / (2 * 2 * 2)
    assert binom.sf([9, 29], 40, lower[0]) == pytest.approx([level, level])
    assert lower[1] == pytest.approx([0, level])


def test_a_conflict_falls_back_on_what_holds_if_any_one_dataset_is_right():
    datasets = [logged("a", 0, 90, 10), logged("b", 0, 20, 80), logged("other-action", 1, 5, 5)]
    bounds = weigh_evidence(COIN, datasets, 0).bounds[Table.REWARDS]
    assert bounds.conflict.tolist() == [True, False]
    np.testing.assert_allclose(bounds.lower.toarray(), [[0.1, 0.2], [0.5, 0.5]])


def test_a_range_gives_equation_3():
    shape = Shape(1, 2, 1, Reward((-10, 30), is_range=True))
    counts = count_steps(shape.reward, 0, [0, 0, 0, 1], [-10, 2.5, 19.5, 7])
    bounds = weigh_evidence(shape, [Dataset("log", counts)], 0).bounds[Table.REWARDS]
    lower, upper = mean_reward_interval(shape.reward, bounds)
    assert lower == pytest.approx([4 * 0.75 - 10 * 0.25, 7 * 0.25 - 10 * 0.75])
    assert upper == pytest.approx([4 * 0.75 + 30 * 0.25, 7 * 0.25 + 30 * 0.75])
