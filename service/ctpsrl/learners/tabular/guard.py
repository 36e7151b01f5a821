"""The sequential test of whether a pair's live outcomes n refute its bounds.

    ratio = DirichletMultinomial(n | a prior without logs) / max over p >= lower of prod_y p_y^n_y

While the bounds hold, the denominator is at least the truth's likelihood, so the ratio is at most a
martingale of mean 1. By Ville's inequality it then ever passes 100 with a chance of at most 1 in
100, however often it is looked at. For rewards split between a range's ends, that holds by
convexity.

Split like that, rewards that fill a hundredth of their range would need a hundred times as long. So
for a range the ratio is averaged with bets on the mean, which go by the rewards' real spread. Each
is a supermartingale too, and so is the average.
"""

import math

from ctpsrl.jit import Records, subroutine
from ctpsrl.learners.tabular.posterior.statistics import Entry, Pair, Settings
from ctpsrl.learners.tabular.prior.sparseness import base_weight

# The chance that a pair whose bounds are true is ever released.
_FALSE_RELEASES = 0.01
LOG_THRESHOLD = math.log(1 / _FALSE_RELEASES)
# Small stakes win on small changes and wide spreads, and large ones win soonest.
_STAKES = (0.01, 0.05, 0.2, 0.5, 0.8)
# The logs only estimate the size of their rewards.
_SIZE_MARGIN = 2.0
_MOST_LOG_GAIN = 100.0


@subroutine
def is_under_test(settings: Settings, pair: Pair) -> bool:
    return settings.is_guarded and pair.is_bounded and not pair.is_released


@subroutine
def log_ratio(settings: Settings, pair: Pair, entries: Records[Entry]) -> float:
    """Infinite if an outcome has come that the bounds leave no room for."""
    if pair.live <= 0:
        return 0.0
    ratio = _log_ratio_of_counts(settings, pair, entries)
    if not settings.learns_dispersion:
        return ratio
    bets = _log_ratio_of_spread(pair, entries)
    best = max(ratio, bets)
    if best == math.inf:
        return best
    return best + math.log((math.exp(ratio - best) + math.exp(bets - best)) / 2)


@subroutine
def _log_ratio_of_spread(pair: Pair, entries: Records[Entry]) -> float:
    """The mean of the bets on either side. Those on a side that the mean is not on are left out."""
    lines, total, least, most = pair.live, 0.0, 0.0, 1.0
    for entry in entries:
        if entry.outcome == 1:
            total, least = entry.live, entry.lower
        else:
            most = 1 - entry.lower
    from_high = lines - total
    squares_from_high = max(lines - 2 * total + pair.live_squares, 0.0)
    if total < lines * least:
        bets = _bets_on_less(lines, total, least, pair.size_from_low)
        bets += _bets_on_more(lines, from_high, squares_from_high, 1 - least)
    elif total > lines * most:
        bets = _bets_on_less(lines, from_high, 1 - most, pair.size_from_high)
        bets += _bets_on_more(lines, total, pair.live_squares, most)
    else:
        return -math.inf
    return math.log(bets / (4 * len(_STAKES)))


@subroutine
def _bets_on_less(lines: float, total: float, least: float, size: float) -> float:
    """Against distances d from one end with a mean of `least` or more, of which that much comes
    from rewards of the logged `size` = E[d^2] / E[d]. By Jensen's inequality, for a stake s,

        E (1 - s)^(d / size) <= 1 - s least / size
    """
    bets, size = 0.0, min(max(_SIZE_MARGIN * size, least), 1.0) if size > 0 else 1.0
    for stake in _STAKES:
        gain = total / size * math.log1p(-stake) - lines * math.log1p(-stake * least / size)
        bets += math.exp(min(gain, _MOST_LOG_GAIN))
    return bets


@subroutine
def _bets_on_more(lines: float, total: float, squares: float, most: float) -> float:
    """Against distances d with a mean of `most` or less. For y = d / most - 1 >= -1, E[y] <= 0 and

    exp(s y + (s + log(1 - s)) y^2) <= 1 + s y
    """
    if most <= 0:
        return math.inf
    excess = total / most - lines
    bets, spread = 0.0, max(squares / most**2 - 2 * total / most + lines, 0.0)
    for stake in _STAKES:
        gain = stake * excess + (stake + math.log1p(-stake)) * spread
        bets += math.exp(min(gain, _MOST_LOG_GAIN))
    return bets


@subroutine
def _log_ratio_of_counts(settings: Settings, pair: Pair, entries: Records[Entry]) -> float:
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
