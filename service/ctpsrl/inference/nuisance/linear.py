"""Ridge and logistic regression, with the penalty chosen by marginal likelihood."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from ctpsrl.jit import Flags, Floats, Integers

_MAX_NEWTON_STEPS, _MAX_STEP, _TOLERANCE = 25, 4.0, 1e-3
_MIN_CURVATURE = 1e-4
# A prior must raise the log-likelihood by this much to be preferred to leaving its inputs out.
_MIN_EVIDENCE = 1.0


@dataclass(frozen=True)
class Target:
    """The values to predict: 0 or 1 if `is_binary`, and otherwise standardised numbers.

    `clusters` numbers the groups of rows that are not independent of each other.
    """

    values: Floats
    is_binary: bool
    clusters: Integers

    def __getitem__(self, rows: Integers | Flags) -> "Target":
        return Target(self.values[rows], self.is_binary, self.clusters[rows])

    def mean(self, link: Floats) -> Floats:
        return np.asarray(expit(link)) if self.is_binary else link

    def gradient(self, link: Floats) -> tuple[Floats, Floats]:
        """Return each row's residual, and the curvature of its loss."""
        mean = self.mean(link)
        curvature = mean * (1 - mean) if self.is_binary else np.ones_like(mean)
        return self.values - mean, np.maximum(curvature, _MIN_CURVATURE)

    def loss(self, link: Floats) -> Floats:
        if self.is_binary:
            return np.asarray(np.logaddexp(0, link) - self.values * link)
        return np.asarray((self.values - link) ** 2 / 2)

    @cached_property
    def _has_repeats(self) -> bool:
        return len(np.unique(self.clusters)) < len(self.clusters)

    def design_effect(self, residuals: Floats) -> float:
        """Return the factor by which clusters inflate the variance of the residuals' sum."""
        if not self._has_repeats or not residuals.any():
            return 1.0
        sums = np.bincount(self.clusters, residuals)
        return max(float(sums @ sums / (residuals @ residuals)), 1.0)


def regress(
    inputs: Floats, target: Target, penalties: Floats, offset: Floats, start: Floats | None = None
) -> Floats:
    """Minimise the loss plus sum(penalties * coefficients^2) / 2, by Newton's method."""
    coefficients = np.zeros(inputs.shape[1]) if start is None else start
    for _ in range(_MAX_NEWTON_STEPS if target.is_binary else 1):
        residuals, curvature = target.gradient(offset + inputs @ coefficients)
        scaled = inputs * np.sqrt(curvature)[:, None]
        gradient = residuals @ inputs - penalties * coefficients
        step = np.linalg.solve(scaled.T @ scaled + np.diag(penalties), gradient)
        # A full step can overshoot where probabilities are near 0 or 1.
        size = float(np.sqrt(np.mean((inputs @ step) ** 2))) if len(inputs) else 0.0
        coefficients = coefficients + step / max(size / _MAX_STEP * target.is_binary, 1.0)
        if size < _TOLERANCE:
            break
    return coefficients


def partialled(inputs: Floats, given: Floats, weights: Floats) -> Floats:
    """Return what is left of `inputs` after a weighted regression on `given`."""
    weighted = given * weights[:, None]
    gram = weighted.T @ given + 1e-6 * np.eye(given.shape[1])
    return np.asarray(inputs - given @ np.linalg.solve(gram, weighted.T @ inputs))


def best_penalty(
    information: Floats, scores: Floats, target: Target, residuals: Floats
) -> float | None:
    """Choose a ridge penalty for orthogonal inputs, or return None if they seem to be noise.

    With `information` d = x'Wx and `scores` g = x'r for each input, and a prior variance of t times
    the noise variance v, twice the marginal log-likelihood is, up to a constant,

        sum(g^2 t / (1 + t d)) / v - sum(log(1 + t d))

    For a binary target v = 1. Otherwise v is profiled out. The penalty is 1 / t.
    """
    if not len(information) or information.max() <= 0 or not residuals.any():
        return None
    effect = target.design_effect(residuals)
    variances = np.geomspace(1e-2, 1e4, 40)[:, None] / information.mean()
    explained = (scores**2 * variances / (1 + variances * information)).sum(axis=1)
    if not target.is_binary:
        left = np.maximum(1 - explained / (residuals @ residuals), 1e-9)
        explained = -len(residuals) * np.log(left)
    evidence = (explained / effect - np.log1p(variances * information).sum(axis=1)) / 2
    best = int(evidence.argmax())
    return float(1 / variances[best, 0]) if evidence[best] > _MIN_EVIDENCE else None
