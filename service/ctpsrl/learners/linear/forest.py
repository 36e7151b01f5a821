"""Decision trees as plain arrays, so that serving needs no tree library."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ctpsrl.jit import Floats, Integers, compiled
from ctpsrl.learners.linear.archive import require, require_indices, require_shape

Indices = NDArray[np.int32]
Singles = NDArray[np.float32]


@dataclass(frozen=True)
class Forest:
    """Trees that start at `roots`, where a negative reference ~j stands for leaf j.

    From node i, a context goes to children[i, 1] if its value in columns[i] exceeds thresholds[i],
    and otherwise to children[i, 0].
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

    @classmethod
    def single_leaf(cls, width: int) -> "Forest":
        none = np.empty(0, np.int32)
        return cls(width, 1, np.array([~0], np.int32), none, np.empty(0), none.reshape(0, 2))

    def find_leaves(self, matrix: Floats) -> Indices:
        """Return the leaves (trees, n) that the encoded contexts (n, width) fall into."""
        require_shape(matrix, len(matrix), self.width)
        # The trees were grown on single precision.
        single = np.ascontiguousarray(matrix, np.float32)
        return _descend(single, self.roots, self.columns, self.thresholds, self.children)


@compiled
def _descend(
    matrix: Singles, roots: Indices, columns: Indices, thresholds: Floats, children: Indices
) -> Indices:
    """Advance all contexts one level at a time, so that their memory reads overlap."""
    at = np.empty((len(roots), len(matrix)), np.int32)
    for tree in range(len(roots)):
        at[tree] = roots[tree]
        is_moving = True
        while is_moving:
            is_moving = False
            for i in range(len(matrix)):
                node = at[tree, i]
                if node >= 0:
                    side = int(matrix[i, columns[node]] > thresholds[node])
                    at[tree, i] = children[node, side]
                    is_moving = True
    return ~at


@compiled
def average_leaves(leaves: Indices, values: Singles) -> Floats:
    """Average `values` (leaves, outputs) over the trees, giving (n, outputs)."""
    trees, n = leaves.shape
    total = np.zeros((n, values.shape[1]))
    for tree in range(trees):
        for i in range(n):
            row, leaf = total[i], values[leaves[tree, i]]
            for output in range(len(row)):
                row[output] += leaf[output]
    total /= trees
    return total


@compiled
def add_to_leaves(totals: Floats, leaves: Indices, actions: Integers, amounts: Floats) -> None:
    """Add `amounts` (n, k) to `totals` (leaves, actions, k), at each row's leaves and action."""
    for tree in range(len(leaves)):
        for i in range(len(actions)):
            for k in range(amounts.shape[1]):
                totals[leaves[tree, i], actions[i], k] += amounts[i, k]
