"""Measure whether the rows that share a value of some column also share their action.

The Spark reader and the service share this. Nothing else in the client needs NumPy.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The evidence that groups must give. Chance gives so much about once in a million columns.
_BITS = 20
# The agreement that a column needs if it has many groups, and if it has a handful.
AGREEMENT, _AGREEMENT_OF_FEW = 0.5, 0.9
# Fewer groups than this, for two actions, may as well be versions of the actions.
HANDFUL = 20
# Columns whose numbers of groups are within this ratio are taken to describe the same units.
SAME_UNITS = 1.1


@dataclass(frozen=True)
class Groups:
    """The groups into which a column divides some rows.

    Attributes:
        count: The number of groups.
        repeated: The number that have several rows.
        mixed: The number that have several actions.
        chance: The probability that rows of two different repeated groups differ in their action.
        agreement: Fleiss' kappa, 1 - d / chance, where d is that probability within a group. It is
            0 if actions are drawn row by row, however uneven their shares, and 1 if no group is
            mixed.
        bits: About -log2 of the probability that rows would agree so often by chance.
        by_action: For each action, the number of groups in which it is the most frequent.
    """

    count: int
    repeated: int
    mixed: int
    chance: float
    agreement: float
    bits: float
    by_action: NDArray[np.intp]

    @classmethod
    def of(
        cls, values: NDArray[Any], actions: NDArray[np.intp], rows: NDArray[np.float64]
    ) -> "Groups":
        """Summarise the number of `rows` for each distinct pair of a value and an action."""
        group = np.unique(values, return_inverse=True)[1]
        sizes = np.bincount(group, rows)
        order = np.lexsort((rows, group))
        largest = order[np.diff(group[order], append=len(sizes)) > 0]
        is_repeated = sizes > 1
        repeated, chance, agreement = int(is_repeated.sum()), 0.0, 0.0
        if repeated:
            shares = np.bincount(actions, is_repeated[group] * rows / sizes[group]) / repeated
            chance = float(1 - shares @ shares) if np.count_nonzero(shares) > 1 else 0.0
        if chance:
            equal_pairs = np.bincount(group, rows * (rows - 1))[is_repeated]
            differing = 1 - equal_pairs / (sizes * (sizes - 1))[is_repeated]
            agreement = float(1 - differing.mean() / chance)
        frequency = np.bincount(actions, rows)[actions[largest]] / rows.sum()
        agreeing = np.maximum(2 * rows[largest] - sizes - 1, 0)
        return cls(
            len(sizes),
            repeated,
            int(np.count_nonzero(rows[largest] < sizes)),
            chance,
            agreement,
            float(agreeing @ -np.log2(frequency)),
            np.bincount(actions[largest]),
        )

    def are_many(self, scale: float) -> bool:
        """Return whether there are more than a handful, if these are one in `scale` of them."""
        actions = max(int(np.count_nonzero(self.by_action)), 2)
        return self.count * scale >= HANDFUL / 2 * actions

    def agree(self, scale: float) -> bool:
        return self.agreement >= (AGREEMENT if self.are_many(scale) else _AGREEMENT_OF_FEW)

    @property
    def are_significant(self) -> bool:
        return self.bits >= _BITS

    def restate_action(self, rows: NDArray[Any], are_named_units: bool) -> bool:
        """Return whether an action with many `rows` has one value, as a control has one price."""
        if are_named_units:
            return bool(self.by_action.max() < 2)
        size = max(len(rows), len(self.by_action))
        rows, groups = (np.pad(each, (0, size - len(each))) for each in (rows, self.by_action))
        is_single = groups < 2
        return bool(is_single[np.argsort(-rows)[:2]].any() or 10 * rows @ is_single > rows.sum())
