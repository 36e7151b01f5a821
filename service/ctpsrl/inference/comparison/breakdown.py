"""How much hidden bias a verdict can bear."""

import math
from collections.abc import Callable
from functools import cache
from itertools import pairwise

from scipy.optimize import brentq

# Past this, a gamma is taken to be no limit.
GREATEST_GAMMA = 1e6
# With several datasets a verdict can fall and stand again, so its first fall is sought from below.
_STEPS = (1, 1.5, 2.5, 5, 20, 100, 10**3, 10**4, GREATEST_GAMMA)
_DIGITS = 3


def greatest_gamma(lead: Callable[[float], float]) -> float:
    """Up to which `lead` is positive, rounded down to three digits. It is positive at 1."""
    at = cache(lambda logarithm: lead(min(math.exp(logarithm), GREATEST_GAMMA)))
    for low, high in pairwise(map(math.log, _STEPS)):
        if at(high) <= 0:
            root = math.exp(brentq(at, low, high, xtol=10**-_DIGITS))
            unit = 10.0 ** (math.floor(math.log10(root)) + 1 - _DIGITS)
            gamma = math.floor(root / unit) * unit
            while gamma > math.exp(low) and lead(gamma) <= 0:
                gamma -= unit
            return float(f"{max(gamma, math.exp(low)):.{_DIGITS}g}")
    return GREATEST_GAMMA
