"""Learned segments as data: a shallow tree within each observation."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.segments.rows import Categories, Column, Flags, Integers
from ctpsrl.inference.segments.rules import Among, Between, Condition, clause, rule

DEPTH = 3


@dataclass(frozen=True)
class Split:
    """A case goes `left` if its feature is below the number or among the categories of `test`.
    With no categories, of either kind of feature, only a missing one does. None is a leaf."""

    feature: int
    test: float | tuple[str, ...]
    missing_left: bool
    left: "Split | None" = None
    right: "Split | None" = None

    def goes_left(self, column: Column) -> Flags:
        if isinstance(column, Categories):
            named = self.test if isinstance(self.test, tuple) else ()
            places = column.places(named)
            return (places < len(named)) | (places > len(named)) & self.missing_left
        return np.where(np.isnan(column), self.missing_left, column < self._threshold)

    def takes_left(self, value: Any) -> bool:
        """As `goes_left`, for one value."""
        if value is None:
            return self.missing_left
        return bool(value in self.test if isinstance(self.test, tuple) else value < self.test)

    @property
    def _threshold(self) -> float:
        return -math.inf if isinstance(self.test, tuple) else self.test

    def features(self) -> set[int]:
        branches = (each.features() for each in (self.left, self.right) if each)
        return {self.feature}.union(*branches)

    def sides(self, problem: ProblemSpec) -> tuple[Condition, Condition]:
        missing = self.missing_left
        if isinstance(self.test, tuple) and problem.features[self.feature].kind == "category":
            named = frozenset(self.test)
            return Among(named, False, missing), Among(named, True, not missing)
        cut = self._threshold
        return Between(-math.inf, cut, missing), Between(cut, math.inf, not missing)


def _leaves(tree: Split | None) -> int:
    return 1 if tree is None else _leaves(tree.left) + _leaves(tree.right)


@dataclass(frozen=True)
class Segmentation:
    """`trees` has one for each observation. Segments are numbered through them, left to right."""

    trees: tuple[Split | None, ...]

    @cached_property
    def observations(self) -> Integers:
        """(segments,) the observation that each lies within."""
        return np.repeat(np.arange(len(self.trees)), [_leaves(tree) for tree in self.trees])

    @cached_property
    def divided(self) -> Flags:
        """(observations,)"""
        return np.array([tree is not None for tree in self.trees])

    @cached_property
    def firsts(self) -> Integers:
        """(observations,) the first segment of each."""
        return np.searchsorted(self.observations, np.arange(len(self.trees)))

    def segment_of_case(self, problem: ProblemSpec, label: int, values: Mapping[str, Any]) -> int:
        """As `segment_of` for one case, which arrays would only slow down."""
        segment, tree = int(self.firsts[label]), self.trees[label]
        while tree is not None:
            if tree.takes_left(values.get(problem.features[tree.feature].name)):
                tree = tree.left
            else:
                segment, tree = segment + _leaves(tree.left), tree.right
        return segment

    def segment_of(self, observations: Integers, columns: Sequence[Column]) -> Integers:
        segments = self.firsts[observations]

        def descend(tree: Split | None, cases: Integers) -> None:
            if tree is not None and cases.size:
                left = tree.goes_left(columns[tree.feature][cases])
                segments[cases[~left]] += _leaves(tree.left)
                descend(tree.left, cases[left])
                descend(tree.right, cases[~left])

        for observation in np.unique(observations[self.divided[observations]]).tolist():
            descend(self.trees[observation], np.flatnonzero(observations == observation))
        return segments

    def rules(self, problem: ProblemSpec) -> list[str]:
        def walk(tree: Split | None, met: Mapping[int, Any]) -> Iterator[list[str]]:
            if tree is None:
                yield [clause(problem.features[index].name, each) for index, each in met.items()]
                return
            for branch, side in zip((tree.left, tree.right), tree.sides(problem), strict=True):
                yield from walk(branch, {**met, tree.feature: met.get(tree.feature, side) & side})

        trees = enumerate(self.trees)
        return [rule(problem, o, clauses) for o, tree in trees for clauses in walk(tree, {})]

    def as_data(self) -> list[Any]:
        """As JSON values."""
        return [_as_data(tree) for tree in self.trees]

    @classmethod
    def of_data(cls, data: object, problem: ProblemSpec) -> Self:
        """Raises ValueError unless `data` is a segmentation of the problem, as it is or was."""
        if not isinstance(data, list) or not 0 < len(data) <= len(problem.observations):
            raise ValueError("A segmentation needs a tree for each observation.")
        return cls(tuple(_of_data(tree, problem, DEPTH) for tree in data))


def _as_data(tree: Split | None) -> list[Any] | None:
    if tree is None:
        return None
    test = list(tree.test) if isinstance(tree.test, tuple) else tree.test
    return [tree.feature, test, tree.missing_left, _as_data(tree.left), _as_data(tree.right)]


def _of_data(data: object, problem: ProblemSpec, depth: int) -> Split | None:
    match data:
        case None:
            return None
        case [int(feature), test, bool(missing_left), left, right] if depth and 0 <= feature < len(
            problem.features
        ):
            branches = [_of_data(each, problem, depth - 1) for each in (left, right)]
            is_number = problem.features[feature].kind == "number"
            if is_number and isinstance(test, float) and math.isfinite(test):
                return Split(feature, test, missing_left, *branches)
            if isinstance(test, list) and all(type(v) is str and not is_number for v in test):
                return Split(feature, tuple(test), missing_left, *branches)
    raise ValueError("A segmentation has a split that does not fit the problem's features.")
