"""The margin for chance of a figure that is linear in its lines.

Give each line a weight g ~ Exp(1), as the Bayesian bootstrap does, and add the most harmful lines
that could have been met. With psi a line's influence on the figure, the margin is a quantile of

    T = -sum_lines (g - 1) psi - sum_added g psi

For one mean that is Gaffke's bound, to first order, and for two the melded interval of Fay,
Proschan and Brittain (2015). The quantile comes from a saddlepoint, so nothing is drawn.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import ndtri

Floats = NDArray[np.float64]

# A confidence sequence is tightest at about eight times this many lines.
_SEQUENCE_LINES = 500
_NEGLIGIBLE = 1e-12


class Groups(NamedTuple):
    """(groups,) each: how many `lines`, the `mean` and `variance` of their influences, and the
    `worst` influence that one such line could have."""

    lines: Floats
    mean: Floats
    variance: Floats
    worst: Floats

    @classmethod
    def joined(cls, parts: Sequence["Groups"]) -> "Groups":
        return cls(*(np.concatenate([np.empty(0), *(part[k] for part in parts)]) for k in range(4)))

    @property
    def standard_error(self) -> float:
        return math.sqrt(self.lines @ (self.mean**2 + self.variance))


def critical_value(error: float, lines: float | None = None) -> float:
    """The z past which a normal figure falls, on either side, with the chance `error`.

    Given the `lines` so far, it is the chance at any look whatever (Robbins' normal mixture):

        z^2 = (1 + rho / n) log((1 + n / rho) / error^2)
    """
    if lines is None:
        return -float(ndtri(error / 2))
    growth = max(lines, 1) / _SEQUENCE_LINES
    return math.sqrt((1 + 1 / growth) * (math.log1p(growth) - 2 * math.log(error)))


def margin(groups: Groups, critical: float, added: int) -> float:
    """The `added` lines come from different groups."""
    if not critical or not len(groups.worst) or (scale := -groups.worst.min()) <= 0:
        return 0.0
    lines, influences = _two_points(groups)
    extra = np.sort(np.minimum(groups.worst, 0))[:added]
    shapes, harms = np.append(lines, np.ones(len(extra))), -np.append(influences, extra) / scale
    quantile = _gamma_sum_quantile(shapes, harms, critical)
    return max(float(scale * quantile + lines @ influences), 0.0)


def _two_points(groups: Groups) -> tuple[Floats, Floats]:
    """Counts keep only a mean and a variance. Of all influences with those, two values of which one
    is the worst have the heaviest tail (Bennett's lemma). For rewards of 0 and 1 that is exact."""
    lines, mean, variance, worst = (each[groups.lines > 0] for each in groups)
    gap = mean - worst
    varies = (gap > _NEGLIGIBLE * np.abs(worst)) & (variance > 0)
    gap, variance = np.where(varies, gap, 1.0), np.where(varies, variance, 0.0)
    at_worst = lines * variance / (variance + gap**2)
    return (
        np.append(lines - at_worst, at_worst[varies]),
        np.append(mean + variance / gap, worst[varies]),
    )


def _gamma_sum_quantile(shapes: Floats, scales: Floats, critical: float) -> float:
    """The quantile at Phi(critical) of sum scales * Gamma(shapes), where a scale is positive.

    With K(t) = -sum shapes log(1 - t scales), it is K'(t) where (Barndorff-Nielsen)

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
    t = low if excess(low) >= 0 else brentq(excess, low, high, xtol=1e-9 * low, rtol=1e-9)
    return float(shapes @ (scales / (1 - t * scales)))
