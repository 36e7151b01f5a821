import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctpsrl.domain.problem import Reward, Shape
from ctpsrl.inference.bounds import Dataset, weigh_evidence
from ctpsrl.inference.counts import Table, cells, total
from ctpsrl.learners.base import LiveCounts
from ctpsrl.learners.tabular import TabularLearner
from tests.inference.worlds import worlds
from tests.learners.making import (
    COIN,
    PRIORS,
    assert_mean,
    drawn_values,
    flips,
    learner_of,
    rankings_of,
)


@given(worlds(), st.sampled_from(PRIORS))
def test_bounds_with_no_slack_give_the_best_policy_at_every_step(world, method):
    even = np.full_like(world.policies[0], 1 / world.shape.actions)
    evidence = weigh_evidence(world.shape, [Dataset("trial", world.log(even), False)], 0)
    ranking = TabularLearner(evidence, method).draw(np.random.default_rng(0))
    in_order = np.take_along_axis(world.values(), ranking.astype(int), axis=2)
    assert (np.diff(in_order, axis=2) < 1e-6).all()


@pytest.mark.parametrize("horizon", [1, 2])
def test_ties_are_broken_at_random(horizon):
    learner, generator = learner_of(Shape(1, 3, horizon, Reward((0.0,)))), np.random.default_rng(0)
    assert_mean(np.eye(3)[[learner.draw(generator)[0, 0, 0] for _ in range(900)]], 1 / 3)
    if horizon == 1:
        rankings = np.array(rankings_of(learner, [0] * 900, 0, 0))
        assert_mean(np.eye(3)[rankings[:, 0]], 1 / 3)


def test_planning_counts_on_an_action_only_as_often_as_it_is_allowed():
    """From 0, action 0 leads to 1, where action 0 pays 0.2 and action 1 pays 1."""
    many = 1e7
    live = [flips(0, 0, many), cells(Table.TRANSITIONS, 0, 0, 1, many)]
    live += [flips(0, 0.2 * many, 0.8 * many, 1), flips(1, many, 0, 1)]
    learner = learner_of(Shape(2, 2, 2, COIN), live=[total(live)])
    assert drawn_values(learner, 1)[0, 0, 0] == pytest.approx(1, abs=0.001)
    learner.update(LiveCounts(masks={1: [((0,), 3), (None, 1)]}))
    assert drawn_values(learner, 1)[0, 0, 0] == pytest.approx(0.75 * 0.2 + 0.25, abs=0.001)
