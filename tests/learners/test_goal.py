"""Minimising -r must be maximising r. Outcomes are in reverse order, so draws agree only in law."""

import numpy as np
import pytest

from ctpsrl.domain.problem import Reward, Shape
from ctpsrl.inference.counts import END
from ctpsrl.inference.step_counter import count_steps
from ctpsrl.learners.base import LiveCounts
from ctpsrl.learners.tabular import LearnerOptions
from tests.learners.making import assert_mean, learner_of, rankings_of

DRAWS = 1500


def learner_with(sign, is_range, horizon):
    """Action 2 ends most episodes, and an ending pays most, so that coupling has work to do."""
    values = (-1.0, 4.0) if is_range else (-1.0, 0.0, 4.0)
    reward = Reward(tuple(sorted(sign * value for value in values)), is_range)
    generator = np.random.default_rng(0)

    def lines(count):
        o, a = generator.integers(2, size=count), generator.choice(3, count, p=[0.7, 0.2, 0.1])
        ends = generator.random(count) < 0.2 + 0.25 * a
        paid = np.where(ends & (generator.random(count) < 0.8), 4.0, -1.0 * o)
        return count_steps(reward, o, a, sign * paid, following=np.where(ends, END, 1 - o))

    shape = Shape(2, 3, horizon, reward, "max" if sign > 0 else "min")
    learner = learner_of(shape, LearnerOptions(), [lines(300)], [lines(30)])
    learner.update(LiveCounts(masks={1: [((0, 1), 1), (None, 1)]}))
    return learner


@pytest.mark.parametrize("horizon", [1, 4])
@pytest.mark.parametrize("is_range", [False, True])
def test_the_least_of_the_negated_rewards_is_the_greatest_of_the_rewards(is_range, horizon):
    def sample(sign):
        learner, generator = learner_with(sign, is_range, horizon), np.random.default_rng(sign + 1)
        q = sign * np.array([learner.draw_values(0, np.arange(2), generator) for _ in range(DRAWS)])
        best = np.array([learner.draw(generator)[:, :, 0] for _ in range(DRAWS)])
        return np.hstack([each.reshape(DRAWS, -1) for each in (q, q**2, np.eye(3)[best])])

    assert_mean(sample(1) - sample(-1), 0)


def test_a_decision_ranks_the_least_cost_first():
    costs = Reward((1.0, 2.0, 3.0))
    live = [count_steps(costs, 0, [0, 1, 2], [2.0, 3.0, 1.0], 1000)]
    learner = learner_of(Shape(1, 3, 1, costs, "min"), live=live)
    assert rankings_of(learner, [0] * 5, 0, 0) == [[2, 0, 1]] * 5
