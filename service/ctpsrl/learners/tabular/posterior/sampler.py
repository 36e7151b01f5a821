"""Exact draws from a Dirichlet restricted to `p >= lower`, however little mass lies there.

A Dirichlet is a set of independent Gamma variables, conditioned on their sum. So for any scale L,

    L p  ~  (g_1, ..., g_K) given sum(g) = L,    g_y ~ Gamma(weight_y) given g_y >= L lower_y

The sampler draws every variable but one, the pivot, and accepts according to the pivot's density at
the remainder of L. L affects only the speed. Each g is stored as its excess over its cut `L lower`,
which keeps precision when the bounds are very tight. The paper gets the same distribution by
drawing plain Dirichlets until one fits.

`weight`, `lower` and `out` have shape (K,) throughout, and `slack` is 1 - sum(lower).
"""

import math

import numpy as np

from ctpsrl.jit import Floats, subroutine

# A bound or a slack as small as this is rounding error.
ZERO_BOUND = 1e-12
_NO_SLACK = 1e-9
# Only a clearly wider pivot replaces another, so that rounding does not change a seeded draw.
_PIVOT_FACTOR = 1.001
# A scale within this many standard deviations of the best one needs no more attempts.
_SCALE_TOLERANCE = 0.05
# This is only a safeguard, since any scale gives exact draws.
_MAX_NEWTON_STEPS = 200
# A cut this many standard deviations below the mean accepts about three plain draws in four.
_PLAIN_GAMMA_BELOW = 0.7


@subroutine
def truncated_dirichlet(
    generator: np.random.Generator, weight: Floats, lower: Floats, out: Floats
) -> int:
    """Draw into `out`, and return the number of attempts.

    `weight` must be at least 1 wherever `lower` exceeds `ZERO_BOUND`.
    """
    slack, free_weight, bounded = 1.0, 0.0, 0
    for i in range(len(weight)):
        if lower[i] > ZERO_BOUND:
            slack -= lower[i]
            bounded += 1
        else:
            free_weight += weight[i]
    if slack <= _NO_SLACK:
        for i in range(len(weight)):
            out[i] = lower[i] / (1 - slack) if lower[i] > ZERO_BOUND else 0.0
        return 1
    free_share, tries = 1.0, 1
    if bounded:
        free_share, tries = _draw_bounded(generator, weight, lower, slack, free_weight, out)
    if bounded < len(weight):
        _split_free(generator, weight, lower, free_share, out)
    return tries


@subroutine
def _draw_bounded(
    generator: np.random.Generator,
    weight: Floats,
    lower: Floats,
    slack: float,
    free_weight: float,
    out: Floats,
) -> tuple[float, int]:
    """Draw the bounded outcomes, with the others merged into one of weight `free_weight`.

    Return the merged outcome's share and the number of attempts.
    """
    scale = _scale(weight, lower, slack, free_weight)
    pivot = _pivot(weight, lower, scale, free_weight)
    pivot_weight = weight[pivot] if pivot >= 0 else free_weight
    pivot_cut = scale * lower[pivot] if pivot >= 0 else 0.0
    tries, free, left = 0, 0.0, -1.0
    while left < 0 or generator.standard_exponential() < -_log_height(
        pivot_weight, pivot_cut, left
    ):
        tries += 1
        free = generator.standard_gamma(free_weight) if pivot >= 0 and free_weight > 0 else 0.0
        left = scale * slack - free
        for i in range(len(weight)):
            if lower[i] > ZERO_BOUND and i != pivot:
                out[i] = _draw_excess(generator, weight[i], scale * lower[i])
                left -= out[i]
    for i in range(len(weight)):
        if lower[i] > ZERO_BOUND:
            out[i] = lower[i] + (left if i == pivot else out[i]) / scale
    return (left if pivot < 0 else free) / scale, tries


@subroutine
def _pivot(weight: Floats, lower: Floats, scale: float, free_weight: float) -> int:
    """Return the outcome whose cut Gamma varies most, or -1 for the merged outcome.

    That pivot accepts most often. A Gamma of shape below 1 has unbounded density, so is never
    chosen.
    """
    pivot, widest = -1, free_weight if free_weight >= 1 else 0.0
    for i in range(len(weight)):
        if lower[i] > ZERO_BOUND:
            variance = min(weight[i], _mean_excess(weight[i], scale * lower[i]) ** 2)
            if variance > _PIVOT_FACTOR * widest:
                pivot, widest = i, variance
    return pivot


