"""What sharpening and the learned spread must not cost."""

import numpy as np
import pytest

from ctpsrl.domain.problem import Reward, Shape
from ctpsrl.inference.bounds import Dataset, weigh_evidence
from ctpsrl.inference.counts import NO_TRANSITION
from ctpsrl.inference.step_counter import count_steps
from ctpsrl.learners.base import Case
from ctpsrl.learners.tabular import LearnerOptions, TabularLearner
from tests.learners.making import rankings_of

COIN = Reward((0.0, 1.0))


def learner_of(reward, datasets=(), observations=1, actions=2):
    shape = Shape(observations, actions, 1, reward)
    return TabularLearner(weigh_evidence(shape, datasets, 0.95), LearnerOptions())


def served(learner, seed, count, observation=0):
    return np.array(rankings_of(learner, [observation] * count, seed, 0))[:, 0]


@pytest.mark.parametrize("other", [[0] * 100, [30] * 100, [0] * 99 + [40], [0.5, 1, 1.5, 1] * 25])
def test_zeros_are_not_certain_whatever_another_action_pays(other):
    reward = Reward((0.0, 100.0), is_range=True)
    learner = learner_of(reward)
    learner.add_live(count_steps(reward, 0, np.repeat([0, 1], 100), [0] * 100 + other))
    plain, generator = learner.posterior(), np.random.default_rng(0)
    values = plain.draw_values(0, np.zeros(4000, np.int64), generator)
    assert np.quantile(values[:, 0], 0.95) > 1.6


def test_bad_luck_at_first_has_no_worse_a_tail_than_plain_thompson_sampling():
    """There, the best action gets 1,413 or more of 3,000 in 95% of the runs."""
    runs, short = 100, 0
    for seed in range(runs):
        learner, generator = learner_of(COIN), np.random.default_rng(seed)
        learner.add_live(count_steps(COIN, 0, [0, 0, 1], [1, 0, 0], [3, 12, 15]))
        best = 0
        for batch in range(15):
            actions = served(learner, 100 * seed + batch, 200)
            rewards = generator.random(200) < np.array([0.2, 0.3])[actions]
            learner.add_live(count_steps(COIN, 0, actions, rewards))
            best += actions.sum()
        short += best < 1413
    assert short / runs <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / runs)


def test_one_empty_reward_in_an_experiment_changes_little():
    def share_of_the_worse(empty):
        lines = [0, 0, 1, 1, 1], [1, 0, 1, 0, np.nan], [100, 900, 130, 870, empty]
        experiment = Dataset("ab", count_steps(COIN, 0, *lines), confounded=False)
        return 1 - served(learner_of(COIN, [experiment]), 0, 5000).mean()

    assert share_of_the_worse(1) == pytest.approx(share_of_the_worse(0), abs=0.01)


def outcomes_until_distrusted(high, live_mean, seed, most):
    reward, generator = Reward((0.0, high), is_range=True), np.random.default_rng(seed)
    log = Dataset("log", count_steps(reward, 0, 0, generator.uniform(20, 40, 200_000)))
    shape = Shape(1, 1, 1, reward)
    learner = TabularLearner(weigh_evidence(shape, [log], 0.95), LearnerOptions())
    for count in range(10, most, 10):
        paid = generator.uniform(live_mean - 10, live_mean + 10, 10).tolist()
        learner.add_steps([(0, 0, each, NO_TRANSITION) for each in paid])
        # A fall in a wide range takes long to prove, so until then it is followed up as a surprise.
        if learner.refuted() or learner.surprise(Case(0)) > 100**2:
            return count
    return None


@pytest.mark.parametrize("high", [100, 1000, 10_000])
def test_the_guard_goes_by_the_spread_and_not_by_the_range(high):
    assert outcomes_until_distrusted(high, 15, 0, 300)
    assert outcomes_until_distrusted(high, 60, 0, 300)
    assert not outcomes_until_distrusted(high, 30, 0, 3000)


def test_a_label_with_no_outcomes_is_served_by_what_the_others_share():
    learner, labels = learner_of(COIN, observations=51), np.repeat(np.arange(50), 200)
    generator = np.random.default_rng(0)
    actions = generator.integers(2, size=len(labels))
    rewards = generator.random(len(labels)) < np.array([0.2, 0.4])[actions]
    learner.add_live(count_steps(COIN, labels, actions, rewards))
    assert served(learner, 0, 1000, observation=50).mean() > 0.95


def test_labels_that_matter_are_told_apart():
    learner, labels = learner_of(COIN, observations=50), np.repeat(np.arange(50), 100)
    generator = np.random.default_rng(0)
    actions = generator.integers(2, size=len(labels))
    rewards = generator.random(len(labels)) < np.where(actions == labels % 2, 0.7, 0.2)
    learner.add_live(count_steps(COIN, labels, actions, rewards))
    right = [np.mean(served(learner, 0, 100, label) == label % 2) for label in range(50)]
    assert np.mean(right) > 0.95
