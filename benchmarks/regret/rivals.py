"""Other bandit libraries, for a single observation. A warm start trains them on the logs first."""

from collections.abc import Sequence

import numpy as np
from mabwiser.mab import MAB, LearningPolicy
from vowpalwabbit import Workspace

from benchmarks.regret.players import Choose, Step, always
from ctpsrl.domain.problem import Shape
from ctpsrl_sim.logging_runs import Log


class Mabwiser:
    """MABWiser's Thompson sampling.

    It accepts only rewards of 0 and 1, so each reward is replaced by a coin flip with the same
    mean.
    """

    def __init__(self, shape: Shape, logs: Sequence[Log], seed: int) -> None:
        self._reward = shape.reward
        self._coin = np.random.default_rng([seed, 3])
        self._bandit = MAB(list(range(shape.actions)), LearningPolicy.ThompsonSampling(), seed=seed)
        self._bandit.fit(np.zeros(0, int), np.zeros(0, int))
        for log in logs:
            self._fit(log.action, log.reward)

    def _fit(self, actions: np.ndarray, rewards: np.ndarray) -> None:
        successes = self._coin.random(len(rewards)) < self._reward.position(rewards)
        self._bandit.partial_fit(actions, successes.astype(int))

    def begin(self, observation: int) -> Choose:
        return always(self._bandit.predict())

    def learn(self, steps: Sequence[Step]) -> None:
        self._fit(np.array([steps[0].action]), np.array([steps[0].reward]))


class VowpalWabbit:
    """Vowpal Wabbit's `--cb_explore_adf`, with its default settings.

    The logs have no propensities, so a warm start uses each action's share of its dataset instead.
    """

    def __init__(self, shape: Shape, logs: Sequence[Log], seed: int) -> None:
        self._shape = shape
        self._generator = np.random.default_rng([seed, 4])
        self._workspace = Workspace("--cb_explore_adf --quiet")
        self._actions = [f"|action a{action}" for action in range(shape.actions)]
        self._probabilities = np.ones(shape.actions)
        rows = [
            (action, reward, share)
            for log in logs
            for action, reward, share in zip(
                log.action,
                log.reward,
                np.bincount(log.action)[log.action] / len(log.action),
                strict=True,
            )
        ]
        for index in self._generator.permutation(len(rows)):
            self._update(*rows[index])

    def _update(self, action: int, reward: float, propensity: float) -> None:
        cost = -self._shape.reward.position(np.float64(reward))
        example = list(self._actions)
        example[action] = f"0:{cost}:{propensity} {example[action]}"
        self._workspace.learn(example)

    def begin(self, observation: int) -> Choose:
        self._probabilities = np.array(self._workspace.predict(self._actions))
        cumulative = self._probabilities.cumsum()
        return always(cumulative.searchsorted(self._generator.random() * cumulative[-1]))

    def learn(self, steps: Sequence[Step]) -> None:
        self._update(steps[0].action, steps[0].reward, self._probabilities[steps[0].action])
