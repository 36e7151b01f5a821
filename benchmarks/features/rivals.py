"""Other contextual bandits. They get numbers standardised over the whole set, which helps them."""

from collections.abc import Iterator
from tempfile import NamedTemporaryFile

import numpy as np
from mabwiser.mab import MAB, LearningPolicy
from vowpalwabbit import Workspace

from ctpsrl.learners.linear.cases import Contexts, TrainingRows

EXPLORERS = {"SquareCB": "--squarecb", "epsilon-greedy": "--epsilon 0.05", "cover": "--cover 3"}


class Standardiser:
    def __init__(self, population: Contexts) -> None:
        self._mean = population.numbers.mean(axis=0)
        deviation = population.numbers.std(axis=0)
        self._deviation = np.where(deviation > 0, deviation, 1)
        self._levels = [np.unique(column) for column in population.categories.T]

    def numbers(self, cases: Contexts) -> np.ndarray:
        return (cases.numbers - self._mean) / self._deviation

    def matrix(self, cases: Contexts) -> np.ndarray:
        """An intercept, the numbers, and an indicator for each category."""
        columns = zip(cases.categories.T, self._levels, strict=True)
        indicators = [column[:, None] == levels for column, levels in columns]
        return np.column_stack([np.ones(len(cases)), self.numbers(cases), *indicators])


class VowpalWabbit:
    """`--cb_explore_adf`, with each feature crossed with the action, and otherwise its defaults.

    The logs hold no propensities, so a warm start uses each action's share of the log.
    """

    def __init__(
        self, actions: int, population: Contexts, log: TrainingRows | None, seed: int, explorer: str
    ) -> None:
        self._standardiser = Standardiser(population)
        self._generator = np.random.default_rng([seed, 4])
        self._actions = [f"|a a{action}" for action in range(actions)]
        # It learns from a file as it starts, which is quicker than line by line.
        with NamedTemporaryFile("w") as file:
            if log is not None:
                self._contexts = self.describe(log.contexts)
                self._propensities = np.bincount(log.actions)[log.actions] / len(log)
                file.writelines("\n".join(example) + "\n\n" for example in self._examples(log))
                file.flush()
            options = f"--cb_explore_adf -q sa --quiet {EXPLORERS[explorer]}"
            self._workspace = Workspace(options, data=file.name)

    def describe(self, cases: Contexts) -> list[str]:
        numbers = self._standardiser.numbers(cases).tolist()
        return [
            "shared |s "
            + " ".join(
                [f"n{j}:{value:.4f}" for j, value in enumerate(values)]
                + [f"c{j}={level}" for j, level in enumerate(levels)]
            )
            for values, levels in zip(numbers, cases.categories.tolist(), strict=True)
        ]

    def choose(self, cases: Contexts) -> np.ndarray:
        return self.choose_described(self.describe(cases))

    def choose_described(self, contexts: list[str]) -> np.ndarray:
        self._contexts = contexts
        odds = np.array([self._workspace.predict([each, *self._actions]) for each in contexts])
        ceilings = odds.cumsum(axis=1)
        chosen = (ceilings < self._generator.random((len(odds), 1)) * ceilings[:, -1:]).sum(axis=1)
        self._propensities = odds[np.arange(len(odds)), chosen]
        return chosen

    def learn(self, lines: TrainingRows) -> None:
        for example in self._examples(lines):
            self._workspace.learn(example)

    def _examples(self, lines: TrainingRows) -> Iterator[list[str]]:
        outcomes = lines.actions.tolist(), lines.rewards.tolist(), self._propensities.tolist()
        for context, action, reward, propensity in zip(self._contexts, *outcomes, strict=True):
            example = [context, *self._actions]
            example[1 + action] = f"0:{-reward}:{propensity} {example[1 + action]}"
            yield example


class LinTS:
    """MABWiser's linear Thompson sampling. `alpha` scales the posterior's standard deviation."""

    def __init__(
        self, actions: int, population: Contexts, log: TrainingRows | None, seed: int, alpha: float
    ) -> None:
        self._standardiser = Standardiser(population)
        self._bandit = MAB(list(range(actions)), LearningPolicy.LinTS(alpha=alpha), seed=seed)
        self._bandit.fit(np.zeros(0, int), np.zeros(0), self._standardiser.matrix(population[:0]))
        if log is not None:
            self.learn(log)

    def choose(self, cases: Contexts) -> np.ndarray:
        return np.atleast_1d(self._bandit.predict(self._standardiser.matrix(cases)))

    def learn(self, lines: TrainingRows) -> None:
        contexts = self._standardiser.matrix(lines.contexts)
        self._bandit.partial_fit(lines.actions, lines.rewards, contexts)
