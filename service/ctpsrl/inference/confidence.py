"""Confidence limits for a proportion."""

import numpy as np
from scipy.special import betainc, betaincinv

from ctpsrl.jit import Floats

# The relative error that is accepted in the level of a limit.
_LEVEL_TOLERANCE = 1e-6


def lower_limits(k: Floats, n: Floats, level: float) -> Floats:
    """Return one-sided Clopper-Pearson limits for `k` successes in `n`: the x for which

        I_x(k, n - k + 1) = level

    where I is the regularised incomplete beta function. `k` is positive, and may be fractional.
    """
    # Each limit is slow to find, and in a large table most counts repeat.
    distinct, place = np.unique(k + 1j * np.maximum(n - k, 0), return_inverse=True)
    a, b = distinct.real, distinct.imag + 1
    limits = np.asarray(betaincinv(a, b, level), np.float64)
    # SciPy 1.17 and 1.18 can return a badly wrong inverse when a shape parameter is 1000.
    wrong = ~(np.abs(betainc(a, b, limits) - level) <= _LEVEL_TOLERANCE * level)
    limits[wrong] = _invert_by_bisection(a[wrong], b[wrong], level)
    return limits[place]


def share_limits(k: Floats, n: Floats, level: float) -> Floats:
    """Return `lower_limits`, or 0 where `k` is 0."""
    limits, seen = np.zeros(len(k)), k > 0
    limits[seen] = lower_limits(k[seen], n[seen], level)
    return limits


def weighted_lower_limits(
    own: tuple[Floats, Floats], rest: tuple[Floats, Floats], heaviest: Floats, level: float
) -> Floats:
    """Return lower limits for a weighted proportion.

    `own` describes the successes and `rest` the failures, each by the sum S of the weights and the
    sum Q of their squares. One failure with the `heaviest` weight is added. The limit is the
    `level` quantile of X / (X + Y), for Gamma variables with means S and variances Q. With equal
    weights it is Clopper-Pearson's.
    """
    (own_sum, own_squares), rest_sum, rest_squares = own, rest[0] + heaviest, rest[1] + heaviest**2
    own_scale, rest_scale = own_squares / own_sum, rest_squares / rest_sum
    a, b = own_sum / own_scale, rest_sum / rest_scale
    even = lower_limits(a, a + b - 1, level)
    return np.asarray(own_scale * even / (own_scale * even + rest_scale * (1 - even)))


def _invert_by_bisection(a: Floats, b: Floats, level: float) -> Floats:
    """Find the greatest float x with I_x(a, b) <= level.

    Positive floats sort as their bits do, so bisecting the bits finds a tiny limit as precisely as
    a large one.
    """
    low, high = np.zeros(len(a), np.int64), np.ones(len(a)).view(np.int64)
    while (high - low > 1).any():
        middle = (low + high) // 2
        holds = betainc(a, b, middle.view(np.float64)) <= level
        low, high = np.where(holds, middle, low), np.where(holds, high, middle)
    return low.view(np.float64)
