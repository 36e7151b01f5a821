"""Upper bounds on a table's probabilities, and the best and worst means that they leave."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array

from ctpsrl.inference.counts import Sparse
from ctpsrl.jit import Flags, Floats, Integers, compiled


def row_sums(matrix: Sparse) -> Floats:
    return np.asarray(matrix.sum(axis=1), np.float64)


def rows_of(matrix: Sparse) -> NDArray[np.intp]:
    """The row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def with_data(matrix: Sparse, data: Floats) -> Sparse:
    """Other values at the same entries."""
    return csr_array((data, matrix.indices, matrix.indptr), matrix.shape, copy=True)


def entries_at(matrix: Sparse, pattern: Sparse) -> Floats:
    """The values of `matrix` at the entries that `pattern` stores."""
    return np.asarray(matrix[rows_of(pattern), pattern.indices]) if pattern.nnz else np.empty(0)


@dataclass(frozen=True, eq=False)
class UpperBounds:
    """Each pair's masses x keep to

        sum_y max(x_y - cap_y, 0) <= free

    `cap` is (pairs, outcomes). Outcomes that were never seen have none, and share the (pairs,)
    `free` mass, so their number does not matter. A `free` of 1 bounds nothing.
    """

    cap: Sparse
    free: Floats

    def above(self, lower: Sparse) -> "UpperBounds":
        """The same bounds, on x - lower."""
        cap = csr_array((self.cap - lower).maximum(0))
        exceeded = row_sums(cap) - row_sums(self.cap) + row_sums(lower)
        return UpperBounds(cap, self.free - exceeded)

    def only(self, pairs: Flags) -> "UpperBounds":
        cap = with_data(self.cap, self.cap.data * pairs[rows_of(self.cap)])
        cap.eliminate_zeros()
        return UpperBounds(cap, np.where(pairs, np.maximum(self.free, 0.0), 1.0))

    def violation(self, mass: Floats) -> Floats:
        """(pairs,) positive where no masses with this total keep to the bounds."""
        return np.maximum(-self.free, mass - self.free - row_sums(self.cap))

    def least(self, mass: Floats) -> Sparse:
        """What each outcome must have of this total, since the others cannot hold it:

        x_y >= mass - free - sum of the other caps
        """
        spare = np.maximum(self.free + row_sums(self.cap) - mass, 0.0)
        least = with_data(self.cap, np.maximum(self.cap.data - spare[rows_of(self.cap)], 0.0))
        least.eliminate_zeros()
        return least

    def loss(self, mass: Floats, worth: Floats) -> Floats:
        """(pairs,) the least sum_y x_y (max(worth) - worth_y), for masses with this total.

        The free mass goes to the best outcome, and the rest fills the caps from the best down.
        """
        order, left = np.argsort(-worth).astype(np.int64), np.maximum(mass - self.free, 0.0)
        return _filled(*self._by_outcome, order, np.max(worth) - worth, left)

    @cached_property
    def _by_outcome(self) -> tuple[Integers, Integers, Floats]:
        columns = csc_array(self.cap)
        return columns.indptr.astype(np.int64), columns.indices.astype(np.int64), columns.data


@compiled
def _filled(
    starts: Integers, pairs: Integers, caps: Floats, order: Integers, cost: Floats, left: Floats
) -> Floats:
    """All pairs rank the outcomes alike, so one pass by outcome spares sorting each pair."""
    total = np.zeros(len(left))
    for outcome in order:
        for k in range(starts[outcome], starts[outcome + 1]):
            taken = min(caps[k], left[pairs[k]])
            left[pairs[k]] -= taken
            total[pairs[k]] += taken * cost[outcome]
    return total


def shared(uppers: Sequence[UpperBounds], pattern: Sparse) -> list[UpperBounds]:
    """Each, with no cap above the most that any of them allows the outcome. `pattern` has an entry
    wherever one of them has a cap. Where no mass is free, they all become their intersection."""
    if len(uppers) < 2:
        return list(uppers)
    most, rows = np.ones(pattern.nnz), rows_of(pattern)
    for each in uppers:
        most = np.minimum(most, entries_at(each.cap, pattern) + np.maximum(each.free, 0.0)[rows])
    allowed = with_data(pattern, most)
    return [UpperBounds(csr_array(each.cap.minimum(allowed)), each.free) for each in uppers]
