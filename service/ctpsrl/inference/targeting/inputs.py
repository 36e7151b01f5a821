"""Summarise each column of the logged cases, for the models and rules that are built on it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from ctpsrl.inference.rows import Categories, is_missing
from ctpsrl.inference.segments.cuts import thresholds
from ctpsrl.inference.segments.rules import Among, Between
from ctpsrl.inference.targeting.cases import Cases, Clause
from ctpsrl.inference.targeting.policy import Input
from ctpsrl.jit import Floats

# A rarer category says too little about an effect, and its name might identify someone.
_MIN_CATEGORY_ROWS, _MAX_CATEGORIES = 20, 200
_CUTS = 32
_KNOTS = 0.005, 0.25, 0.5, 0.75, 0.995


@dataclass(frozen=True)
class Number:
    """A numeric column, with round `cuts` near its quantiles. `knots` bound its quarters."""

    name: str
    has_missing: bool
    cuts: list[float]
    knots: list[float]
    median: float

    @classmethod
    def of(cls, name: str, column: Floats) -> Self:
        known = column[~np.isnan(column)]
        cuts = thresholds(known, np.ones(len(known)), _CUTS, 0.5 / _CUTS)
        knots = np.quantile(known, _KNOTS, method="nearest").tolist() if len(known) else [0.0]
        return cls(name, len(known) < len(column), cuts, sorted({*knots}), knots[len(knots) // 2])

    def below(self, cut: float) -> Clause:
        """Return the clause for the numbers below a cut, in which a missing one is the median."""
        return Clause(self.name, Between(high=cut, missing=self.median < cut))

    def indicators(self) -> Iterator[Clause]:
        if self.has_missing:
            yield Clause(self.name, Between(high=-math.inf, missing=True))

    @property
    def declared(self) -> Input:
        return Input("number", is_flag=set(self.knots) <= {0, 1})


@dataclass(frozen=True)
class Category:
    """A column of text, with its common values as `levels`."""

    name: str
    has_missing: bool
    levels: list[str]

    @classmethod
    def of(cls, name: str, column: Categories) -> Self:
        rows = dict(zip(column.values, np.bincount(column.codes + 1)[1:].tolist(), strict=False))
        common = column.most_common(np.ones(len(column.codes)), _MAX_CATEGORIES)
        levels = [each for each in common if rows[each] >= _MIN_CATEGORY_ROWS]
        return cls(name, bool(is_missing(column).any()), levels)

    def indicators(self) -> Iterator[Clause]:
        yield from (Clause(self.name, Among(frozenset([each]))) for each in self.levels)
        if self.has_missing:
            yield Clause(self.name, Among(frozenset(), missing=True))

    @property
    def declared(self) -> Input:
        return Input("category", tuple(self.levels))


Summary = Number | Category


def summarise(cases: Cases, names: Iterable[str]) -> dict[str, Summary]:
    columns = {name: cases.columns[name] for name in names}
    return {
        name: Category.of(name, each) if isinstance(each, Categories) else Number.of(name, each)
        for name, each in columns.items()
    }
