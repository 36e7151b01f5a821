"""A small world: the best of three actions follows the first number and the first category."""

from functools import cache

import numpy as np

from ctpsrl.learners.linear.cases import Contexts, Log, TrainingRows
from ctpsrl.learners.linear.fit import fit_model
from ctpsrl.learners.linear.learner import LinearLearner

ACTIONS = 3


def make_contexts(n, generator):
    return Contexts.of(generator.normal(size=(n, 2)), generator.choice(["a", "b"], size=(n, 2)))


def best_actions(contexts):
    return np.where(contexts.categories[:, 0] == "a", 2, contexts.numbers[:, 0] > 0)


def make_rewards(contexts, actions, generator):
    return generator.random(len(contexts)) < 0.2 + 0.5 * (actions == best_actions(contexts))


def make_rows(n, seed, habit=None):
    generator = np.random.default_rng(seed)
    contexts, actions = make_contexts(n, generator), generator.integers(ACTIONS, size=n)
    if habit is not None:
        actions = np.where(generator.random(n) < 0.8, habit(contexts), actions)
    return TrainingRows.of(contexts, actions, make_rewards(contexts, actions, generator))


@cache
def expert_model():
    return fit_model(ACTIONS, [Log("expert", [make_rows(1_500, 0, best_actions)])])


def learner_after(model, rows, actions=ACTIONS):
    learner = LinearLearner(model, actions)
    learner.add(rows.contexts, rows.actions, rows.rewards, rows.weights)
    return learner


def share_right(learner):
    contexts = make_contexts(500, np.random.default_rng(99))
    return (learner.rank(contexts, 0, 0).actions[:, 0] == best_actions(contexts)).mean()
