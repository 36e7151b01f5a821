"""A small world: the best of three actions follows the first number and the first category."""

from functools import cache

import numpy as np

from ctpsrl.learners.linear.cases import Cases, Lines, Log
from ctpsrl.learners.linear.fit import fit_model
from ctpsrl.learners.linear.learner import LinearLearner

ACTIONS = 3


def make_cases(n, generator):
    return Cases.of(generator.normal(size=(n, 2)), generator.choice(["a", "b"], size=(n, 2)))


def best_actions(cases):
    return np.where(cases.categories[:, 0] == "a", 2, cases.numbers[:, 0] > 0)


def make_rewards(cases, actions, generator):
    return generator.random(len(cases)) < 0.2 + 0.5 * (actions == best_actions(cases))


def make_lines(n, seed, habit=None):
    generator = np.random.default_rng(seed)
    cases, actions = make_cases(n, generator), generator.integers(ACTIONS, size=n)
    if habit is not None:
        actions = np.where(generator.random(n) < 0.8, habit(cases), actions)
    return Lines.of(cases, actions, make_rewards(cases, actions, generator))


@cache
def expert_model():
    return fit_model(ACTIONS, [Log("expert", [make_lines(1_500, 0, best_actions)])])


def learner_after(model, lines, actions=ACTIONS):
    learner = LinearLearner(model, actions)
    learner.add(lines.cases, lines.actions, lines.rewards, lines.weights)
    return learner


def share_right(learner):
    cases = make_cases(500, np.random.default_rng(99))
    return (learner.rank(cases, 0, 0).actions[:, 0] == best_actions(cases)).mean()
