import numpy as np

from ctpsrl.domain.problem import Reward, Shape
from ctpsrl.inference.bounds import Dataset, weigh_evidence
from ctpsrl.inference.counts import Table, total
from ctpsrl.inference.step_counter import count_steps
from ctpsrl.learners.base import Case
from ctpsrl.learners.tabular import LearnerOptions, TabularLearner

COIN = Reward((0.0, 1.0))
TWO_ARMS = Shape(1, 2, 1, COIN)
TRUSTING = LearnerOptions(guard=False)
PRIORS = [LearnerOptions("uniform", guard=False), TRUSTING]


def flips(action, successes, failures, observation=0):
    return count_steps(COIN, observation, action, [1, 0], [successes, failures])


def rankings_of(learner, observations, seed, first):
    return [each.actions for each in learner.rank([*map(Case, observations)], seed, first, 0)]


def learner_of(shape=TWO_ARMS, method=TRUSTING, logs=(), live=(), confidence=0.95):
    """Each of `logs` is a dataset."""
    datasets = [Dataset(str(index), counts) for index, counts in enumerate(logs)]
    learner = TabularLearner(weigh_evidence(shape, datasets, confidence), method)
    learner.set_live(total(live))
    learner.apply_guard()
    return learner


def drawn_values(learner, draws=2000, as_served=False):
    """(draws, observations, actions)"""
    generator, learner = np.random.default_rng(0), learner if as_served else learner.posterior()
    everywhere = np.arange(learner._shape.observations)
    return np.array([learner.draw_values(0, everywhere, generator) for _ in range(draws)])


def statistics_of(learner, table=Table.REWARDS):
    return learner._tables[table].handle.value


def assert_mean(sample, expected):
    error = np.std(sample, axis=0) / np.sqrt(len(sample))
    assert (abs(np.mean(sample, axis=0) - expected) <= 4.5 * error + 1e-12).all()
