"""The test of whether a row's live outcomes refute its bounds.

The ratio's numerator is a prior's prediction and its denominator is at least the truth's
likelihood. So while the bounds hold, Ville's inequality lets it pass 100 once in 100 rows at most,
however often it is looked at. For rewards split between a range's ends that holds by convexity.
"""

import math

from ctpsrl.compiling import Array, Record, compiled

_LOG_THRESHOLD = math.log(100)


@compiled
def is_refuted(head: Record, row: Record, entries: Array) -> bool:
    base = 1 / head.outcomes if head.is_adaptive else 1.0
    whole = base * head.outcomes
    log_ratio = math.lgamma(whole) - math.lgamma(whole + row.live)
    level = _water_level(row, entries)
    for index in range(row.start, row.start + row.length):
        entry = entries[index]
        if entry.live > 0:
            likeliest = max(entry.lower, entry.live * level)
            if likeliest <= 0:
                return True
            log_ratio += math.lgamma(base + entry.live) - math.lgamma(base)
            log_ratio -= entry.live * math.log(likeliest)
    return log_ratio > _LOG_THRESHOLD


@compiled
def _water_level(row: Record, entries: Array) -> float:
    """The x at which `max(lower, count * x)` sums to 1: the likeliest row within the bounds."""
    level = 1 / row.live
    while True:
        room, afloat = 1.0, 0.0
        for index in range(row.start, row.start + row.length):
            entry = entries[index]
            if entry.live * level > entry.lower:
                afloat += entry.live
            else:
                room -= entry.lower
        if afloat == 0 or room / afloat >= level:
            return float(level)
        level = max(room / afloat, 0.0)
