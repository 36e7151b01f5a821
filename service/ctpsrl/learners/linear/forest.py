"""Trees as plain arrays, so that serving needs no tree library."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ctpsrl.jit import Floats, Integers, compiled
from ctpsrl.learners.linear.archive import require, require_indices, require_shape

Indices = NDArray[np.int32]
Singles = NDArray[np.float32]


@dataclass(frozen=True)
class Forest:
    """A case at node i goes to children[i, 1] if its columns[i] is over thresholds[i], and else to
    children[i, 0]. Each tree starts at one of `roots`. A negative reference ~j is leaf j.
    """

    width: int
    leaves: int
    roots: Indices
    columns: Indices
    thresholds: Floats
    children: Indices

    def __post_init__(self) -> None:
        nodes = self.columns.size
        require_shape(self.roots, max(self.roots.size, 1))
        require_shape(self.columns, nodes)
        require_shape(self.thresholds, nodes)
        require_shape(self.children, nodes, 2)
        require_indices(self.columns, self.width)
        for references in (self.roots, self.children):
            require_indices(references[references >= 0], nodes)
            require_indices(~references[references < 0], self.leaves)
        descends = (self.children < 0) | (self.children > np.arange(nodes)[:, None])
        require(descends.all(), "a tree has a cycle")

    def find_leaves(self, matrix: Floats) -> Indices:
        """(trees, n) from (n, width)."""
        require_shape(matrix, len(matrix), self.width)
        # The trees were grown on single precision.
        single = np.ascontiguousarray(matrix, np.float32)
        return _descend(single, self.roots, self.columns, self.thresholds, self.children)


@compiled
def _descend(
    matrix: Singles, roots: Indices, columns: Indices, thresholds: Floats, children: Indices
) -> Indices:
    """All cases take a step in turn, so that the processor need not wait for each one's node."""
    at = np.empty((len(roots), len(matrix)), np.int32)
    for tree in range(len(roots)):
        at[tree] = roots[tree]
        is_moving = True
        while is_moving:
            is_moving = False
            for case in range(len(matrix)):
                node = at[tree, case]
                if node >= 0:
                    side = int(matrix[case, columns[node]] > thresholds[node])
                    at[tree, case] = children[node, side]
                    is_moving = True
    return ~at


@compiled
def average_leaves(leaves: Indices, values: Singles) -> Floats:
    """(n, outputs): the mean over trees of `values`, which is (leaves, outputs)."""
    trees, n = leaves.shape
    total = np.zeros((n, values.shape[1]))
    for tree in range(trees):
        for case in range(n):
            row, leaf = total[case], values[leaves[tree, case]]
            for output in range(len(row)):
                row[output] += leaf[output]
    total /= trees
    return total


@compiled
def add_to_leaves(totals: Floats, leaves: Indices, actions: Integers, amounts: Floats) -> None:
    """Adds `amounts` (n, k) to `totals` (leaves, actions, k), at each line's leaves and action."""
    for tree in range(len(leaves)):
        for line in range(len(actions)):
            for k in range(amounts.shape[1]):
                totals[leaves[tree, line], actions[line], k] += amounts[line, k]
