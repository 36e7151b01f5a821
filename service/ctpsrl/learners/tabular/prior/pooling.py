"""Pooling: at horizon 1, an action's mean reward is shared among observations that are similar.

This is the one-way random-effects model. A pair's n outcomes have the mean position x. Its true
mean varies about the action's mean, with the variance of one outcome divided by k. With w = n / (1
+ n / k) and sums over the action's pairs, the restricted likelihood of k is

    log L(k) = -[sum log(1 + n / k) + log W + (N - 1) log(Q - T^2 / W)] / 2
    W = sum w,    T = sum w x,    Q = sum (w x^2 + the pair's squared deviations),    N = sum n

k is drawn from a `hyperprior` over the actions. The other observations then lend a pair W / (1 + W
/ k) rows with mean T / W, where the sums leave out the pair's own terms. The cost does not grow
with the number of observations.

Live and unconfounded outcomes are always lent. Confounded ones may be biased, so they inform k, but
are lent only to an observation without logs, and only up to the prior strength.
"""

import math

import numpy as np

from ctpsrl.jit import Floats, Integers, Records, subroutine
from ctpsrl.learners.tabular.posterior.statistics import Entry, Hyperprior, Pair, Pooling
from ctpsrl.learners.tabular.prior import hyperprior
from ctpsrl.learners.tabular.prior.dispersion import Sample, dispersion_of

# These index the second-to-last axis of `Pooling.sums`.
_WEIGHT, _TOTAL, _SQUARES, _LOG_WIDTH = range(4)
# Each sum is held as two integers, in units of 2^-12 and 2^-60, so that removing a pair's term is
# exact. One integer could not hold both a tiny variance and a count of billions.
_COARSE, _FINE = 2.0**12, 2.0**48
# A difference below this share of its terms is rounding error.
_ROUNDING = 1e-11


def initial(
    hyper: Hyperprior,
    positions: Floats,
    is_range: bool,
    has_unconfounded: bool,
    lends_confounded: bool,
) -> Pooling:
    actions, levels = hyper.likelihoods.shape
    sums = np.zeros((2 + has_unconfounded, actions, levels, 4, 2), np.int64)
    return Pooling(
        hyper, positions, is_range, lends_confounded, sums[1:], sums[0], np.zeros((actions, levels))
    )


def fit_confounded(pooling: Pooling, rows: Floats, totals: Floats, squares: Floats) -> None:
    """Add the confounded logs, given as (observations, actions) arrays of their moments.

    This is `_add_terms` for all pairs at once. A pair without rows adds nothing.
    """
    sums = pooling.confounded_sums
    explained = totals**2 / np.where(rows > 0, rows, np.inf)
    for level, k in enumerate(pooling.hyperprior.levels):
        width = 1 + rows / k
        terms = rows / width, totals / width, squares - (1 - 1 / width) * explained, np.log(width)
        fine, coarse = np.modf(_COARSE * np.stack(terms, axis=-1))
        sums[:, level] += np.stack([coarse, fine * _FINE], axis=-1).astype(np.int64).sum(axis=0)
    for action in range(len(sums)):
        _add_log_likelihoods(sums[action], pooling.confounded_fits[action])
        refit(pooling, action)


@subroutine
def is_on(pooling: Pooling) -> bool:
    return len(pooling.hyperprior.levels) > 0


@subroutine
def count(pooling: Pooling, action: int, pair: Pair, entries: Records[Entry], sign: int) -> None:
    """Add the pair's terms to its action's sums, or remove them if `sign` is -1."""
    for source in range(len(pooling.sums)):
        sample = sample_of(pooling, pair, entries, source == 0 and not pair.is_released)
        _add_terms(pooling.sums[source, action], pooling.hyperprior.levels, sample, sign)


@subroutine
def refit(pooling: Pooling, action: int) -> None:
    hyperprior.begin_refit(pooling.hyperprior, action)
    fits = pooling.hyperprior.likelihoods[action]
    for level in range(len(fits)):
        fits[level] = pooling.confounded_fits[action, level]
    _add_log_likelihoods(pooling.sums[0, action], fits)
    hyperprior.end_refit(pooling.hyperprior, action)


@subroutine
def lent(pooling: Pooling, level: int, action: int, own: Sample, uses_logs: bool) -> Sample:
    """Return the rows that other observations lend to a pair whose `sample_of` is `own`."""
    sums = pooling.sums[0 if uses_logs else len(pooling.sums) - 1, action]
    return _rows_of_others(sums, pooling.hyperprior.levels, level, own)


