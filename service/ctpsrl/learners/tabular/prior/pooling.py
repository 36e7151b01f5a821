"""Pooling: at horizon 1, an action's mean is shared among the observations, as far as it is alike.

It is the one-way random-effects model. A pair's n outcomes have the mean position x, and its true
mean varies about its action's with the variance of one outcome over k. With w = n / (1 + n / k),
and sums over the action's pairs, the restricted likelihood of k is

    log L(k) = -[sum log(1 + n / k) + log W + (N - 1) log(Q - T^2 / W)] / 2
    W = sum w,    T = sum w x,    Q = sum (w x^2 + the pair's squared deviations),    N = sum n

A `hyperprior` over the actions draws k. A pair is then lent W / (1 + W / k) lines of mean T / W,
from the sums without its own terms. So nothing costs more with more observations.

Live and unconfounded outcomes are lent. Confounded ones may be biased. They inform k, and are lent
only to an observation that has none, within the prior strength and until others take their place.
"""

import math

import numpy as np

from ctpsrl.jit import Floats, Integers, Records, compiled, subroutine
from ctpsrl.learners.tabular.posterior.statistics import Entry, Hyperprior, Pair, Pooling
from ctpsrl.learners.tabular.prior import hyperprior
from ctpsrl.learners.tabular.prior.dispersion import Sample, dispersion_of

OUTLIER_SHARE = 0.02
"""Of the actions, whose k may differ from the common one."""
# The last but one axis of `Pooling.sums`.
_WEIGHT, _TOTAL, _SQUARES, _LOG_WIDTH = range(4)
# A sum is two integers, of 2^-12 and of 2^-60, so that taking a pair's term out again is exact.
# One would not reach from the variance in a very wide range to a count of billions.
_COARSE, _FINE = 2.0**12, 2.0**48
# A difference below this share of its terms is rounding.
_ROUNDING = 1e-11


def before_outcomes(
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


@compiled
def fit_confounded(pooling: Pooling, lines: Floats, totals: Floats, squares: Floats) -> None:
    """Each argument is (observations, actions)."""
    levels = pooling.hyperprior.levels
    for action in range(lines.shape[1]):
        sums = pooling.confounded_sums[action]
        for o in range(len(lines)):
            sample = Sample(lines[o, action], totals[o, action], squares[o, action])
            _add_terms(sums, levels, sample, 1)
        _add_log_likelihoods(sums, pooling.confounded_fits[action])
        refit(pooling, action)


@subroutine
def is_on(pooling: Pooling) -> bool:
    return len(pooling.hyperprior.levels) > 0


@subroutine
def count(pooling: Pooling, action: int, pair: Pair, entries: Records[Entry], sign: int) -> None:
    """Puts the pair's terms into its action's sums or, with a `sign` of -1, takes them out."""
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
    """The lines from the other observations, to a pair whose `sample_of` is `own`."""
    sums = pooling.sums[0 if uses_logs else len(pooling.sums) - 1, action]
    return _lines_of_others(sums, pooling.hyperprior.levels, level, own)


@subroutine
def with_confounded(
    pooling: Pooling, level: int, action: int, own: Sample, others: Sample, strength: float
) -> Sample:
    """`others`, and confounded lines until they and `own` count as `strength` lines in all."""
    sums, levels = pooling.confounded_sums[action], pooling.hyperprior.levels
    logged = _lines_of_others(sums, levels, level, Sample(0.0, 0.0, 0.0))
    if logged.lines == 0:
        return others
    room = strength * (dispersion_of(logged) if pooling.is_range else 1) - own.lines - others.lines
    share = min(max(room / logged.lines, 0.0), 1.0)
    return Sample(
        others.lines + share * logged.lines,
        others.total + share * logged.total,
        others.squares + share * logged.squares,
    )


@subroutine
def sample_of(pooling: Pooling, pair: Pair, entries: Records[Entry], uses_logs: bool) -> Sample:
    """The pair's live outcomes and, if it `uses_logs`, its unconfounded ones."""
    lines = total = squares = 0.0
    for entry in entries:
        seen = entry.live + uses_logs * entry.unconfounded
        lines += seen
        total += seen * pooling.positions[entry.outcome]
        squares += seen * pooling.positions[entry.outcome] ** 2
    if pooling.is_range:
        squares = pair.live_squares + uses_logs * pair.unconfounded_squares
    return Sample(lines, total, squares)


@subroutine
def _lines_of_others(sums: Integers, levels: Floats, level: int, own: Sample) -> Sample:
    """They have the dispersion of all the action's outcomes.

    The least level lends none: it stands for means that have nothing to do with each other.
    """
    k, whole = levels[level], _read(sums, level, _WEIGHT)
    shrunk = 1 / (1 + own.lines / k)
    weight = whole - shrunk * own.lines
    if level == 0 or weight <= _ROUNDING * whole:
        return Sample(0.0, 0.0, 0.0)
    mean = min(max((_read(sums, level, _TOTAL) - shrunk * own.total) / weight, 0.0), 1.0)
    lines, last = weight / (1 + weight / k), len(sums) - 1
    total = _read(sums, last, _TOTAL)
    greatest = total * (1 - total / _read(sums, last, _WEIGHT))
    dispersion = min(_residual(sums, last) / greatest, 1.0) if greatest > 0 else 1.0
    return Sample(lines, lines * mean, lines * mean * (mean + dispersion * (1 - mean)))


@subroutine
def _add_terms(sums: Integers, levels: Floats, sample: Sample, sign: int) -> None:
    """`sums` is one action's (levels, 4, 2), as below."""
    lines, total, squares = sample
    for level in range(len(levels) if lines > 0 else 0):
        width = 1 + lines / levels[level]
        _add(sums, level, _WEIGHT, lines / width, sign)
        _add(sums, level, _TOTAL, total / width, sign)
        _add(sums, level, _SQUARES, squares - (1 - 1 / width) * total**2 / lines, sign)
        _add(sums, level, _LOG_WIDTH, math.log(width), sign)


@subroutine
def _add_log_likelihoods(sums: Integers, out: Floats) -> None:
    """Outcomes that are all the same tell nothing of k. The last level is k = infinity."""
    last = len(sums) - 1
    lines, least = _read(sums, last, _WEIGHT), _ROUNDING * _read(sums, last, _SQUARES)
    if lines > 1 and _residual(sums, last) > least:
        for level in range(len(sums)):
            widths = _read(sums, level, _LOG_WIDTH) + math.log(_read(sums, level, _WEIGHT))
            out[level] -= (widths + (lines - 1) * math.log(_residual(sums, level))) / 2


@subroutine
def _residual(sums: Integers, level: int) -> float:
    """Q - T^2 / W"""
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
