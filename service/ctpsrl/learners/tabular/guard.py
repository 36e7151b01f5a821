"""The guard: a sequential test of whether a pair's live outcomes n refute its bounds.

    ratio = DirichletMultinomial(n | a prior without logs) / max over p >= lower of prod_y p_y^n_y

If the bounds hold, the denominator is at least the true likelihood, so the ratio is at most a
martingale with mean 1. By Ville's inequality, the probability that it ever exceeds 100 is then at
most 1%, however often it is checked. For rewards that are split between the ends of a range, the
same follows by convexity.

That splitting makes the test slow for rewards that fill a small part of their range. So for a
range, the ratio is averaged with betting tests on the mean, which use the rewards' real spread.
Each of those is a supermartingale too, and so is the average.

No valid test can show quickly that a small mean has fallen, because rare large rewards might make
up for it. The ratio that `is_fast` rules those out if the logs have none. It is much faster,
but invalid where rewards have changed in size. So it drives doubt, and a release needs both ratios.

Repeat customers' outcomes are not independent. So the valid ratio divides all counts by the design
effect (see `repeat_customers`), as if each customer's outcomes were all the same. If every customer
has m outcomes, the guarantee follows by convexity again. For unequal numbers it is approximate, and
`benchmarks/false_alarms.py` checks it.
"""

import math

from ctpsrl.jit import Records, subroutine
from ctpsrl.learners.tabular.posterior.statistics import Entry, Pair, Settings
from ctpsrl.learners.tabular.prior.dirichlet import base_weight
from ctpsrl.learners.tabular.tuning import TUNING

# The probability that a pair with true bounds is ever released.
_FALSE_RELEASE_RATE = 0.01
_LOG_THRESHOLD = math.log(1 / _FALSE_RELEASE_RATE)
_MAX_LOG_GAIN = 100.0


@subroutine
def is_under_test(settings: Settings, pair: Pair) -> bool:
    return settings.is_guarded and pair.is_bounded and not pair.is_released


@subroutine
def is_refuted(settings: Settings, pair: Pair, entries: Records[Entry]) -> bool:
    is_suspect = pair.log_ratio > _LOG_THRESHOLD
    return is_suspect and log_ratio(settings, pair, entries, False) > _LOG_THRESHOLD


@subroutine
def log_ratio(settings: Settings, pair: Pair, entries: Records[Entry], is_fast: bool) -> float:
    """Return the log of the test statistic. It is infinite after an outcome the bounds exclude."""
    if pair.live <= 0:
        return 0.0
    scale = 1.0 if is_fast else 1 / (1.0 + pair.repeats)
    ratio = _log_ratio_of_counts(settings, pair, entries, scale)
    if not settings.learns_dispersion:
        return ratio
    bets = _log_ratio_of_spread(pair, entries, scale, is_fast)
    best = max(ratio, bets)
    if best == math.inf:
        return best
    return best + math.log((math.exp(ratio - best) + math.exp(bets - best)) / 2)


@subroutine
def _log_ratio_of_spread(
    pair: Pair, entries: Records[Entry], scale: float, assumes_sizes: bool
) -> float:
    """Return the log of the bets' mean wealth. Bets against the sample mean's side count as 0."""
    rows, squares, total, least, most = scale * pair.live, scale * pair.live_squares, 0.0, 0.0, 1.0
    for entry in entries:
        if entry.outcome == 1:
            total, least = scale * entry.live, entry.lower
        else:
            most = 1 - entry.lower
    from_high = rows - total
    squares_from_high = max(rows - 2 * total + squares, 0.0)
    if total < rows * least:
        bets = _bets_on_less(rows, total, least, pair.size_from_low * assumes_sizes)
        bets += _bets_on_more(rows, from_high, squares_from_high, 1 - least)
    elif total > rows * most:
        bets = _bets_on_less(rows, from_high, 1 - most, pair.size_from_high * assumes_sizes)
        bets += _bets_on_more(rows, total, squares, most)
    else:
        return -math.inf
    return math.log(bets / (4 * len(TUNING.stakes)))


@subroutine
def _bets_on_less(rows: float, total: float, least: float, size: float) -> float:
    """Sum the wealth of the bets that the mean distance d from one end is below `least`.

    The hypothesis is that rewards of the logged `size` = E[d^2] / E[d] contribute at least `least`
    to the mean. Then by Jensen's inequality, for a stake s,

        E (1 - s)^(d / size) <= 1 - s least / size

    A `size` of 0 means that none is assumed. It is then taken as 1, for which this always holds.
    """
    bets, size = 0.0, min(max(TUNING.size_safety_factor * size, least), 1.0) if size > 0 else 1.0
    for stake in TUNING.stakes:
        gain = total / size * math.log1p(-stake) - rows * math.log1p(-stake * least / size)
        bets += math.exp(min(gain, _MAX_LOG_GAIN))
    return bets


@subroutine
def _bets_on_more(rows: float, total: float, squares: float, most: float) -> float:
    """Sum the wealth of the bets that the mean distance d from one end is above `most`.

    Under the hypothesis, y = d / most - 1 >= -1 has E[y] <= 0, and for a stake s,

        exp(s y + (s + log(1 - s)) y^2) <= 1 + s y
    """
    if most <= 0:
        return math.inf
    excess = total / most - rows
    bets, spread = 0.0, max(squares / most**2 - 2 * total / most + rows, 0.0)
    for stake in TUNING.stakes:
        gain = stake * excess + (stake + math.log1p(-stake)) * spread
        bets += math.exp(min(gain, _MAX_LOG_GAIN))
    return bets


@subroutine
def _log_ratio_of_counts(
    settings: Settings, pair: Pair, entries: Records[Entry], scale: float
) -> float:
    base = base_weight(settings, 0.0, False)
    whole = base * settings.outcomes
    ratio = math.lgamma(whole) - math.lgamma(whole + scale * pair.live)
    multiplier = _multiplier(pair, entries)
    for entry in entries:
        if entry.live > 0:
            likeliest = max(entry.lower, entry.live * multiplier)
            if likeliest <= 0:
                return math.inf
            ratio += math.lgamma(base + scale * entry.live) - math.lgamma(base)
            ratio -= scale * entry.live * math.log(likeliest)
    return ratio


@subroutine
def _multiplier(pair: Pair, entries: Records[Entry]) -> float:
    """Find the x at which p_y = max(lower_y, n_y x) sums to 1.

    By the Karush-Kuhn-Tucker conditions, that p has the highest likelihood within the bounds. Each
    round fixes more outcomes at their bounds, and shares the remaining mass among the others.
    """
    multiplier = 1 / pair.live
    while True:
        mass, free_rows = 1.0, 0.0
        for entry in entries:
            if entry.live * multiplier > entry.lower:
                free_rows += entry.live
            else:
                mass -= entry.lower
        if free_rows == 0 or mass / free_rows >= multiplier:
            return multiplier
        multiplier = max(mass / free_rows, 0.0)
