"""How much a column says, by itself, about rewards and about what the logs chose."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ctpsrl.jit import Floats, Integers
from ctpsrl.learners.linear.cases import Lines

FLOOR = 1.5
"""The least weight of a column in distances, beside a mean of 1 for what the scores add. A column
may matter only together with others, which its score does not show."""


class Relevance:
    """Score tests against contrasts c_k of the lines, which are orthonormal and sum to 0.

    In each source of lines, each action has a contrast of its rewards about their mean. In a
    confounded log, each action also has the contrast of being chosen. For a standardised column x,
    sum_k (c_k . x)^2 is chi-squared with a degree of freedom for each contrast if x says nothing.
    """

    def __init__(self, sources: Sequence[Lines], are_confounded: Sequence[bool]) -> None:
        rewards, choices = [], []
        for lines, is_confounded in zip(sources, are_confounded, strict=True):
            groups = np.unique(lines.actions, return_inverse=True)[1]
            rewards.append(_unit_rows(groups, _deviations(groups, lines.rewards)))
            choices.append(_unit_rows(groups, np.full(len(lines), float(is_confounded))))
        self._rewards = sparse.block_diag(rewards, format="csr")
        self._choices = sparse.block_diag(choices, format="csr")
        sizes = np.array([len(lines) for lines in sources])
        source = np.repeat(np.arange(len(sources)), sizes)
        self._confounded = _unit_rows(source, np.repeat(are_confounded, sizes).astype(np.float64))
        # Choices are contrasts only once each log's own mean is taken out.
        self.freedom = self._rewards.shape[0] + self._choices.shape[0] - self._confounded.shape[0]

    def of(self, columns: Floats) -> Floats:
        """(width,) from (n, width): chi-squared less its mean under chance."""
        centred = columns - columns.mean(axis=0)
        parts = self._rewards, self._choices, self._confounded
        rewards, choices, means = (np.square(part @ centred).sum(axis=0) for part in parts)
        variances = np.maximum(centred.var(axis=0), np.finfo(float).tiny)
        return np.asarray((rewards + choices - means) / variances - self.freedom)

    def weights(self, columns: Floats) -> Floats:
        """(width,) factors for squared distances: near equal until the scores pass chance."""
        chance = np.sqrt(2 * max(self.freedom, 1))
        excess = np.maximum(self.of(columns) - chance, 0)
        return np.asarray(FLOOR + excess / (excess.mean() + chance))


def _deviations(groups: Integers, rewards: Floats) -> Floats:
    is_known = ~np.isnan(rewards)
    known = np.where(is_known, rewards, 0)
    means = np.bincount(groups, known) / np.maximum(np.bincount(groups, is_known), 1)
    return np.where(is_known, known - means[groups], 0).round(12)


def _unit_rows(groups: Integers, values: Floats) -> sparse.csr_array:
    """A row of length 1 for each group, with its own lines' values. Rows of zeros are left out."""
    norms = np.sqrt(np.bincount(groups, values**2))
    rows, [lines] = (norms > 0).cumsum() - 1, np.nonzero(values)
    entries = values[lines] / norms[groups[lines]], (rows[groups[lines]], lines)
    return sparse.csr_array(entries, shape=(int((norms > 0).sum()), len(values)))
