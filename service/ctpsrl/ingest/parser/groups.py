"""Measure whether the rows that share a value of some column also share their action."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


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
