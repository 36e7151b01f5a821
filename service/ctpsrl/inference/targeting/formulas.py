"""A number for each case, as a sum of terms that SQL can express too.

The names of the fields are part of the format of stored policies.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ctpsrl.inference.rows import Categories
from ctpsrl.inference.targeting.cases import Cases, Clause
from ctpsrl.jit import Floats


def rounded(number: float) -> float:
    """Keep few enough digits that every SQL engine reads back exactly the same number."""
    return float(f"{number:.7g}") + 0.0


@dataclass(frozen=True)
class Slope:
    """`weight` times a number that is clipped to [low, high], or times `missing` if it is."""

    column: str
    low: float
    high: float
    missing: float
    weight: float

    def __call__(self, cases: Cases) -> Floats:
        column = cases.columns[self.column]
        assert not isinstance(column, Categories)
        clipped = np.clip(column, self.low, self.high)
        clipped[np.isnan(clipped)] = self.missing
        return np.asarray(self.weight * clipped)

    def columns(self) -> Iterator[str]:
        yield self.column

    def scaled(self, factor: float) -> "Slope":
        return replace(self, weight=rounded(factor * self.weight))


@dataclass(frozen=True)
class Levels:
    """An amount for each of some categories. Any other value, or a missing one, gets 0."""

    column: str
    amounts: tuple[tuple[str, float], ...]

    def __call__(self, cases: Cases) -> Floats:
        column, amounts = cases.columns[self.column], dict(self.amounts)
        assert isinstance(column, Categories)
        return np.array([*(amounts.get(value, 0.0) for value in column.values), 0.0])[column.codes]

    def columns(self) -> Iterator[str]:
        yield self.column

    def scaled(self, factor: float) -> "Levels":
        return Levels(self.column, tuple((name, rounded(factor * x)) for name, x in self.amounts))


@dataclass(frozen=True)
class Tree:
    """A decision tree of at most 256 leaves, each of which is a number."""

    clause: Clause
    yes: "Tree | float"
    no: "Tree | float"

    def __call__(self, cases: Cases) -> Floats:
        return np.asarray(self.leaves.take(self.leaf_of(cases)))

    @cached_property
    def leaves(self) -> Floats:
        return np.concatenate([_leaves(self.yes), _leaves(self.no)])

    def leaf_of(self, cases: Cases) -> NDArray[np.uint8]:
        # Arithmetic on whole columns of bytes is many times faster than following each branch.
        yes, no = (b.leaf_of(cases) if isinstance(b, Tree) else 0 for b in (self.yes, self.no))
        other = np.add(no, len(_leaves(self.yes)), dtype=np.uint8)
        change = np.subtract(yes, other, dtype=np.uint8)
        return np.asarray(other + change * cases.holds(self.clause).view(np.uint8))

    def paths(self) -> Iterator[tuple[Clause, ...]]:
        """Yield the clauses that lead to each leaf."""
        for branch, clause in ((self.yes, self.clause), (self.no, self.clause.negated())):
            below = branch.paths() if isinstance(branch, Tree) else [()]
            yield from ((clause, *each) for each in below)

    def columns(self) -> Iterator[str]:
        return (clause.column for path in self.paths() for clause in path)

    def with_leaves(self, leaves: Iterator[float]) -> "Tree":
        yes, no = (
            each.with_leaves(leaves) if isinstance(each, Tree) else rounded(next(leaves))
            for each in (self.yes, self.no)
        )
        return Tree(self.clause, yes, no)

    def scaled(self, factor: float) -> "Tree":
        return self.with_leaves(iter(factor * self.leaves))


def _leaves(branch: Tree | float) -> Floats:
    return branch.leaves if isinstance(branch, Tree) else np.array([branch], np.float64)


Term = Slope | Levels | Tree


@dataclass(frozen=True)
class Formula:
    """A constant plus some terms."""

    constant: float = 0.0
    terms: tuple[Term, ...] = ()

    def __call__(self, cases: Cases) -> Floats:
        total = np.full(cases.size, self.constant, np.float64)
        for term in self.terms:
            total += term(cases)
        return total

    def __add__(self, other: "Formula") -> "Formula":
        return Formula(self.constant + other.constant, self.terms + other.terms)

    def columns(self) -> set[str]:
        return {column for term in self.terms for column in term.columns()}

    def scaled(self, factor: float) -> "Formula":
        terms = tuple(term.scaled(factor) for term in self.terms) if factor else ()
        return Formula(factor * self.constant, terms)
