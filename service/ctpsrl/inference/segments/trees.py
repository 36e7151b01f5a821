"""Learned segments, as a shallow decision tree for each observation label."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.counts import UNKNOWN
from ctpsrl.inference.rows import Categories, Column
from ctpsrl.inference.segments.rules import Among, Between, Condition, clause, rule
from ctpsrl.jit import Flags, Integers
from ctpsrl_client.identity import likeness

MAX_DEPTH = 3


@dataclass(frozen=True)
class Split:
    """A node of a tree. A branch that is None is a leaf.

    A row goes left if its feature is below the number `test`, or among the categories in `test`. If
    `test` is an empty tuple, only missing values go left, whatever the kind of feature. Another
    spelling of a tested category goes left too, unless the logs showed that it is `unlike` that.
    """

    feature: int
    test: float | tuple[str, ...]
    missing_left: bool
    left: "Split | None" = None
    right: "Split | None" = None
    # Stored bounds are found by a hash of this class's repr, so that must not change.
    unlike: tuple[str, ...] = field(default=(), repr=False)

    def goes_left(self, column: Column) -> Flags:
        if isinstance(column, Categories):
            return np.array([*map(self._is_tested, column.values), self.missing_left])[column.codes]
        return np.where(np.isnan(column), self.missing_left, column < self._threshold)

    def takes_left(self, value: Any) -> bool:
        """Apply `goes_left` to a single value."""
        if value is None:
            return self.missing_left
        return self._is_tested(value) if isinstance(value, str) else bool(value < self._threshold)

    def _is_tested(self, category: str) -> bool:
        return likeness(category) in self._likenesses and category not in self.unlike

    @cached_property
    def _likenesses(self) -> set[str]:
        return set(map(likeness, self.test)) if isinstance(self.test, tuple) else set()

    @property
    def _threshold(self) -> float:
        return -math.inf if isinstance(self.test, tuple) else self.test

    def splits(self) -> Iterator["Split"]:
        """Yield this node and all those below it."""
        yield self
        for branch in filter(None, (self.left, self.right)):
            yield from branch.splits()

    def features(self) -> set[int]:
        """Return the indices of the features that this tree splits on."""
        return {each.feature for each in self.splits()}

    def conditions(self, problem: ProblemSpec) -> tuple[Condition, Condition]:
        """Return the conditions for going left and for going right."""
        missing = self.missing_left
        if isinstance(self.test, tuple) and problem.features[self.feature].kind == "category":
            named = frozenset(self.test)
            return Among(named, False, missing), Among(named, True, not missing)
        cut = self._threshold
        return Between(-math.inf, cut, missing), Between(cut, math.inf, not missing)


def _count_leaves(tree: Split | None) -> int:
    return 1 if tree is None else _count_leaves(tree.left) + _count_leaves(tree.right)


@dataclass(frozen=True)
class Segmentation:
    """One tree for each observation label. Segments are the leaves, numbered from left to right."""

    trees: tuple[Split | None, ...]

    @cached_property
    def observations(self) -> Integers:
        """The label that each segment lies within."""
        return np.repeat(np.arange(len(self.trees)), [_count_leaves(tree) for tree in self.trees])

    @cached_property
    def divided(self) -> Flags:
        """Whether each label has more than one segment."""
        return np.array([tree is not None for tree in self.trees])

    @cached_property
    def firsts(self) -> Integers:
        """The first segment of each label."""
        return np.searchsorted(self.observations, np.arange(len(self.trees)))

    @cached_property
    def undivided(self) -> Integers:
        """The segment of each label that has only one, and `UNKNOWN` for the others."""
        return np.where(self.divided, UNKNOWN, self.firsts)

    def segment_of_case(self, problem: ProblemSpec, label: int, values: Mapping[str, Any]) -> int:
        """Return the segment of one context. This is faster than `segment_of` for a single row."""
        segment, tree = int(self.firsts[label]), self.trees[label]
        while tree is not None:
            if tree.takes_left(values.get(problem.features[tree.feature].name)):
                tree = tree.left
            else:
                segment, tree = segment + _count_leaves(tree.left), tree.right
        return segment

    def segment_of(self, observations: Integers, columns: Sequence[Column]) -> Integers:
        segments = self.firsts[observations]

        def descend(tree: Split | None, rows: Integers) -> None:
            if tree is not None and rows.size:
                left = tree.goes_left(columns[tree.feature][rows])
                segments[rows[~left]] += _count_leaves(tree.left)
                descend(tree.left, rows[left])
                descend(tree.right, rows[~left])

        for observation in np.unique(observations[self.divided[observations]]).tolist():
            descend(self.trees[observation], np.flatnonzero(observations == observation))
        return segments

    def rules(self, problem: ProblemSpec, complete: Collection[int] = ()) -> list[str]:
        """Name each segment. The names do not mention missing values of `complete` features."""

        def walk(tree: Split | None, met: Mapping[int, Any]) -> Iterator[list[str]]:
            if tree is None:
                yield [clause(problem.features[index].name, each) for index, each in met.items()]
                return
            branches = tree.left, tree.right
            for branch, condition in zip(branches, tree.conditions(problem), strict=True):
                if tree.feature in complete:
                    condition = replace(condition, missing=False)
                both = met.get(tree.feature, condition) & condition
                yield from walk(branch, {**met, tree.feature: both})

        trees = enumerate(self.trees)
        return [rule(problem, o, clauses) for o, tree in trees for clauses in walk(tree, {})]

    def as_data(self) -> list[Any]:
        """Convert the trees to JSON values."""
        return [_as_data(tree) for tree in self.trees]

    @classmethod
    def of_data(cls, data: object, problem: ProblemSpec) -> Self:
        """Load the result of `as_data`. Raise ValueError if it does not fit the problem."""
        if not isinstance(data, list) or not 0 < len(data) <= len(problem.observations):
            raise ValueError("A segmentation needs a tree for each observation.")
        return cls(tuple(_of_data(tree, problem, MAX_DEPTH) for tree in data))


def _as_data(tree: Split | None) -> list[Any] | None:
    if tree is None:
        return None
    test = list(tree.test) if isinstance(tree.test, tuple) else tree.test
    branches = _as_data(tree.left), _as_data(tree.right)
    return [tree.feature, test, tree.missing_left, *branches, *tree.unlike]


def _of_data(data: object, problem: ProblemSpec, depth: int) -> Split | None:
    features = range(len(problem.features))
    match data:
        case None:
            return None
        case [int(feature), test, bool(missing_left), left, right, *unlike] if (
            depth and feature in features
        ):
            left, right = (_of_data(each, problem, depth - 1) for each in (left, right))
            is_number = problem.features[feature].kind == "number"
            if is_number and isinstance(test, float) and math.isfinite(test):
                return Split(feature, test, missing_left, left, right)
            if isinstance(test, list) and all(
                type(v) is str and not is_number for v in test + unlike
            ):
                return Split(
                    feature, tuple(test), missing_left, left, right, tuple(map(str, unlike))
                )
    raise ValueError("A segmentation has a split that does not fit the problem's features.")
