"""Groups by the values of features that the user chose. Actions and rewards play no part."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.rows import Categories, Column, RowBatch
from ctpsrl.inference.segments.cuts import interval_indices, thresholds
from ctpsrl.inference.segments.rules import Among, Between, Condition, clause, format_value, rule
from ctpsrl.jit import Floats, Integers

_MAX_CATEGORIES = 50
_FEW_NUMBERS = 8
_QUANTILES, _TOLERANCE = 4, 0.03


@dataclass(frozen=True)
class Axis:
    """The groups of one feature.

    They lie between `cuts`, or else there is one for each `named` value and one for all the others.
    The last group is for missing values.
    """

    feature: int
    cuts: list[float]
    named: list[str] | list[float]

    @classmethod
    def of(cls, feature: int, column: Column, weights: Floats) -> "Axis":
        if isinstance(column, Categories):
            return cls(feature, [], sorted(column.most_common(weights, _MAX_CATEGORIES)))
        if len(values := np.unique(column[~np.isnan(column)])) <= _FEW_NUMBERS:
            return cls(feature, [], values.tolist())
        return cls(feature, thresholds(column, weights, _QUANTILES, _TOLERANCE), [])

    @property
    def size(self) -> int:
        return len(self.cuts) + len(self.named) + 2

    def group_of(self, column: Column) -> Integers:
        if isinstance(column, Categories):
            return column.indices_in([str(value) for value in self.named])
        if self.cuts:
            return interval_indices(column, self.cuts)
        groups = np.where(np.isnan(column), self.size - 1, self.size - 2)
        for group, value in enumerate(self.named):
            groups[column == value] = group
        return groups

    def clauses(self, name: str) -> list[str]:
        ends = pairwise([-math.inf, *self.cuts, math.inf])
        between: list[Condition] = [Between(*each) for each in ends]
        known = [clause(name, each) for each in between]
        if self.named:
            known = [f"{format_value(name)} = {format_value(value)}" for value in self.named]
            known.append(f"{format_value(name)} is any other")
        return [*known, clause(name, Among(frozenset[str](), missing=True))]


@dataclass(frozen=True)
class Grouping:
    """A numbering of every combination of an observation label and one group on each axis."""

    labels: int
    axes: Sequence[Axis]

    @classmethod
    def of(cls, problem: ProblemSpec, features: Sequence[int], sample: RowBatch) -> "Grouping":
        axes = [Axis.of(each, sample.features[each], sample.weights) for each in features]
        return cls(len(problem.observations), axes)

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.labels, *(axis.size for axis in self.axes)

    def segment_of(self, observations: Integers, columns: Sequence[Column]) -> Integers:
        groups = [axis.group_of(columns[axis.feature]) for axis in self.axes]
        return np.asarray(np.ravel_multi_index((observations, *groups), self.sizes))

    def rules(self, problem: ProblemSpec, numbers: Integers) -> list[str]:
        clauses = [axis.clauses(problem.features[axis.feature].name) for axis in self.axes]
        indices = np.transpose(np.unravel_index(numbers, self.sizes)).tolist()
        return [
            rule(problem, observation, [each[g] for each, g in zip(clauses, groups, strict=True)])
            for observation, *groups in indices
        ]
