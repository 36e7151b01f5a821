"""Bandit libraries, at one observation. Warm-started, they are given the logs first."""

from collections.abc import Sequence

import numpy as np
from mabwiser.mab import MAB, LearningPolicy
from vowpalwabbit import Workspace

from benchmarks.regret.players import Choose, Step, always
from ctpsrl.domain.problem import Shape
from ctpsrl_sim.logging_runs import Log


class Mabwiser:
    """Its Thompson sampling takes only 0 and 1, so a coin that keeps the mean splits a range."""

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
    """`--cb_explore_adf` with its defaults. The logs hold no propensities, so a warm start uses
    each action's share of its dataset."""

    def __init__(self, shape: Shape, logs: Sequence[Log], seed: int) -> None:
        self._shape = shape
        self._generator = np.random.default_rng([seed, 4])
        self._workspace = Workspace("--cb_explore_adf --quiet")
        self._actions = [f"|action a{action}" for action in range(shape.actions)]
        self._odds = np.ones(shape.actions)
        lines = [
            (action, reward, share)
            for log in logs
            for action, reward, share in zip(
                log.action,
                log.reward,
                np.bincount(log.action)[log.action] / len(log.action),
                strict=True,
            )
        ]
        for index in self._generator.permutation(len(lines)):
            self._teach(*lines[index])

    def _teach(self, action: int, reward: float, propensity: float) -> None:
        cost = -self._shape.reward.position(np.float64(reward))
        example = list(self._actions)
        example[action] = f"0:{cost}:{propensity} {example[action]}"
        self._workspace.learn(example)

    def begin(self, observation: int) -> Choose:
        self._odds = np.array(self._workspace.predict(self._actions))
        ceilings = self._odds.cumsum()
        return always(ceilings.searchsorted(self._generator.random() * ceilings[-1]))

    def learn(self, steps: Sequence[Step]) -> None:
        self._teach(steps[0].action, steps[0].reward, self._odds[steps[0].action])
