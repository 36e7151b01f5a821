"""The linear learner's inputs: contexts, training rows and logs."""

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
class Contexts:
    """The features of n contexts, with each kind in the order of its declaration.

    `numbers` is (n, p), with NaN for a missing value. `categories` is (n, q), of text or None.
    """

    numbers: Floats
    categories: NDArray[np.object_]

    def __post_init__(self) -> None:
        shapes = self.numbers.shape, self.categories.shape
        if (len(shapes[0]), len(shapes[1])) != (2, 2) or shapes[0][0] != shapes[1][0]:
            raise ValueError(f"Numbers and categories must be (n, p) and (n, q), not {shapes}.")

    @classmethod
    def of(cls, numbers: ArrayLike | None = None, categories: object = None) -> Self:
        """Build contexts from rows of values. A kind that is omitted has no features."""
        if numbers is None:
            texts = np.asarray(categories, object)
            return cls(np.empty((len(texts), 0)), texts)
        values = np.asarray(numbers, np.float64)
        none = np.empty((len(values), 0), object)
        return cls(values, none if categories is None else np.asarray(categories, object))

    @classmethod
    def of_batch(cls, batch: RowBatch, problem: ProblemSpec) -> Self:
        """Convert logged rows. With several observations, the label is the first category."""
        labels = [Categories(batch.observations, problem.observations)]
        columns = [*labels * (len(problem.observations) > 1), *batch.features]
        numbers = [each for each in columns if not isinstance(each, Categories)]
        texts = [each for each in columns if isinstance(each, Categories)]
        size = len(batch)
        contexts = cls(np.empty((size, len(numbers))), np.empty((size, len(texts)), object))
        for index, column in enumerate(numbers):
            contexts.numbers[:, index] = column
        for index, text in enumerate(texts):
            contexts.categories[:, index] = np.array([*text.values, None], object)[text.codes]
        return contexts

    @classmethod
    def join(cls, parts: Sequence["Contexts"]) -> Self:
        p = max(part.numbers.shape[1] for part in parts)
        q = max(part.categories.shape[1] for part in parts)
        alike = [part.resized(p, q) for part in parts]
        return cls(
            np.concatenate([part.numbers for part in alike]),
            np.concatenate([part.categories for part in alike]),
        )

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, selection: Selection) -> "Contexts":
        return Contexts(self.numbers[selection], self.categories[selection])

    @property
    def features(self) -> int:
        return int(self.numbers.shape[1] + self.categories.shape[1])

    def resized(self, p: int, q: int) -> "Contexts":
        """Return p numbers and q categories, dropping extra columns or adding missing values."""
        if (self.numbers.shape[1], self.categories.shape[1]) == (p, q):
            return self
        numbers, categories = np.full((len(self), p), np.nan), np.full((len(self), q), None)
        numbers[:, : self.numbers.shape[1]] = self.numbers[:, :p]
        categories[:, : self.categories.shape[1]] = self.categories[:, :q]
        return Contexts(numbers, categories)


@dataclass(frozen=True)
class TrainingRows:
    """Contexts with the action taken, the reward and a weight, each of shape (n,).

    A reward is a position in [0, 1], or NaN if it is unknown. A row of weight w counts as w rows.
    """

    contexts: Contexts
    actions: Integers
    rewards: Floats
    weights: Floats

    def __post_init__(self) -> None:
        if not self.actions.shape == self.rewards.shape == self.weights.shape == (len(self),):
            raise ValueError("Each context needs one action, one reward and one weight.")

    @classmethod
    def of(
        cls,
        contexts: Contexts,
        actions: ArrayLike,
        rewards: ArrayLike,
        weights: ArrayLike | None = None,
    ) -> Self:
        return cls(
            contexts,
            np.ascontiguousarray(actions, np.int64),
            np.ascontiguousarray(rewards, np.float64),
            np.ones(len(contexts))
            if weights is None
            else np.ascontiguousarray(weights, np.float64),
        )

    @classmethod
    def of_batch(cls, batch: RowBatch, problem: ProblemSpec) -> "TrainingRows":
        """Convert logged rows.

        A total says nothing about the spread of its rewards, so its row becomes two, one at each
        end of the range, whose weights keep the mean.
        """
        contexts, size, weights = Contexts.of_batch(batch, problem), len(batch), batch.weights
        totals = np.full(size, np.nan) if batch.reward_sums is None else batch.reward_sums
        summed, rewards = np.flatnonzero(~np.isnan(totals) & (weights > 0)), batch.rewards.copy()
        rewards[summed] = totals[summed] / weights[summed]
        positions = problem.reward.position(rewards)
        if problem.goal == "min":
            positions = 1 - positions
        rows = TrainingRows.of(contexts, batch.actions, positions, weights)
        if len(summed):
            at_best = weights[summed] * positions[summed]
            rows = TrainingRows.join([rows, rows[summed]])
            rows.rewards[summed], rows.rewards[size:] = 1.0, 0.0
            rows.weights[summed] = at_best
            rows.weights[size:] -= at_best
        return rows if rows.weights.all() else rows[rows.weights > 0]

    @classmethod
    def join(cls, parts: Sequence["TrainingRows"]) -> Self:
        if not parts:
            return cls.of(Contexts.of(np.empty((0, 0))), [], [])
        return cls(
            Contexts.join([part.contexts for part in parts]),
            np.concatenate([part.actions for part in parts]),
            np.concatenate([part.rewards for part in parts]),
            np.concatenate([part.weights for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.contexts)

    def __getitem__(self, which: Selection) -> "TrainingRows":
        return TrainingRows(
            self.contexts[which], self.actions[which], self.rewards[which], self.weights[which]
        )

    def batches(self, most: int) -> Iterator["TrainingRows"]:
        for start in range(0, len(self), most):
            yield self if len(self) <= most else self[start : start + most]

    def check(self, actions: int) -> None:
        """Raise ValueError for a bad value, which would corrupt memory or the sums for good."""
        if fault := _first_fault(self.actions, self.rewards, self.weights, actions):
            raise ValueError(_FAULTS[fault].format(last=actions - 1))


_FAULTS = {
    1: "An action must be from 0 to {last}.",
    2: "A reward must be a position in [0, 1], or NaN.",
    3: "A weight must be finite and not negative.",
}


@compiled
def _first_fault(taken: Integers, rewards: Floats, weights: Floats, actions: int) -> int:
    for i in range(len(taken)):
        if not 0 <= taken[i] < actions:
            return 1
        if rewards[i] < 0 or rewards[i] > 1:
            return 2
        if not 0 <= weights[i] < np.inf:
            return 3
    return 0


@dataclass(frozen=True)
class Log:
    """A dataset. `chunks` is iterated several times, and only one chunk is in memory at once."""

    name: str
    chunks: Iterable[TrainingRows]
    confounded: bool = True

    def __post_init__(self) -> None:
        if isinstance(self.chunks, Iterator):
            raise TypeError("A log's chunks are read more than once, so cannot be an iterator.")
