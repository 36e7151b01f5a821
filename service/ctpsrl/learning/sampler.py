"""Exact draws from a Dirichlet restricted to `p >= lower`, however little mass lies there.

For any scale L, `L p` is a set of independent Gamma variables, each cut below at `L lower`, given
that they sum to L. So draw all but one, and accept by the density of the one that is left. L only
sets the speed. Everything is held as its excess over its cut, which keeps its precision when the
bounds leave almost no room.
"""

import math

import numpy as np

from ctpsrl.compiling import Array, compiled

ZERO_BOUND = 1e-12
NO_SLACK = 1e-9


@compiled
def truncated_dirichlet(
    generator: np.random.Generator, weight: Array, lower: Array, size: int, out: Array
) -> int:
    """Fills `out[:size]`, and returns the number of tries.

    `weight` must be at least 1 wherever `lower` exceeds `ZERO_BOUND`.
    """
    slack, free_weight, bounded = 1.0, 0.0, 0
    for i in range(size):
        if lower[i] > ZERO_BOUND:
            slack -= lower[i]
            bounded += 1
        else:
            free_weight += weight[i]
    if slack <= NO_SLACK:
        for i in range(size):
            out[i] = lower[i] / (1 - slack) if lower[i] > ZERO_BOUND else 0.0
        return 1
    free_share, tries = 1.0, 1
    if bounded:
        free_share, tries = _draw_bounded(generator, weight, lower, size, slack, free_weight, out)
    if bounded < size:
        _split_free(generator, weight, lower, size, free_share, out)
    return tries


@compiled
def _draw_bounded(
    generator: np.random.Generator,
    weight: Array,
    lower: Array,
    size: int,
    slack: float,
    free_weight: float,
    out: Array,
) -> tuple[float, int]:
    """The outcomes with no bound are merged into one, whose share is returned."""
    scale = _scale(weight, lower, size, slack, free_weight)
    pivot, pivot_weight, pivot_cut = -1, free_weight, 0.0
    widest = free_weight if free_weight >= 1 else 0.0
    for i in range(size):
        if lower[i] > ZERO_BOUND:
            variance = min(weight[i], _mean_excess(weight[i], scale * lower[i]) ** 2)
            # With a margin, so that rounding in the counts does not change a seeded draw.
            if variance > 1.001 * widest:
                pivot, pivot_weight, pivot_cut, widest = i, weight[i], scale * lower[i], variance

    tries, free, left = 0, 0.0, -1.0
    while left < 0 or generator.standard_exponential() < -_log_height(
        pivot_weight, pivot_cut, left
    ):
        tries += 1
        free = generator.standard_gamma(free_weight) if pivot >= 0 and free_weight > 0 else 0.0
        left = scale * slack - free
        for i in range(size):
            if lower[i] > ZERO_BOUND and i != pivot:
                out[i] = _draw_excess(generator, weight[i], scale * lower[i])
                left -= out[i]
    for i in range(size):
        if lower[i] > ZERO_BOUND:
            out[i] = lower[i] + (left if i == pivot else out[i]) / scale
    return (left if pivot < 0 else free) / scale, tries


@compiled
def _scale(weight: Array, lower: Array, size: int, slack: float, free_weight: float) -> float:
    """About the L at which the cut Gammas' means sum to L.

    The surplus is convex and falls with L, so Newton's method climbs to its root from below.
    """
    scale = 0.0
    for i in range(size):
        scale += weight[i]
    for _ in range(200):
        excess, slope = free_weight, slack
        for i in range(size):
            if lower[i] > ZERO_BOUND:
                cut = scale * lower[i]
                mean = _mean_excess(weight[i], cut)
                excess += mean
                slope += lower[i] * max(mean - 1, 0.0) / (2 * mean + cut - weight[i])
        surplus = excess - scale * slack
        if surplus < 0.05 * math.sqrt(excess):
            break
        scale += surplus / slope
    return scale


@compiled
def _mean_excess(shape: float, cut: float) -> float:
    """About the mean of `y - cut` for a Gamma y that exceeds `cut`; exact at shape 1."""
    root = math.sqrt((cut - shape) ** 2 + 4 * cut)
    return 2 * cut / (root + cut - shape) if cut > shape else (root + shape - cut) / 2


@compiled
def _draw_excess(generator: np.random.Generator, shape: float, cut: float) -> float:
    if shape == 1:
        return generator.standard_exponential()
    if cut < shape - 0.7 * math.sqrt(shape):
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


@compiled
def _log_height(shape: float, cut: float, excess: float) -> float:
    """The log of a cut Gamma's density at `cut + excess`, over its greatest."""
    if shape == 1:
        return -excess
    peak = max(shape - 1 - cut, 0.0)
    return (shape - 1) * math.log1p((excess - peak) / (cut + peak)) - (excess - peak)


@compiled
def _split_free(
    generator: np.random.Generator, weight: Array, lower: Array, size: int, share: float, out: Array
) -> None:
    """A plain Dirichlet over the outcomes with no bound, in logs: small Gammas underflow."""
    parts, last = 0, 0
    for i in range(size):
        if lower[i] <= ZERO_BOUND:
            out[i] = 0.0
            if weight[i] > 0:
                parts, last = parts + 1, i
    if parts <= 1:
        out[last] += share
        return
    greatest, total = -math.inf, 0.0
    for i in range(size):
        if lower[i] <= ZERO_BOUND and weight[i] > 0:
            if weight[i] >= 1:
                out[i] = math.log(generator.standard_gamma(weight[i]))
            else:
                out[i] = math.log(generator.standard_gamma(weight[i] + 1))
                out[i] -= generator.standard_exponential() / weight[i]
            greatest = max(greatest, out[i])
    for i in range(size):
        if lower[i] <= ZERO_BOUND and weight[i] > 0:
            out[i] = math.exp(out[i] - greatest)
            total += out[i]
    for i in range(size):
        if lower[i] <= ZERO_BOUND:
            out[i] *= share / total
