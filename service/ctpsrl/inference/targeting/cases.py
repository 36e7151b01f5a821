"""Cases as named columns, and conditions on those columns."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.rows import Categories, Column, RowBatch
from ctpsrl.inference.segments.rules import Among, Between, Condition, clause, conjunction
from ctpsrl.inference.targeting.unit_angles import even_angles
from ctpsrl.jit import Flags, Integers

OBSERVATION = "observation"
"""The name of the column of observations, which no feature can have."""
UNIT = "unit"
"""Unless a feature has this name, the column of angles that customers' ids give for a lottery."""


@dataclass(frozen=True)
class Clause:
    """A condition on one column."""

    column: str
    condition: Condition

    def negated(self) -> "Clause":
        """Return the opposite of a set of categories, or of the numbers below a cut."""
        own = self.condition
        if isinstance(own, Among):
            return Clause(self.column, Among(own.values, not own.negated, not own.missing))
        return Clause(self.column, Between(own.high, math.inf, not own.missing))


def merged(clauses: Iterable[Clause]) -> tuple[Clause, ...]:
    """Return the same conjunction with one clause for each column."""
    found: dict[str, Condition] = {}
    for each in clauses:
        found[each.column] = found.get(each.column, each.condition) & each.condition  # type: ignore[operator]
    return tuple(Clause(*each) for each in found.items())


def describe(clauses: Iterable[Clause]) -> str:
    """Write a conjunction in the notation of segments."""
    return conjunction([clause(each.column, each.condition) for each in clauses])


class Cases:
    """Columns of equal length by name. The result of each clause is kept, so use few rows."""

    def __init__(self, columns: Mapping[str, Column], size: int) -> None:
        self.columns, self.size = columns, size
        self._results: dict[Clause, Flags] = {}

    @classmethod
    def of_rows(
        cls, problem: ProblemSpec, rows: RowBatch, features: Collection[int] | None = None
    ) -> Self:
        """Take the observation and some features of logged rows, by default all of them."""
        wanted = range(len(problem.features)) if features is None else features
        columns = {problem.features[k].name: rows.features[k] for k in wanted}
        columns[OBSERVATION] = Categories(rows.observations, problem.observations)
        if UNIT not in problem.feature_names:
            columns[UNIT] = even_angles(len(rows))
        return cls(columns, len(rows))

    def __getitem__(self, rows: Integers) -> "Cases":
        return Cases({name: column[rows] for name, column in self.columns.items()}, len(rows))

    def holds(self, clause: Clause) -> Flags:
        if (found := self._results.get(clause)) is None:
            found = self._results[clause] = _holds(clause.condition, self.columns[clause.column])
        return found

    def all_hold(self, clauses: Iterable[Clause]) -> Flags:
        found = np.ones(self.size, bool)
        for each in clauses:
            found &= self.holds(each)
        return found


def _holds(condition: Condition, column: Column) -> Flags:
    if isinstance(column, Categories):
        assert isinstance(condition, Among)
        known = [(value in condition.values) != condition.negated for value in column.values]
        return np.array([*known, condition.missing])[column.codes]
    assert isinstance(condition, Between)
    found = column < condition.high
    if condition.low > -math.inf:
        found &= column >= condition.low
    return found | np.isnan(column) if condition.missing else found
