"""A small cross-fitted regression, which predicts a policy's later scores at one step.

It is fitted again for each policy and each gamma, so it must be quick. The features reach it
through the predictions of the large models, which are fitted only once.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ctpsrl.inference.counts import Sparse
from ctpsrl.inference.episodes.sample import FOLDS
from ctpsrl.jit import Flags, Floats, Integers

# Slopes and the means of groups are shrunk as if this many more rows had shown no effect.
_PRIOR_ROWS = 10.0


class Regression:
    """Fit on the `taken` rows and predict all rows, each from the folds other than its own.

    The model is linear in `inputs`, and then adds the mean residual in each of the `groupings`.
    `folds` must be in ascending order.
    """

    def __init__(
        self, inputs: Sequence[Floats], groupings: Sequence[Integers], folds: Integers, taken: Flags
    ) -> None:
        varied = [(x - x.mean()) / x.std() for x in inputs if np.ptp(x) > 1e-6 * np.abs(x).max()]
        self._inputs, self._taken = np.column_stack([np.ones(len(folds)), *varied]), taken
        self._fitted = self._inputs[taken]
        self._all, self._own = (
            [slice(*ends) for ends in pairwise(np.searchsorted(each, np.arange(FOLDS + 1)))]
            for each in (folds, folds[taken])
        )
        grams = np.array([self._fitted[own].T @ self._fitted[own] for own in self._own])
        penalties = np.diag([1e-9, *[_PRIOR_ROWS] * len(varied)])
        self._inverses = np.linalg.inv(grams.sum(axis=0) - grams + penalties)
        self._groupings, count = [], np.count_nonzero(taken)
        for groups in groupings:
            cells, size = groups * FOLDS + folds, (int(groups.max()) + 1) * FOLDS
            members = Sparse((np.ones(count), cells[taken], np.arange(count + 1)), (count, size)).T
            rows = _from_other_folds(members @ np.ones((count, 1)))
            self._groupings.append((cells, members, rows + _PRIOR_ROWS))

    def __call__(self, targets: Floats) -> Floats:
        """Take targets of shape (taken rows, columns), and predict each column."""
        moments = np.array([self._fitted[own].T @ targets[own] for own in self._own])
        slopes = self._inverses @ (moments.sum(axis=0) - moments)
        found = np.concatenate([self._inputs[at] @ slopes[k] for k, at in enumerate(self._all)])
        for cells, members, rows in self._groupings:
            found += (_from_other_folds(members @ (targets - found[self._taken])) / rows)[cells]
        return found


def _from_other_folds(sums: Floats) -> Floats:
    by_fold = sums.reshape(-1, FOLDS, sums.shape[1])
    return np.asarray((by_fold.sum(axis=1, keepdims=True) - by_fold).reshape(sums.shape))
