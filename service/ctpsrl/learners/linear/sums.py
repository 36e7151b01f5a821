"""The sufficient statistics of training rows under one design."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ctpsrl.jit import Floats, Integers, compiled
from ctpsrl.learners.linear.archive import pack, require, require_shape, unpack
from ctpsrl.learners.linear.cases import TrainingRows
from ctpsrl.learners.linear.design import Design


@dataclass(frozen=True)
class Sums:
    """products[a] is the weighted sum of z z' over action a's rows, for z = [own, signals, reward].

    Since own starts with 1, it also holds the number of rows and the total of every regressor.
    """

    digest: str
    products: Floats

    def __post_init__(self) -> None:
        require_shape(self.products, len(self.products), *2 * self.products.shape[-1:])

    @classmethod
    def zero(cls, design: Design, actions: int) -> Self:
        width = design.width + 1
        return cls(design.digest, np.zeros((actions, width, width)))

    @property
    def counts(self) -> Floats:
        return self.products[:, 0, 0]

    def __add__(self, other: "Sums") -> "Sums":
        require(
            (self.digest, self.products.shape[1:]) == (other.digest, other.products.shape[1:]),
            "These sums were made under another model. Add the rows again.",
        )
        fewer, more = sorted((self.products, other.products), key=len)
        total = more.copy()
        total[: len(fewer)] += fewer
        return Sums(self.digest, total)

    def scaled(self, times: float, without: Sequence[int] = ()) -> "Sums":
        products = times * self.products
        products[list(without)] = 0
        return Sums(self.digest, products)

    def add_rows(self, design: Design, rows: TrainingRows) -> None:
        for actions, vectors in weighted_vectors(design, rows, len(self.products)):
            add_outer_products(self.products, actions, vectors)

    def to_bytes(self) -> bytes:
        return pack(self)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return unpack(cls, content)


def weighted_vectors(
    design: Design, rows: TrainingRows, actions: int
) -> Iterator[tuple[Integers, Floats]]:
    """Yield batches of actions and vectors sqrt(weight) z. An unknown reward has weight 0."""
    rows.check(actions)
    for batch in rows.batches(design.batch_size):
        own, signals = design.regressors(batch.contexts, actions)
        yield batch.actions, _vectors(own, signals, batch.actions, batch.rewards, batch.weights)


@compiled
def _vectors(
    own: Floats, signals: Floats, actions: Integers, rewards: Floats, weights: Floats
) -> Floats:
    n, d = own.shape
    vectors = np.zeros((n, d + signals.shape[2] + 1))
    for i in range(n):
        if not np.isnan(rewards[i]):
            root = np.sqrt(weights[i])
            for j in range(d):
                vectors[i, j] = root * own[i, j]
            for j in range(signals.shape[2]):
                vectors[i, d + j] = root * signals[i, actions[i], j]
            vectors[i, -1] = root * rewards[i]
    return vectors


@compiled
def add_outer_products(products: Floats, actions: Integers, vectors: Floats) -> None:
    for i in np.argsort(actions, kind="mergesort"):
        total, vector = products[actions[i]], vectors[i]
        for i in range(len(vector)):
            factor = vector[i]
            for j in range(len(vector)):
                total[i, j] += factor * vector[j]


@compiled
def reward_moments(products: Floats) -> Floats:
    """Return the count, sum and sum of squares of each action's rewards, as (3, actions)."""
    moments = np.empty((3, len(products)))
    for action in range(len(products)):
        moments[0, action] = products[action, 0, 0]
        moments[1, action] = products[action, 0, -1]
        moments[2, action] = products[action, -1, -1]
    return moments
