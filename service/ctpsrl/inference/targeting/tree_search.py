"""Search for the decision tree whose leaves, each with its best option, earn the most.

With M the matrix of the clauses' results and s an option's payoffs, M' diag(s) M holds its total
in every intersection of two clauses. That gives the best tree of depth 2 exactly. A deeper tree
tries several roots, ranked by the best tree of depth 2 under each, and then moves the root for as
long as another one suits its branches better.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctpsrl.inference.targeting.cases import Cases, Clause
from ctpsrl.inference.targeting.formulas import Tree
from ctpsrl.jit import Floats, Integers

_Array = NDArray[np.floating[Any]]

_ROOTS_TRIED, _MOVES = 4, 3


class _Node(NamedTuple):
    """A leaf, where the `choice` is an option, or a split, where it is a clause."""

    total: float
    choice: int
    branches: "tuple[_Node, _Node] | None" = None


class TreeSearch:
    """`payoffs` has the shape (cases, options), and each split costs a `penalty`."""

    def __init__(
        self, cases: Cases, clauses: Sequence[Clause], payoffs: Floats, penalty: float
    ) -> None:
        self._clauses, self._penalty = clauses, penalty
        results = np.array([cases.holds(each) for each in clauses], np.float32)
        self._results = results.reshape(len(clauses), cases.size).T.copy()
        self._payoffs = (payoffs - payoffs[:, :1]).astype(np.float32)

    def best(self, depth: int) -> Tree | float:
        """Return a tree of at most `depth` levels, whose leaves are the indices of options."""
        return self._as_tree(self._search(np.arange(len(self._payoffs)), depth, _ROOTS_TRIED))

    def _as_tree(self, node: _Node) -> Tree | float:
        if node.branches is None:
            return float(node.choice)
        return Tree(self._clauses[node.choice], *map(self._as_tree, node.branches))

    def _search(self, rows: Integers, depth: int, roots: int) -> _Node:
        payoffs = self._payoffs[rows]
        totals = payoffs.sum(axis=0)
        best = _Node(float(totals.max()), int(totals.argmax()))
        attainable = payoffs.max(axis=1).sum() - best.total
        if not depth or not self._clauses or attainable <= self._penalty:
            return best
        results = self._results[rows]
        inside = payoffs.T @ results
        outside = totals[:, None] - inside
        promise = inside.max(axis=0) + outside.max(axis=0)
        if depth > 1:
            promise = self._with_second_splits(results, payoffs, inside, outside)
        # Neighbouring cuts give much the same tree, so each column offers only its best one.
        ranked = np.argsort(-promise, kind="stable").tolist()
        by_column = {self._clauses[index].column: index for index in reversed(ranked)}
        tried = sorted(by_column.values(), key=ranked.index)[: roots if depth > 2 else 1]
        for index in tried:
            if (found := self._split(rows, index, depth, roots)).total > best.total:
                best = found
        for _ in range(_MOVES if depth > 2 else 0):
            if best.branches is None:
                break
            yes, no = (self._earnings(rows, branch) for branch in best.branches)
            index = int(np.argmax((yes - no) @ results))
            if (
                index == best.choice
                or (moved := self._split(rows, index, depth, roots)).total <= best.total
            ):
                break
            best = moved
        return best

    def _split(self, rows: Integers, index: int, depth: int, roots: int) -> _Node:
        holds = self._results[rows, index] > 0
        yes, no = (
            self._search(rows[side], depth - 1, max(roots // 2, 1)) for side in (holds, ~holds)
        )
        return _Node(yes.total + no.total - self._penalty, index, (yes, no))

    def _with_second_splits(
        self, results: _Array, payoffs: _Array, inside: _Array, outside: _Array
    ) -> Floats:
        """Return the total of the best tree of depth 2 under each root, before its own penalty."""
        both = np.array([(results.T * own) @ results for own in payoffs.T[1:]])
        both = np.concatenate([np.zeros_like(both[:1]), both])
        total = np.zeros(results.shape[1])
        for side, part in ((inside, both), (outside, inside[:, None, :] - both)):
            split = part.max(axis=0) + (side[:, :, None] - part).max(axis=0)
            total += np.maximum(side.max(axis=0), split.max(axis=1) - self._penalty)
        return total

    def _earnings(self, rows: Integers, node: _Node) -> Floats:
        if node.branches is None:
            return np.asarray(self._payoffs[rows, node.choice])
        yes, no = (self._earnings(rows, branch) for branch in node.branches)
        return np.where(self._results[rows, node.choice] > 0, yes, no)
