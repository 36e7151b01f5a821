"""Represent many rewards by a few that have the same moments."""

import math
from collections import Counter

# A sum's last digits depend on the order of its terms, and would hide that a log is a duplicate.
_DIGITS = 12


def stand_ins(count: int, total: float, squares: float, low: float, high: float) -> Counter[float]:
    """Return at most five rewards, with counts, that have the given moments and extremes.

    One is `low` and one is `high`. The other n have some mean m and variance v. Of all n values
    from `low` to `high` with that mean, those with the most variance V lie at the two ends, but
    for one. Shrinking each such value e towards the mean gives

        x = m + sqrt(v / V) (e - m),

    which keeps m, makes the variance v and stays within the ends.
    """
    if low == high:
        return Counter({low: count})
    rewards = Counter({low: 1, high: 1})
    if not (others := count - 2):
        return rewards
    mean = min(max((total - low - high) / others, low), high)
    variance = max((squares - low**2 - high**2) / others - mean**2, 0.0)
    highs, part = divmod(round(others * (mean - low) / (high - low), 9), 1)
    widest = Counter({high: int(highs)})
    if highs < others:
        widest[low + part * (high - low)] += 1
        widest[low] += others - int(highs) - 1
    most = sum(times * (each - mean) ** 2 for each, times in widest.items()) / others
    scale = math.sqrt(min(variance / most, 1.0)) if most else 0.0
    places = _DIGITS - math.ceil(math.log10(max(abs(low), abs(high))))
    for each, times in widest.items():
        rewards[min(max(round(mean + scale * (each - mean), places), low), high)] += times
    return +rewards
