"""Our learner as a player. It fits and tunes when its model says so, as an agent does."""

import numpy as np

from ctpsrl.causal.bounds import weigh_evidence
from ctpsrl.causal.counts import NO_TRANSITION
from ctpsrl.learning import Learner, Method
from ctpsrl.learning.features.cases import Cases, Lines, Log
from ctpsrl.learning.features.fitting import fit_model
from ctpsrl.learning.features.learner import FeatureLearner
from ctpsrl.problem import Reward, Shape


class Ours:
    def __init__(self, actions: int, log: Lines | None, seed: int) -> None:
        self._logs = [] if log is None else [Log("log", [log])]
        self._learner = FeatureLearner(fit_model(actions, self._logs), actions)
        self._live: list[Lines] = []
        self._seed, self._decisions, self._outcomes = seed, 0, 0

    def choose(self, cases: Cases) -> np.ndarray:
        ranking = self._learner.rank(cases, self._seed, self._decisions)
        self._decisions += len(cases)
        return ranking.actions[:, 0]

    def learn(self, lines: Lines) -> None:
        learner, model = self._learner, self._learner.model
        self._outcomes += len(lines)
        if model.next_fit is not None:
            self._live.append(lines)
            if self._outcomes >= model.next_fit:
                lines = Lines.join(self._live)
                model = fit_model(learner.actions, self._logs, lines)
                self._learner = learner = FeatureLearner(model, learner.actions)
        learner.add(lines.cases, lines.actions, lines.rewards)
        if self._outcomes >= model.next_tuning:
            sums = learner.sums
            self._learner = FeatureLearner(model.tuned(sums, self._outcomes), learner.actions, sums)


class OursWithoutFeatures:
    """The learner for labels, at one observation."""

    def __init__(self, actions: int, is_range: bool, seed: int) -> None:
        shape = Shape(1, actions, 1, Reward((0.0, 1.0), is_range=is_range))
        self._learner = Learner(weigh_evidence(shape, (), 0), Method())
        self._seed, self._decisions = seed, 0

    def choose(self, cases: Cases) -> np.ndarray:
        rankings, _ = self._learner.rank([0] * len(cases), self._seed, self._decisions)
        self._decisions += len(cases)
        return np.array(rankings)[:, 0]

    def learn(self, lines: Lines) -> None:
        outcomes = zip(lines.actions.tolist(), lines.rewards.tolist(), strict=True)
        self._learner.add_steps([(0, action, reward, NO_TRANSITION) for action, reward in outcomes])