@subroutine
def _scale(weight: Floats, lower: Floats, slack: float, free_weight: float) -> float:
    """Find roughly the L at which the means of the cut Gammas sum to L. That is the root of

        surplus(L) = free_weight + sum_y mean_excess(weight_y, L lower_y) - L slack

    The surplus is convex and decreasing in L, so Newton's method converges from below.
    """
    scale = 0.0
    for i in range(len(weight)):
        scale += weight[i]
    for _ in range(_MAX_NEWTON_STEPS):
        excess, slope = free_weight, slack
        for i in range(len(weight)):
            if lower[i] > ZERO_BOUND:
                cut = scale * lower[i]
                mean = _mean_excess(weight[i], cut)
                excess += mean
                slope += lower[i] * max(mean - 1, 0.0) / (2 * mean + cut - weight[i])
        surplus = excess - scale * slack
        if surplus < _SCALE_TOLERANCE * math.sqrt(excess):
            break
        scale += surplus / slope
    return scale


@subroutine
def _mean_excess(shape: float, cut: float) -> float:
    """Approximate E[g - cut | g > cut] for g ~ Gamma(shape). The result is exact at shape 1.

    It is the positive root of m^2 + (cut - shape) m - cut, in the form that avoids cancellation.
    """
    root = math.sqrt((cut - shape) ** 2 + 4 * cut)
    return 2 * cut / (root + cut - shape) if cut > shape else (root + shape - cut) / 2


@subroutine
def _draw_excess(generator: np.random.Generator, shape: float, cut: float) -> float:
    """Draw g - cut for g ~ Gamma(shape) given g >= cut, by rejection sampling."""
    if shape == 1:
        return generator.standard_exponential()
    if cut < shape - _PLAIN_GAMMA_BELOW * math.sqrt(shape):
        while True:
            excess = generator.standard_gamma(shape) - cut
            if excess >= 0:
                return excess
    # The best exponential envelope has this mean, and touches the density there.
    mean = _mean_excess(shape, cut)
    while True:
        excess = mean * generator.standard_exponential()
        offset = (excess - mean) / (cut + mean)
        if generator.standard_exponential() >= (shape - 1) * (offset - math.log1p(offset)):
            return excess


@subroutine
def _log_height(shape: float, cut: float, excess: float) -> float:
    """Return log f(cut + excess) - log max f, for f(g) = g^(shape - 1) exp(-g) on g >= cut."""
    if shape == 1:
        return -excess
    peak = max(shape - 1 - cut, 0.0)
    return (shape - 1) * math.log1p((excess - peak) / (cut + peak)) - (excess - peak)


@subroutine
def _split_free(
    generator: np.random.Generator, weight: Floats, lower: Floats, share: float, out: Floats
) -> None:
    """Split `share` among the unbounded outcomes by a plain Dirichlet draw.

    Small Gammas underflow, so this uses log Gamma(w) = log Gamma(w + 1) - Exp(1) / w.
    """
    parts, last = 0, 0
    for i in range(len(weight)):
        if lower[i] <= ZERO_BOUND:
            out[i] = 0.0
            if weight[i] > 0:
                parts, last = parts + 1, i
    if parts <= 1:
        out[last] += share
        return
    greatest, total = -math.inf, 0.0
    for i in range(len(weight)):
        if lower[i] <= ZERO_BOUND and weight[i] > 0:
            if weight[i] >= 1:
                out[i] = math.log(generator.standard_gamma(weight[i]))
            else:
                out[i] = math.log(generator.standard_gamma(weight[i] + 1))
                out[i] -= generator.standard_exponential() / weight[i]
            greatest = max(greatest, out[i])
    for i in range(len(weight)):
        if lower[i] <= ZERO_BOUND and weight[i] > 0:
            out[i] = math.exp(out[i] - greatest)
            total += out[i]
    for i in range(len(weight)):
        if lower[i] <= ZERO_BOUND:
            out[i] *= share / total