@subroutine
def with_confounded(
    pooling: Pooling, level: int, action: int, own: Sample, others: Sample, strength: float
) -> Sample:
    """Add confounded rows to `others`, until they and `own` count as `strength` rows in all."""
    sums, levels = pooling.confounded_sums[action], pooling.hyperprior.levels
    logged = _rows_of_others(sums, levels, level, Sample(0.0, 0.0, 0.0))
    if logged.rows == 0:
        return others
    room = strength * (dispersion_of(logged) if pooling.is_range else 1) - own.rows - others.rows
    share = min(max(room / logged.rows, 0.0), 1.0)
    return Sample(
        others.rows + share * logged.rows,
        others.total + share * logged.total,
        others.squares + share * logged.squares,
    )


@subroutine
def sample_of(pooling: Pooling, pair: Pair, entries: Records[Entry], uses_logs: bool) -> Sample:
    """Summarise the pair's live outcomes and, if it `uses_logs`, its unconfounded ones."""
    rows = total = squares = 0.0
    for entry in entries:
        seen = entry.live + uses_logs * entry.unconfounded
        rows += seen
        total += seen * pooling.positions[entry.outcome]
        squares += seen * pooling.positions[entry.outcome] ** 2
    if pooling.is_range:
        squares = pair.live_squares + uses_logs * pair.unconfounded_squares
    return Sample(rows, total, squares)


@subroutine
def _rows_of_others(sums: Integers, levels: Floats, level: int, own: Sample) -> Sample:
    """Return the lent rows, which have the dispersion of all the action's outcomes.

    The lowest level stands for unrelated means, and lends nothing.
    """
    k, whole = levels[level], _read(sums, level, _WEIGHT)
    shrunk = 1 / (1 + own.rows / k)
    weight = whole - shrunk * own.rows
    if level == 0 or weight <= _ROUNDING * whole:
        return Sample(0.0, 0.0, 0.0)
    mean = min(max((_read(sums, level, _TOTAL) - shrunk * own.total) / weight, 0.0), 1.0)
    rows, last = weight / (1 + weight / k), len(sums) - 1
    total = _read(sums, last, _TOTAL)
    greatest = total * (1 - total / _read(sums, last, _WEIGHT))
    dispersion = min(_residual(sums, last) / greatest, 1.0) if greatest > 0 else 1.0
    return Sample(rows, rows * mean, rows * mean * (mean + dispersion * (1 - mean)))


@subroutine
def _add_terms(sums: Integers, levels: Floats, sample: Sample, sign: int) -> None:
    """Add one pair's terms at each level to `sums`, which is one action's (levels, 4, 2)."""
    rows, total, squares = sample
    for level in range(len(levels) if rows > 0 else 0):
        width = 1 + rows / levels[level]
        _add(sums, level, _WEIGHT, rows / width, sign)
        _add(sums, level, _TOTAL, total / width, sign)
        _add(sums, level, _SQUARES, squares - (1 - 1 / width) * total**2 / rows, sign)
        _add(sums, level, _LOG_WIDTH, math.log(width), sign)


@subroutine
def _add_log_likelihoods(sums: Integers, out: Floats) -> None:
    """Add log L(k) to `out`, unless all outcomes are equal. The last level is k = infinity."""
    last = len(sums) - 1
    rows, least = _read(sums, last, _WEIGHT), _ROUNDING * _read(sums, last, _SQUARES)
    if rows > 1 and _residual(sums, last) > least:
        for level in range(len(sums)):
            widths = _read(sums, level, _LOG_WIDTH) + math.log(_read(sums, level, _WEIGHT))
            out[level] -= (widths + (rows - 1) * math.log(_residual(sums, level))) / 2


@subroutine
def _residual(sums: Integers, level: int) -> float:
    """Return Q - T^2 / W."""
    explained = _read(sums, level, _TOTAL) ** 2 / _read(sums, level, _WEIGHT)
    return max(_read(sums, level, _SQUARES) - explained, 1 / (_COARSE * _FINE))


@subroutine
def _add(sums: Integers, level: int, term: int, value: float, sign: int) -> None:
    coarse = int(value * _COARSE)
    sums[level, term, 0] += sign * coarse
    sums[level, term, 1] += sign * int((value * _COARSE - coarse) * _FINE)


@subroutine
def _read(sums: Integers, level: int, term: int) -> float:
    return float(sums[level, term, 0] + sums[level, term, 1] / _FINE) / _COARSE
