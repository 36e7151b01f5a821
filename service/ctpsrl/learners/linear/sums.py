"""The sufficient statistics of lines under one design."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ctpsrl.jit import Floats, Integers, compiled
from ctpsrl.learners.linear.archive import pack, require, require_shape, unpack
from ctpsrl.learners.linear.cases import Lines
from ctpsrl.learners.linear.design import Design


@dataclass(frozen=True)
class Sums:
    """products[a] is the sum over action a's lines of weight z z', z = [own, signals, reward].

    As own starts with 1, it also holds the lines' count and the total of every regressor.
    """

    digest: str
    products: Floats

    def __post_init__(self) -> None:
        require_shape(self.products, len(self.products), *2 * self.products.shape[-1:])

    @classmethod
    def zero(cls, design: Design, actions: int) -> Self:
        width = design.own + design.signals + 1
        return cls(design.digest, np.zeros((actions, width, width)))

    @property
    def counts(self) -> Floats:
        return self.products[:, 0, 0]

    def __add__(self, other: "Sums") -> "Sums":
        require(
            (self.digest, self.products.shape[1:]) == (other.digest, other.products.shape[1:]),
            "These sums were made under another model. Add the lines again.",
        )
        fewer, more = sorted((self.products, other.products), key=len)
        total = more.copy()
        total[: len(fewer)] += fewer
        return Sums(self.digest, total)

    def scaled(self, times: float, without: Sequence[int] = ()) -> "Sums":
        products = times * self.products
        products[list(without)] = 0
        return Sums(self.digest, products)

    def add_lines(self, design: Design, lines: Lines) -> None:
        for actions, rows in weighted_rows(design, lines, len(self.products)):
            add_rows(self.products, actions, rows)

    def to_bytes(self) -> bytes:
        return pack(self)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return unpack(cls, content)


def weighted_rows(design: Design, lines: Lines, actions: int) -> Iterator[tuple[Integers, Floats]]:
    """In pieces, the actions and rows sqrt(weight) z of lines. An unknown reward weighs 0."""
    lines.check(actions)
    for piece in lines.pieces(design.cases_at_once):
        own, signals = design.regressors(piece.cases, actions)
        yield piece.actions, _rows(own, signals, piece.actions, piece.rewards, piece.weights)


@compiled
def _rows(
    own: Floats, signals: Floats, actions: Integers, rewards: Floats, weights: Floats
) -> Floats:
    n, d = own.shape
    rows = np.zeros((n, d + signals.shape[2] + 1))
    for line in range(n):
        if not np.isnan(rewards[line]):
            root = np.sqrt(weights[line])
            for j in range(d):
                rows[line, j] = root * own[line, j]
            for j in range(signals.shape[2]):
                rows[line, d + j] = root * signals[line, actions[line], j]
            rows[line, -1] = root * rewards[line]
    return rows


@compiled
def add_rows(products: Floats, actions: Integers, rows: Floats) -> None:
    for line in np.argsort(actions, kind="mergesort"):
        total, row = products[actions[line]], rows[line]
        for i in range(len(row)):
            factor = row[i]
            for j in range(len(row)):
                total[i, j] += factor * row[j]


@compiled
def reward_moments(products: Floats) -> Floats:
    """(3, actions): the count, the total and the sum of squares of each action's rewards."""
    moments = np.empty((3, len(products)))
    for action in range(len(products)):
        moments[0, action] = products[action, 0, 0]
        moments[1, action] = products[action, 0, -1]
        moments[2, action] = products[action, -1, -1]
    return moments
