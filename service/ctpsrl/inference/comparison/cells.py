"""One table of one dataset's counts as flat arrays, from which a policy's pairs can be selected."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ctpsrl.domain.problem import Shape
from ctpsrl.inference.arrays import group_sums, ratio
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
from ctpsrl.jit import Floats, Integers


@dataclass(frozen=True, eq=False)
class Cells:
    """The cells of some pairs. A cell holds the rows of one pair that had one outcome.

    A row with propensity p represents (1 - p) / p of the rows that took another action: its inverse
    odds. If propensities were not logged, p is the action's share at the observation.
    """

    # The number of rows at each observation, over all actions.
    visits: Floats
    outcomes: int
    # These three arrays have one entry for each pair.
    pairs: Integers
    observation: Integers
    max_inverse_odds: Floats
    # By j = 0, 1, 2 and pair, for a reward range: the sum of inverse_odds^j x (1 - x). Counting a
    # reward at the range's two ends overstates its square by x (1 - x).
    excess_spread: Floats
    # These arrays have one entry for each cell, in order of pair. An unknown `outcome` is numbered
    # after the known ones.
    pair_index: Integers
    outcome: Integers
    count: Floats
    inverse_odds: Floats
    squared_inverse_odds: Floats
    has_propensities: bool
    # The index of each pair and cell in the whole table, or -1 for a pair that has no rows.
    source_pair: Integers
    source_cell: Integers

    @classmethod
    def of(cls, shape: Shape, counts: Counts, table: Table) -> Self:
        """Build the cells of all the pairs that have rows."""
        width = outcome_count(shape, table) + 1

        def keyed(of: Counts) -> tuple[Integers, Floats]:
            own = of[of["table"] == table]
            column = np.where(own["outcome"] == END, width - 2, own["outcome"])
            column = np.where(own["outcome"] == UNKNOWN, width - 1, column)
            return pair_of(shape, own) * width + column, own["weight"]

        keys, count = keyed(counts)
        order = np.argsort(keys, kind="stable")
        keys, count = keys[order], count[order]
        pairs, pair_index = np.unique(keys // width, return_inverse=True)
        observation, outcome = pairs // shape.actions, keys % width
        rows = group_sums(pair_index, count, len(pairs))
        visits = group_sums(observation, rows, shape.observations)
        if is_weighted := has_propensities(counts):
            weighted = [weighted_by_odds(counts, power) for power in (1, 2)]
            found = ((np.searchsorted(keys, at), sums) for at, sums in map(keyed, weighted))
            inverse_odds = [group_sums(*each, len(keys)) for each in found]
            greatest = 1 / least_propensity(shape, counts)[pairs] - 1
        else:
            greatest = np.maximum(visits[observation] / rows - 1, 0)
            inverse_odds = [count * greatest[pair_index] ** power for power in (1, 2)]
        excess_spread = np.zeros((3, len(pairs)))
        if table == Table.REWARDS and shape.reward.is_range:
            squares = [lines_per_pair(shape, counts, Table.SQUARES)[pairs]]
            squares += (
                [lines_per_pair(shape, each, Table.SQUARES)[pairs] for each in weighted]
                if is_weighted
                else [squares[0] * greatest**power for power in (1, 2)]
            )
            at_high = (each * (outcome == 1) for each in (count, *inverse_odds))
            highs = [group_sums(pair_index, each, len(pairs)) for each in at_high]
            excess_spread = np.maximum(np.subtract(highs, squares), 0)
        of_pairs = visits, width - 1, pairs, observation, greatest, excess_spread
        of_cells = pair_index.astype(np.int64), outcome, count, inverse_odds[0], inverse_odds[1]
        source = is_weighted, np.arange(len(pairs)), np.arange(len(keys))
        return cls(*(of_pairs + of_cells + source))

    @cached_property
    def rows(self) -> Floats:
        return self.by_pair(self.count)

    @cached_property
    def sum_inverse_odds(self) -> Floats:
        return self.by_pair(self.inverse_odds)

    @cached_property
    def effective_rows(self) -> Floats:
        """Kish's effective sample size of each pair, under the inverse odds."""
        return ratio(self.sum_inverse_odds**2, self.by_pair(self.squared_inverse_odds))

    @cached_property
    def pair_visits(self) -> Floats:
        return self.visits[self.observation]

    @cached_property
    def per_visit(self) -> Floats:
        return ratio(np.ones(len(self.pairs)), self.pair_visits)

    @cached_property
    def first_cell(self) -> Integers:
        """The index of each pair's first cell, followed by the number of cells."""
        return np.searchsorted(self.pair_index, np.arange(len(self.pairs) + 1))

    @cached_property
    def by_observation(self) -> Sparse:
        """The number of rows over all actions, with shape (observations, outcomes + 1)."""
        size = len(self.visits), self.outcomes + 1
        return Sparse((self.count, (self.observation[self.pair_index], self.outcome)), shape=size)

    def by_pair(self, values: Floats) -> Floats:
        return group_sums(self.pair_index, values, len(self.pairs))

    def sum_squares(self, a: Floats, b: Floats) -> Floats:
        """Sum (a + inverse_odds b)^2 over each pair's rows, given `a` and `b` by cell."""
        cross = a * (a * self.count + 2 * b * self.inverse_odds)
        return self.by_pair(cross + b * b * self.squared_inverse_odds)

    def at(self, pairs: Integers, actions: int) -> "Cells":
        """Select `pairs`, including those that have no rows."""
        place = np.searchsorted(self.pairs, pairs)
        place = np.where(np.append(self.pairs, -1)[place] == pairs, place, -1)
        sizes = np.append(np.diff(self.first_cell), 0)[place]
        pair_index = np.repeat(np.arange(len(pairs)), sizes)
        offsets = self.first_cell[place] - np.cumsum(sizes) + sizes
        cell = np.arange(len(pair_index)) + offsets[pair_index]
        return Cells(
            self.visits,
            self.outcomes,
            pairs,
            pairs // actions,
            np.append(self.max_inverse_odds, 0)[place],
            np.pad(self.excess_spread, ((0, 0), (0, 1)))[:, place],
            pair_index,
            self.outcome[cell],
            self.count[cell],
            self.inverse_odds[cell],
            self.squared_inverse_odds[cell],
            self.has_propensities,
            place,
            cell,
        )
