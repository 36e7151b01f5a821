import numpy as np
import pytest

from ctpsrl.domain.problem import Reward, Shape
from ctpsrl.inference.counts import END, NO_TRANSITION
from ctpsrl.inference.step_counter import count_steps
from ctpsrl.learners.tabular import LearnerOptions
from tests.learners.making import COIN, drawn_values, flips, learner_of, rankings_of


@pytest.mark.parametrize("horizon", [1, 3])
@pytest.mark.parametrize("reward", [Reward((0.0, 0.25, 1.0)), Reward((0.0, 1.0), is_range=True)])
def test_steps_teach_what_their_counts_do(reward, horizon):
    generator, shape = np.random.default_rng(0), Shape(6, 3, horizon, reward)
    o, a = generator.integers((6, 3), size=(400, 2)).T
    paid = generator.choice([0, 0.25, 1, np.nan], 400)
    following = generator.choice([*range(6), END, NO_TRANSITION], 400)
    logs = [count_steps(reward, o[:30], a[:30], 1.0, following=following[:30])]
    by_steps, by_counts = (learner_of(shape, LearnerOptions(), logs) for _ in range(2))
    steps = list(zip(o.tolist(), a.tolist(), paid.tolist(), following.tolist(), strict=True))
    for batch in (steps[:1], [], steps[1:]):
        by_steps.add_steps(batch)
    by_counts.add_live(count_steps(reward, o, a, paid, following=following))
    assert by_steps.apply_guard() == by_counts.apply_guard()
    np.testing.assert_array_equal(*(drawn_values(x, 20, True) for x in (by_steps, by_counts)))


def test_a_copy_learns_alone_and_a_view_follows():
    learner = learner_of()
    copy, view, before = learner.copy(), learner.posterior(), drawn_values(learner, 5)
    learner.add_live(flips(0, 30, 70))
    np.testing.assert_array_equal(drawn_values(copy, 5), before)
    np.testing.assert_array_equal(drawn_values(view, 5), drawn_values(learner, 5))
    assert (drawn_values(view, 5) != before).any()


@pytest.mark.parametrize("step", [(2, 0, 1, END), (-1, 0, 1, END), (0, 2, 1, END), (0, 0, 1, 3)])
def test_a_step_outside_the_problem_is_refused(step):
    with pytest.raises(IndexError, match="outside"):
        learner_of(Shape(2, 2, 2, COIN)).add_steps([step])


@pytest.mark.parametrize("observation", [-1, 1])
def test_an_observation_outside_the_problem_is_refused(observation):
    with pytest.raises(IndexError, match="outside"):
        rankings_of(learner_of(), [observation], 0, 0)
