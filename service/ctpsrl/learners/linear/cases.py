"""What the feature learner is given: cases, lines and logs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.rows import Categories, RowBatch
from ctpsrl.jit import Flags, Floats, Integers, compiled

Selection = slice | Integers | Flags


@dataclass(frozen=True)
class Cases:
    """The features of n cases, each kind in the order of its declaration.

    `numbers` is (n, p), with NaN where one is missing. `categories` is (n, q), of text or None.
    """

    numbers: Floats
    categories: NDArray[np.object_]

    def __post_init__(self) -> None:
        shapes = self.numbers.shape, self.categories.shape
        if (len(shapes[0]), len(shapes[1])) != (2, 2) or shapes[0][0] != shapes[1][0]:
            raise ValueError(f"Numbers and categories must be (n, p) and (n, q), not {shapes}.")

    @classmethod
    def of(cls, numbers: ArrayLike | None = None, categories: object = None) -> Self:
        """From rows of values. A kind that is left out has no features."""
        if numbers is None:
            texts = np.asarray(categories, object)
            return cls(np.empty((len(texts), 0)), texts)
        values = np.asarray(numbers, np.float64)
        none = np.empty((len(values), 0), object)
        return cls(values, none if categories is None else np.asarray(categories, object))

    @classmethod
    def join(cls, parts: Sequence["Cases"]) -> Self:
        p = max(part.numbers.shape[1] for part in parts)
        q = max(part.categories.shape[1] for part in parts)
        alike = [part.resized(p, q) for part in parts]
        return cls(
            np.concatenate([part.numbers for part in alike]),
            np.concatenate([part.categories for part in alike]),
        )

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, selection: Selection) -> "Cases":
        return Cases(self.numbers[selection], self.categories[selection])

    @property
    def features(self) -> int:
        return int(self.numbers.shape[1] + self.categories.shape[1])

    def resized(self, p: int, q: int) -> "Cases":
        """With later features dropped, or with features that were declared later missing."""
        if (self.numbers.shape[1], self.categories.shape[1]) == (p, q):
            return self
        numbers, categories = np.full((len(self), p), np.nan), np.full((len(self), q), None)
        numbers[:, : self.numbers.shape[1]] = self.numbers[:, :p]
        categories[:, : self.categories.shape[1]] = self.categories[:, :q]
        return Cases(numbers, categories)


@dataclass(frozen=True)
class Lines:
    """Cases with what was done and what came of it. The arrays are (n,).

    A reward is a position in [0, 1], higher is better, and NaN is unknown. A line of weight w
    counts as w lines.
    """

    cases: Cases
    actions: Integers
    rewards: Floats
    weights: Floats

    def __post_init__(self) -> None:
        if not self.actions.shape == self.rewards.shape == self.weights.shape == (len(self),):
            raise ValueError("Each case needs one action, one reward and one weight.")

    @classmethod
    def of(
        cls, cases: Cases, actions: ArrayLike, rewards: ArrayLike, weights: ArrayLike | None = None
    ) -> Self:
        return cls(
            cases,
            np.ascontiguousarray(actions, np.int64),
            np.ascontiguousarray(rewards, np.float64),
            np.ones(len(cases)) if weights is None else np.ascontiguousarray(weights, np.float64),
        )

    @classmethod
    def of_batch(cls, batch: RowBatch, problem: ProblemSpec) -> "Lines":
        """Convert logged rows. With several observations, the label is the first category.

        A total says nothing about the spread of its rewards, so its row becomes two, one at each
        end of the range, whose weights keep the mean.
        """
        labels = [Categories(batch.observations, problem.observations)]
        columns = [*labels * (len(problem.observations) > 1), *batch.features]
        numbers = [each for each in columns if not isinstance(each, Categories)]
        texts = [each for each in columns if isinstance(each, Categories)]
        size, weights = len(batch), batch.weights
        cases = Cases(np.empty((size, len(numbers))), np.empty((size, len(texts)), object))
        for index, column in enumerate(numbers):
            cases.numbers[:, index] = column
        for index, text in enumerate(texts):
            cases.categories[:, index] = np.array([*text.values, None], object)[text.codes]

        totals = np.full(size, np.nan) if batch.reward_sums is None else batch.reward_sums
        summed, rewards = np.flatnonzero(~np.isnan(totals) & (weights > 0)), batch.rewards.copy()
        rewards[summed] = totals[summed] / weights[summed]
        positions = problem.reward.position(rewards)
        if problem.goal == "min":
            positions = 1 - positions
        lines = Lines.of(cases, batch.actions, positions, weights)
        if len(summed):
            at_best = weights[summed] * positions[summed]
            lines = Lines.join([lines, lines[summed]])
            lines.rewards[summed], lines.rewards[size:] = 1.0, 0.0
            lines.weights[summed] = at_best
            lines.weights[size:] -= at_best
        return lines if lines.weights.all() else lines[lines.weights > 0]

    @classmethod
    def join(cls, parts: Sequence["Lines"]) -> Self:
        if not parts:
            return cls.of(Cases.of(np.empty((0, 0))), [], [])
        return cls(
            Cases.join([part.cases for part in parts]),
            np.concatenate([part.actions for part in parts]),
            np.concatenate([part.rewards for part in parts]),
            np.concatenate([part.weights for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, which: Selection) -> "Lines":
        return Lines(
            self.cases[which], self.actions[which], self.rewards[which], self.weights[which]
        )

    def pieces(self, most: int) -> Iterator["Lines"]:
        for start in range(0, len(self), most):
            yield self if len(self) <= most else self[start : start + most]

    def check(self, actions: int) -> None:
        """Compiled code checks no index, and one infinity would spoil the sums for good."""
        if fault := _first_fault(self.actions, self.rewards, self.weights, actions):
            raise ValueError(_FAULTS[fault].format(last=actions - 1))


_FAULTS = {
    1: "An action must be from 0 to {last}.",
    2: "A reward must be a position in [0, 1], or NaN.",
    3: "A weight must be finite and not negative.",
}


@compiled
def _first_fault(taken: Integers, rewards: Floats, weights: Floats, actions: int) -> int:
    for line in range(len(taken)):
        if not 0 <= taken[line] < actions:
            return 1
        if rewards[line] < 0 or rewards[line] > 1:
            return 2
        if not 0 <= weights[line] < np.inf:
            return 3
    return 0


@dataclass(frozen=True)
class Log:
    """A dataset. `chunks` is read more than once, and only one chunk is held at a time."""

    name: str
    chunks: Iterable[Lines]
    confounded: bool = True

    def __post_init__(self) -> None:
        if isinstance(self.chunks, Iterator):
            raise TypeError("A log's chunks are read more than once, so cannot be an iterator.")
