"""Scoring how much a column says, by itself, about the rewards and the logged choices."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ctpsrl.jit import Floats, Integers
from ctpsrl.learners.linear.cases import TrainingRows
from ctpsrl.learners.linear.tuning import TUNING


class Relevance:
    """Score tests against contrasts c_k of the rows, which are orthonormal and sum to 0.

    In each source, each action has a contrast of its rewards about their mean. In a confounded log,
    it also has a contrast of being chosen. For a standardised column x that is irrelevant, sum_k
    (c_k . x)^2 is chi-squared with one degree of freedom per contrast.
    """

    def __init__(self, sources: Sequence[TrainingRows], are_confounded: Sequence[bool]) -> None:
        rewards, choices = [], []
        for rows, is_confounded in zip(sources, are_confounded, strict=True):
            groups = np.unique(rows.actions, return_inverse=True)[1]
            rewards.append(_unit_rows(groups, _deviations(groups, rows.rewards)))
            choices.append(_unit_rows(groups, np.full(len(rows), float(is_confounded))))
        self._rewards = sparse.block_diag(rewards, format="csr")
        self._choices = sparse.block_diag(choices, format="csr")
        sizes = np.array([len(rows) for rows in sources])
        source = np.repeat(np.arange(len(sources)), sizes)
        self._confounded = _unit_rows(source, np.repeat(are_confounded, sizes).astype(np.float64))
        # Choices are contrasts only after each log's own mean has been removed.
        self.freedom = self._rewards.shape[0] + self._choices.shape[0] - self._confounded.shape[0]

    def of(self, columns: Floats) -> Floats:
        """Return each column's chi-squared statistic, minus its mean for an irrelevant column."""
        centred = columns - columns.mean(axis=0)
        parts = self._rewards, self._choices, self._confounded
        rewards, choices, means = (np.square(part @ centred).sum(axis=0) for part in parts)
        variances = np.maximum(centred.var(axis=0), np.finfo(float).tiny)
        return np.asarray((rewards + choices - means) / variances - self.freedom)

    def weights(self, columns: Floats) -> Floats:
        """Return the columns' weights in distances, which are near equal until a score is clear."""
        noise = np.sqrt(2 * max(self.freedom, 1))
        excess = np.maximum(self.of(columns) - noise, 0)
        return np.asarray(TUNING.min_column_weight + excess / (excess.mean() + noise))


def _deviations(groups: Integers, rewards: Floats) -> Floats:
    is_known = ~np.isnan(rewards)
    known = np.where(is_known, rewards, 0)
    means = np.bincount(groups, known) / np.maximum(np.bincount(groups, is_known), 1)
    return np.where(is_known, known - means[groups], 0).round(12)


def _unit_rows(groups: Integers, values: Floats) -> sparse.csr_array:
    """Return a matrix with a unit vector of each group's values, omitting all-zero groups."""
    norms = np.sqrt(np.bincount(groups, values**2))
    places, [rows] = (norms > 0).cumsum() - 1, np.nonzero(values)
    entries = values[rows] / norms[groups[rows]], (places[groups[rows]], rows)
    return sparse.csr_array(entries, shape=(int((norms > 0).sum()), len(values)))
