"""Bounds, and the learner's counts, from logs with propensities."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctpsrl.domain.problem import Reward, Shape
from ctpsrl.inference.bounds import Dataset, mean_reward_interval, weigh_evidence
from ctpsrl.inference.counts import (
    END,
    NO_TRANSITION,
    Table,
    known_outcomes,
    total,
    without_propensities,
)
from ctpsrl.inference.step_counter import count_steps
from ctpsrl.learners.tabular import LearnerOptions, TabularLearner
from tests.inference.test_bounds import assert_within, confidences
from tests.inference.test_hidden_bias import all_ends, assert_holds, biased_worlds

CLICKS = Reward((0.0, 1.0))
SHAPE = Shape(1, 2, 1, CLICKS)
# By kind of case and action. The first action is the better one, and looks the worse.
RATES = np.array([[0.2, 0.1], [0.8, 0.7]])


def logged(world, policy, claimed):
    """The expected lines of `policy`, with the propensities of `claimed`."""
    shape, rewards = world.shape, world.tables[Table.REWARDS]
    moves = world.tables.get(Table.TRANSITIONS, np.ones((*policy.shape, 1)))
    joint = 1e9 * np.einsum("u,uoa,uoar,uoay->uoary", world.causes, policy, rewards, moves)
    u, o, a, r, y = np.indices(joint.shape).reshape(5, -1)
    y = np.where(y == shape.observations, END, y) if shape.horizon > 1 else NO_TRANSITION
    values = np.array(shape.reward.values)[r]
    return count_steps(shape.reward, o, a, values, joint.ravel(), y, claimed[u, o, a])


@settings(max_examples=20)
@given(biased_worlds(datasets=st.just(1)))
def test_true_propensities_identify_the_world(world):
    (policy,) = world.policies
    evidence = weigh_evidence(world.shape, [Dataset("d", logged(world, policy, policy), False)], 0)
    np.testing.assert_allclose(*all_ends(evidence), atol=1e-7)
    assert_holds(world, evidence)


@settings(max_examples=20)
@given(biased_worlds(datasets=st.just(1)), confidences, st.integers(0, 2**32))
def test_propensities_within_gamma_hold_the_truth(world, confidence, seed):
    """Each kind of case splits into two, whose odds differ and whose propensities do not."""
    generator, (policy,) = np.random.default_rng(seed), world.policies
    doubled = {
        table: np.concatenate([each, generator.permuted(each, axis=-1)])
        for table, each in world.tables.items()
    }
    world = replace(world, causes=np.tile(world.causes / 2, 2), tables=doubled)
    policy = np.concatenate([policy, (policy + 1 / world.shape.actions) / 2])
    claimed = np.tile(np.mean(np.split(policy, 2), axis=0), (2, 1, 1))
    ratios = policy / (1 - policy) * (1 - claimed) / claimed
    log = Dataset("d", logged(world, policy, claimed), gamma=np.maximum(ratios, 1 / ratios).max())
    evidence = weigh_evidence(world.shape, [log], confidence)
    assert_holds(world, evidence)
    natural = weigh_evidence(world.shape, [replace(log, gamma=None)], confidence)
    assert_within(np.array(all_ends(evidence)), *all_ends(natural))


def two_kinds(policy, lines=100_000, rates=RATES, following=NO_TRANSITION):
    """Expected counts, for a policy by kind of case and action."""
    policy, actions = np.array(policy, float), len(rates[0])
    u, a, r = np.indices((2, actions, 2)).reshape(3, -1)
    weight = lines / 2 * policy[u, a] * np.where(r, rates[u, a], 1 - rates[u, a])
    kept = weight > 0
    y = np.where(r, END, 0)[kept] if following is None else following
    return count_steps(CLICKS, 0, a[kept], r[kept], weight[kept], y, policy[u, a][kept])


def means(counts, confidence=0.0, shape=SHAPE, **declared):
    evidence = weigh_evidence(shape, [Dataset("d", counts, **declared)], confidence)
    return np.array(mean_reward_interval(CLICKS, evidence.bounds[Table.REWARDS]))


@pytest.mark.parametrize("declared", [{"confounded": False}, {"gamma": 2}])
def test_even_propensities_change_nothing_and_uneven_ones_cost_margin(declared):
    flat = np.full((2, 2), 0.5)
    even = two_kinds([[0.3, 0.7]] * 2, 1000, flat)
    plain = means(without_propensities(even), 0.95, **declared)
    np.testing.assert_allclose(means(even, 0.95, **declared), plain, atol=1e-7)
    uneven = means(two_kinds([[0.02, 0.98], [0.58, 0.42]], 1000, flat), 0.95, **declared)
    assert np.ptp(uneven[:, 0]) > np.ptp(plain[:, 0]) + 0.1


def test_without_a_limit_on_bias_they_change_nothing():
    counts = two_kinds([[0.9, 0.1], [0.1, 0.9]])
    np.testing.assert_array_equal(means(counts, 0.95), means(without_propensities(counts), 0.95))


def test_cases_in_which_an_action_had_no_chance_get_the_worst_case():
    certain = two_kinds([[0.5, 0.5], [0, 1]], lines=20)
    np.testing.assert_allclose(means(certain, confounded=False), [[0.1, 0.4], [0.6, 0.4]])
    np.testing.assert_allclose(means(certain, gamma=2)[:, 0], [0.075, 0.65])
    # Here no propensity shows it, and only the weights do.
    rates, shape = np.array([[0.2, 0.5, 0.5], [0.8, 0.5, 0.5]]), Shape(1, 3, 1, CLICKS)
    short = two_kinds([[0.5, 0.25, 0.25], [0, 0.5, 0.5]], rates=rates)
    np.testing.assert_allclose(means(short, 0, shape, confounded=False)[:, 0], [0.1, 0.6])
    assert_within(np.array([0.1, 0.6]), *means(short, 0.95, shape, confounded=False)[:, 0])


def test_varying_propensities_that_some_lines_lack_void_the_declaration():
    counts = total([two_kinds([[0.9, 0.1], [0.1, 0.9]]), count_steps(CLICKS, 0, 0, 1.0)])
    np.testing.assert_array_equal(means(counts, confounded=False), means(counts))
    part = Dataset("d", counts, False).at([0])
    np.testing.assert_array_equal(means(part.counts, gamma=part.gamma), means(counts))


def test_a_learner_gets_weighted_counts_of_their_effective_size():
    shape = Shape(1, 2, 2, CLICKS)
    counts = two_kinds([[0.9, 0.1], [0.1, 0.9]], 1000, following=None)
    plain = Dataset("d", counts, False).as_plain(shape)
    # 450 lines of weight 1 / 0.9 and 50 of weight 10 are worth 180 even ones.
    expected = 180 * np.array([[0.5, 0.5], [0.6, 0.4]])
    for table, share in [
        (Table.REWARDS, 1),
        (Table.TRANSITIONS, 1),
        (Table.TRANSITION_REWARDS, [0, 1]),
    ]:
        np.testing.assert_allclose(
            known_outcomes(shape, plain.counts, table).toarray(), expected * share
        )

    # Bounds that say nothing leave only the counts to tell the actions apart.
    evidence = weigh_evidence(SHAPE, [], 0)
    log = Dataset("d", two_kinds([[0.9, 0.1], [0.1, 0.9]]), False)
    learner = TabularLearner(replace(evidence, datasets=(log,)), LearnerOptions()).posterior()
    drawn = learner.draw_values(0, np.zeros(200, np.int64), np.random.default_rng(0))
    np.testing.assert_allclose(drawn.mean(axis=0), RATES.mean(axis=0), atol=0.01)
