"""One table of one dataset as flat arrays, of which a policy needs only some rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ctpsrl.domain.problem import Shape
from ctpsrl.inference.counts import (
    END,
    UNKNOWN,
    Counts,
    Sparse,
    Table,
    has_propensities,
    least_propensity,
    lines_per_pair,
    outcome_count,
    pair_of,
    weighted_by_odds,
)

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


def sums(groups: Integers, values: Floats, size: int) -> Floats:
    return np.asarray(np.bincount(groups, values, size), np.float64)


def ratio(above: Floats, below: Floats, otherwise: Floats | float = 0.0) -> Floats:
    return np.where(below > 0, above / np.where(below > 0, below, 1.0), otherwise)


@dataclass(frozen=True, eq=False)
class Cells:
    """A row is a pair, and a cell the lines of a row that met one outcome.

    A line that was chosen with the probability p stands for its `odds`, (1 - p) / p, of the cases
    that did not get its action. With no logged propensities, p is the action's share.
    """

    # (observations,) the lines of all actions.
    visits: Floats
    outcomes: int
    # (rows,)
    pairs: Integers
    observation: Integers
    greatest_odds: Floats
    # (3, rows) for a reward range: the sums of odds^j x (1 - x), by which the lines' spread is less
    # than that of their shares at the range's ends.
    rounding: Floats
    # (cells,) by ascending row. An unknown `outcome` is numbered after the known ones.
    row: Integers
    outcome: Integers
    count: Floats
    odds: Floats
    squared_odds: Floats
    has_propensities: bool
    # Each row's and cell's place in the whole table, or -1 for a row that has no lines.
    whole_row: Integers
    whole_cell: Integers

    @classmethod
    def of(cls, shape: Shape, counts: Counts, table: Table) -> Self:
        """The pairs that have lines."""
        width = outcome_count(shape, table) + 1

        def keyed(of: Counts) -> tuple[Integers, Floats]:
            own = of[of["table"] == table]
            column = np.where(own["outcome"] == END, width - 2, own["outcome"])
            column = np.where(own["outcome"] == UNKNOWN, width - 1, column)
            return pair_of(shape, own) * width + column, own["weight"]

        keys, count = keyed(counts)
        order = np.argsort(keys, kind="stable")
        keys, count = keys[order], count[order]
        pairs, row = np.unique(keys // width, return_inverse=True)
        observation, outcome = pairs // shape.actions, keys % width
        lines = sums(row, count, len(pairs))
        visits = sums(observation, lines, shape.observations)
        if is_weighted := has_propensities(counts):
            weighted = [weighted_by_odds(counts, power) for power in (1, 2)]
            found = [keyed(each) for each in weighted]
            odds = [sums(np.searchsorted(keys, at), each, len(keys)) for at, each in found]
            greatest = 1 / least_propensity(shape, counts)[pairs] - 1
        else:
            greatest = np.maximum(visits[observation] / lines - 1, 0)
            odds = [count * greatest[row] ** power for power in (1, 2)]
        rounding = np.zeros((3, len(pairs)))
        if table == Table.REWARDS and shape.reward.is_range:
            squares = [lines_per_pair(shape, counts, Table.SQUARES)[pairs]]
            squares += (
                [lines_per_pair(shape, each, Table.SQUARES)[pairs] for each in weighted]
                if is_weighted
                else [squares[0] * greatest**power for power in (1, 2)]
            )
            highs = [sums(row, each * (outcome == 1), len(pairs)) for each in (count, *odds)]
            rounding = np.maximum(np.subtract(highs, squares), 0)
        rows = visits, width - 1, pairs, observation, greatest, rounding
        cells = row.astype(np.int64), outcome, count, odds[0], odds[1]
        whole = is_weighted, np.arange(len(pairs)), np.arange(len(keys))
        return cls(*(rows + cells + whole))

    @cached_property
    def lines(self) -> Floats:
        return self.by_row(self.count)

    @cached_property
    def stood_for(self) -> Floats:
        """(rows,) the sum of the odds."""
        return self.by_row(self.odds)

    @cached_property
    def effective_lines(self) -> Floats:
        """(rows,) Kish's: as many lines of equal odds would be as precise."""
        return ratio(self.stood_for**2, self.by_row(self.squared_odds))

    @cached_property
    def row_visits(self) -> Floats:
        return self.visits[self.observation]

    @cached_property
    def per_visit(self) -> Floats:
        return ratio(np.ones(len(self.pairs)), self.row_visits)

    @cached_property
    def first_cell(self) -> Integers:
        """(rows + 1,)"""
        return np.searchsorted(self.row, np.arange(len(self.pairs) + 1))

    @cached_property
    def by_observation(self) -> Sparse:
        """(observations, outcomes + 1) the lines of all actions together."""
        size = len(self.visits), self.outcomes + 1
        return Sparse((self.count, (self.observation[self.row], self.outcome)), shape=size)

    def by_row(self, values: Floats) -> Floats:
        return sums(self.row, values, len(self.pairs))

    def at(self, pairs: Integers, actions: int) -> "Cells":
        """A row for each of `pairs`, whether it has lines or not."""
        place = np.searchsorted(self.pairs, pairs)
        place = np.where(np.append(self.pairs, -1)[place] == pairs, place, -1)
        sizes = np.append(np.diff(self.first_cell), 0)[place]
        row = np.repeat(np.arange(len(pairs)), sizes)
        cell = np.arange(len(row)) + (self.first_cell[place] - np.cumsum(sizes) + sizes)[row]
        return Cells(
            self.visits,
            self.outcomes,
            pairs,
            pairs // actions,
            np.append(self.greatest_odds, 0)[place],
            np.pad(self.rounding, ((0, 0), (0, 1)))[:, place],
            row,
            self.outcome[cell],
            self.count[cell],
            self.odds[cell],
            self.squared_odds[cell],
            self.has_propensities,
            place,
            cell,
        )
