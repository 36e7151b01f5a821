"""Compute the sampling error of an estimate from the score, or influence, of each of its rows.

Give each row a weight g ~ Exp(1), as the Bayesian bootstrap does, and add the most harmful rows
that could have occurred. With psi the score of a row, the sampling error is a quantile of

    T = -sum_rows (g - 1) psi - sum_added g psi

For one mean this is Gaffke's bound to first order, and for two it is the melded interval of Fay,
Proschan and Brittain (2015). The quantile comes from a saddlepoint approximation, so no random
numbers are used.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import ndtr, ndtri_exp, stdtrit

from ctpsrl.jit import Floats

# The parameter rho of Robbins' mixture in `critical_value`. The confidence sequence is tightest at
# about eight times this many rows.
_SEQUENCE_ROWS = 500
_NEGLIGIBLE = 1e-12
_LOG_LEAST_ERROR = -690.0
_MAX_CRITICAL = 8.0


class Scores(NamedTuple):
    """The scores of groups of rows. A single row is a group with a `variance` of 0.

    For each group there is the number of `rows`, the `mean` and `variance` of their scores, and the
    `worst` score that such a row could have. A score is the change in the estimate that the row
    causes. For a plain mean of n rows it is (x - mean) / n.
    """

    rows: Floats
    mean: Floats
    variance: Floats
    worst: Floats

    @classmethod
    def join(cls, parts: Sequence["Scores"]) -> "Scores":
        return cls(*(np.concatenate([np.empty(0), *(part[k] for part in parts)]) for k in range(4)))

    def inflated(self, effect: float) -> "Scores":
        """Return the scores that `effect` times fewer independent rows would have."""
        rows, mean, variance, worst = self
        return Scores(rows / effect, mean * effect, variance * effect**2, worst * effect)

    @property
    def standard_error(self) -> float:
        return math.sqrt(self.rows @ (self.mean**2 + self.variance))


@dataclass(frozen=True)
class Risk:
    """The probability `error` that an interval does not contain the true value.

    If `sequential` is set, that probability covers any number of checks as the data grows. If
    `error` is None, sampling error is ignored. A probability that is too small for a float is
    `error * exp(-log_excess)`.
    """

    error: float | None
    sequential: bool = False
    log_excess: float = 0.0

    def shared_by(self, intervals: float) -> "Risk":
        """Divide the probability. `intervals` may be an integer beyond the range of floats."""
        if self.error is None:
            return self
        logarithm = math.log(self.error) - self.log_excess - math.log(intervals)
        kept = max(logarithm, _LOG_LEAST_ERROR)
        return Risk(math.exp(kept), self.sequential, kept - logarithm)

    def critical_value(self, rows: float) -> float:
        if self.error is None:
            return 0.0
        return critical_value(self.error, rows if self.sequential else None, self.log_excess)


def critical_value(error: float, rows: float | None = None, log_excess: float = 0.0) -> float:
    """Return the z for which |Z| > z has probability `error`, where Z is standard normal.

    Given the number of `rows` so far, n, the probability covers any number of checks as the sample
    grows. That uses Robbins' normal mixture:

        z^2 = (1 + rho / n) log((1 + n / rho) / error^2)
    """
    log_error = math.log(error) - log_excess
    if rows is None:
        return -float(ndtri_exp(log_error - math.log(2)))
    growth = max(rows, 1) / _SEQUENCE_ROWS
    return math.sqrt((1 + 1 / growth) * (math.log1p(growth) - 2 * log_error))


def student_factor(weights: Floats, critical: float) -> float:
    """Return Student's t over z, with Satterthwaite's degrees of freedom for clusters' weights."""
    if not critical or not weights.any():
        return 1.0
    squares = weights**2
    freedom = max(squares.sum() ** 2 / (squares @ squares) - 2, 1)
    critical = min(critical, _MAX_CRITICAL)
    return float(-stdtrit(freedom, ndtr(-critical)) / critical)


def sampling_error(scores: Scores, critical: float, added: int) -> float:
    """Return how far a lower confidence limit lies below the estimate.

    `critical` is the normal critical value. `added` is the number of worst-case rows to add, each
    from a different group.
    """
    if not critical or not len(scores.worst) or (scale := -scores.worst.min()) <= 0:
        return 0.0
    rows, influences = _two_points(scores)
    extra = np.sort(np.minimum(scores.worst, 0))[:added]
    shapes, harms = np.append(rows, np.ones(len(extra))), -np.append(influences, extra) / scale
    quantile = _gamma_sum_quantile(shapes, harms, critical)
    return max(float(scale * quantile + rows @ influences), 0.0)


def _two_points(scores: Scores) -> tuple[Floats, Floats]:
    """Replace each group by two scores with the same mean and variance, one of them the worst.

    That has the heaviest possible tail (Bennett's lemma), and is exact for rewards of 0 and 1.
    """
    rows, mean, variance, worst = (each[scores.rows > 0] for each in scores)
    gap = mean - worst
    varies = (gap > _NEGLIGIBLE * np.abs(worst)) & (variance > 0)
    gap, variance = np.where(varies, gap, 1.0), np.where(varies, variance, 0.0)
    at_worst = rows * variance / (variance + gap**2)
    return (
        np.append(rows - at_worst, at_worst[varies]),
        np.append(mean + variance / gap, worst[varies]),
    )


def _gamma_sum_quantile(shapes: Floats, scales: Floats, critical: float) -> float:
    """Return the Phi(critical) quantile of sum scales * Gamma(shapes). One scale must be > 0.

    With K(t) = -sum shapes log(1 - t scales), Barndorff-Nielsen's approximation is K'(t) where

        r + log(t sqrt(K''(t)) / r) / r = critical,    r^2 = 2 (t K'(t) - K(t))
    """

    def excess(t: float) -> float:
        tilted = t * scales / (1 - t * scales)
        r = math.sqrt(2 * (shapes @ (tilted - np.log1p(tilted))))
        return r + math.log(math.sqrt(shapes @ tilted**2) / r) / r - critical

    deviation, pole = math.sqrt(shapes @ scales**2), (1 - 1e-9) / scales.max()
    low = min(1e-3 / deviation, 1e-3 / np.abs(scales).max())
    high = min(4 * (critical + 1) / deviation, pole)
    if excess(high) < 0:
        high = pole
    t = (
        low
        if excess(low) >= 0
        else scipy.optimize.brentq(excess, low, high, xtol=1e-9 * low, rtol=1e-9)
    )
    return float(shapes @ (scales / (1 - t * scales)))
