"""Logged lines with their features, a batch at a time."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.counts import Counts

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Categories:
    """A column of text. `codes` index the distinct `values`, and -1 is a missing one."""

    codes: Integers
    values: Sequence[str]

    @classmethod
    def of(cls, texts: Iterable[str | None]) -> Self:
        found: dict[str, int] = {}
        codes = [-1 if text is None else found.setdefault(text, len(found)) for text in texts]
        return cls(np.array(codes, np.int64), list(found))

    def __getitem__(self, which: Integers | Flags) -> "Categories":
        """It keeps only the values in use, as a column of ids has one for each line."""
        used, codes = np.unique(np.append(self.codes[which], -1), return_inverse=True)
        return Categories(codes[:-1] - 1, [self.values[code] for code in used[1:].tolist()])

    def places(self, named: Sequence[str]) -> Integers:
        """Each line's index in `named`. Another value has the next, and a missing one the last."""
        index = {value: place for place, value in enumerate(named)}
        places = [index.get(value, len(named)) for value in self.values]
        return np.array([*places, len(named) + 1], np.int64)[self.codes]

    def commonest(self, weights: Floats, most: int) -> list[str]:
        lines = np.bincount(self.codes + 1, weights, len(self.values) + 1)[1:].tolist()
        ranked = sorted((-n, value) for n, value in zip(lines, self.values, strict=True) if n)
        return [value for _, value in ranked[:most]]


Column = Floats | Categories
"""One feature of some cases. A missing number is NaN."""


@dataclass(frozen=True)
class Batch:
    """Arrays are (lines,), and `columns` has one for each of the problem's features.

    A reward is in the user's own units, or NaN. A line of weight w stands for w equal ones.
    `has_totals` says that the rewards of some are not those logged, of which only a sum is known.
    """

    observations: Integers
    actions: Integers
    rewards: Floats
    weights: Floats
    columns: Sequence[Column]
    has_totals: bool = False
    # NaN for a line without one, and None if no line has one.
    propensities: Floats | None = None

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, which: Integers | Flags) -> "Batch":
        o, a, r, w = self.observations, self.actions, self.rewards, self.weights
        columns = [column[which] for column in self.columns]
        p = None if self.propensities is None else self.propensities[which]
        return Batch(o[which], a[which], r[which], w[which], columns, self.has_totals, p)


@dataclass(frozen=True)
class Log:
    """A dataset of so many `lines`. Each call of `batches` reads the same ones again."""

    name: str
    confounded: bool
    lines: float
    batches: Callable[[], Iterable[Batch]]
    gamma: float | None = None

    def counted(self, counts: Counts) -> Dataset:
        return Dataset(self.name, counts, self.confounded, self.gamma)


def join(parts: Collection[Batch]) -> Batch:
    return Batch(
        np.concatenate([part.observations for part in parts]),
        np.concatenate([part.actions for part in parts]),
        np.concatenate([part.rewards for part in parts]),
        np.concatenate([part.weights for part in parts]),
        [_joined(each) for each in zip(*(part.columns for part in parts), strict=True)],
        any(part.has_totals for part in parts),
        _joined_propensities(parts),
    )


def _joined_propensities(parts: Collection[Batch]) -> Floats | None:
    if all(part.propensities is None for part in parts):
        return None
    return np.concatenate(
        [np.full(len(p), np.nan) if p.propensities is None else p.propensities for p in parts]
    )


def _joined(parts: Sequence[Column]) -> Column:
    if numbers := [part for part in parts if not isinstance(part, Categories)]:
        return np.concatenate(numbers)
    found: dict[str, int] = {}
    codes = [
        np.array([*(found.setdefault(value, len(found)) for value in part.values), -1])[part.codes]
        for part in parts
        if isinstance(part, Categories)
    ]
    return Categories(np.concatenate(codes), list(found))
