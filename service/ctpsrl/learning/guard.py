"""The sequential test of whether a pair's live outcomes n refute its bounds.

    ratio = DirichletMultinomial(n | a prior without logs) / max over p >= lower of prod_y p_y^n_y

While the bounds hold, the denominator is at least the truth's likelihood, so the ratio is at most a
martingale of mean 1. By Ville's inequality it then ever passes 100 with a chance of at most 1 in
100, however often it is looked at. For rewards split between a range's ends, that holds by
convexity.
"""

import math

from ctpsrl.compiling import Records, subroutine
from ctpsrl.learning.posterior.statistics import Entry, Pair, Settings
from ctpsrl.learning.prior.sparseness import base_weight

# The chance that a pair whose bounds are true is ever released.
_FALSE_RELEASES = 0.01
_LOG_THRESHOLD = math.log(1 / _FALSE_RELEASES)


@subroutine
def refutes(settings: Settings, pair: Pair, entries: Records[Entry]) -> bool:
    is_testable = pair.is_bounded and not pair.is_released and pair.live > 0
    return is_testable and log_ratio(settings, pair, entries) > _LOG_THRESHOLD


@subroutine
def log_ratio(settings: Settings, pair: Pair, entries: Records[Entry]) -> float:
    """Infinite if an outcome has come that the bounds leave no room for."""
    base = base_weight(settings, 0.0, False)
    whole = base * settings.outcomes
    ratio = math.lgamma(whole) - math.lgamma(whole + pair.live)
    multiplier = _multiplier(pair, entries)
    for entry in entries:
        if entry.live > 0:
            likeliest = max(entry.lower, entry.live * multiplier)
            if likeliest <= 0:
                return math.inf
            ratio += math.lgamma(base + entry.live) - math.lgamma(base)
            ratio -= entry.live * math.log(likeliest)
    return ratio


@subroutine
def _multiplier(pair: Pair, entries: Records[Entry]) -> float:
    """The x at which p_y = max(lower_y, n_y x) sums to 1.

    By the Karush-Kuhn-Tucker conditions, that p is the likeliest within the bounds. Each round
    holds more outcomes at their bounds, and shares the rest among the others.
    """
    multiplier = 1 / pair.live
    while True:
        mass, free_lines = 1.0, 0.0
        for entry in entries:
            if entry.live * multiplier > entry.lower:
                free_lines += entry.live
            else:
                mass -= entry.lower
        if free_lines == 0 or mass / free_lines >= multiplier:
            return multiplier
        multiplier = max(mass / free_lines, 0.0)
