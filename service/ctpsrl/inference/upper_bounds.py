"""Upper bounds on outcome probabilities, and the extreme means that they allow."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.sparse import csc_array, csr_array

from ctpsrl.inference.arrays import entries_at, entry_pairs, pair_sums, with_data
from ctpsrl.inference.counts import Sparse
from ctpsrl.jit import Flags, Floats, Integers


@dataclass(frozen=True, eq=False)
class UpperBounds:
    """A constraint on each pair's probability masses x:

        sum_y max(x_y - cap_y, 0) <= free

    `cap` has shape (pairs, outcomes). Outcomes that were never seen have no cap and share the
    pair's `free` mass, so their number does not matter. A `free` mass of 1 constrains nothing.
    """

    cap: Sparse
    free: Floats

    def above(self, lower: Sparse) -> "UpperBounds":
        """Return the equivalent bounds on x - lower."""
        cap = csr_array((self.cap - lower).maximum(0))
        exceeded = pair_sums(cap) - pair_sums(self.cap) + pair_sums(lower)
        return UpperBounds(cap, self.free - exceeded)

    def only(self, pairs: Flags) -> "UpperBounds":
        """Return these bounds for the selected pairs, and no bounds for the others."""
        cap = with_data(self.cap, self.cap.data * pairs[entry_pairs(self.cap)])
        cap.eliminate_zeros()
        return UpperBounds(cap, np.where(pairs, np.maximum(self.free, 0.0), 1.0))

    def violation(self, mass: Floats) -> Floats:
        """Return a positive number for each pair that cannot hold this total `mass`."""
        return np.maximum(-self.free, mass - self.free - pair_sums(self.cap))

    def least(self, mass: Floats) -> Sparse:
        """Return the mass that each outcome must have, because the others cannot hold it.

        x_y >= mass - free - sum of the other caps
        """
        spare = np.maximum(self.free + pair_sums(self.cap) - mass, 0.0)
        least = with_data(self.cap, np.maximum(self.cap.data - spare[entry_pairs(self.cap)], 0.0))
        least.eliminate_zeros()
        return least

    def loss(self, mass: Floats, values: Floats) -> Floats:
        """Minimise sum_y x_y (max(values) - values_y) for each pair, given its total `mass`.

        The free mass goes to the best outcome, and the rest fills the caps from the best down.
        """
        left, lost = np.maximum(mass - self.free, 0.0), np.zeros(len(self.free))
        costs = np.max(values) - values
        # All pairs rank the outcomes alike, so none needs sorting.
        for outcome in np.argsort(-values).tolist():
            if column := self._by_outcome.get(outcome):
                pairs, caps = column
                own = left[pairs]
                taken = np.minimum(caps, own)
                left[pairs] = own - taken
                lost[pairs] += taken * costs[outcome]
        return lost

    @cached_property
    def _by_outcome(self) -> dict[int, tuple[Integers, Floats]]:
        """For each outcome that has any caps, the pairs and their caps."""
        columns = csc_array(self.cap)
        columns.sum_duplicates()
        pairs, ends = columns.indices.astype(np.int64), pairwise(columns.indptr.tolist())
        return {y: (pairs[a:b], columns.data[a:b]) for y, (a, b) in enumerate(ends) if a < b}


def share_caps(uppers: Sequence[UpperBounds], pattern: Sparse) -> list[UpperBounds]:
    """Lower each cap to the most that any of the bounds allows its outcome.

    `pattern` has an entry wherever any of them has a cap. If no mass is free, every result is their
    intersection.
    """
    if len(uppers) < 2:
        return list(uppers)
    most, pairs = np.ones(pattern.nnz), entry_pairs(pattern)
    for each in uppers:
        most = np.minimum(most, entries_at(each.cap, pattern) + np.maximum(each.free, 0.0)[pairs])
    allowed = with_data(pattern, most)
    return [UpperBounds(csr_array(each.cap.minimum(allowed)), each.free) for each in uppers]
