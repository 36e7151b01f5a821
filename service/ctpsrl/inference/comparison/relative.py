"""An interval for a difference D as a percentage of the mean B that it is compared with.

If both are identified, each end is the ratio r at which the interval of D - r B reaches 0. This is
Fieller's method, with the margins d and b of the two intervals in place of normal ones:

    (D - r B)^2 = d^2 + r^2 b^2 - 2 r correlation d b

This is the method of variance estimates recovery (Donner and Zou, 2012). The
result excludes 0 exactly when the interval of D does.
"""

import math

import scipy

from ctpsrl.inference.comparison.difference import Estimate


def relative(
    difference: Estimate, base: Estimate, policy: Estimate | None
) -> tuple[float, float, float | None] | None:
    """Return the two ends and the estimate, or None unless `base` is clearly positive.

    Without the other `policy`'s own estimate, the ends allow for any correlation.
    """
    if base.lower <= 0:
        return None
    ratios = [100 * d / b for d in difference[:2] for b in base[:2]]
    low, high = min(ratios), max(ratios)
    if difference.value is None or base.value is None:
        return low, high, None
    gain, mean = difference.value, base.value
    if not (policy and policy.standard_error and base.standard_error and difference.standard_error):
        return low, high, 100 * gain / mean
    variances = policy.standard_error**2 - base.standard_error**2 - difference.standard_error**2
    correlation = min(max(variances / 2 / base.standard_error / difference.standard_error, -1), 1)

    def end(side: int, furthest: float) -> float:
        def excess(percent: float) -> float:
            r = percent / 100
            d, b = (
                abs(difference[:2][int(side > 0)] - gain),
                abs(base[:2][int(side * r < 0)] - mean),
            )
            margin = math.sqrt(max(d * d + r * r * b * b - 2 * r * correlation * d * b, 0))
            return side * (r * mean - gain) - margin

        if excess(furthest) <= 0 or excess(100 * gain / mean) >= 0:
            return furthest
        return float(scipy.optimize.brentq(excess, 100 * gain / mean, furthest))

    return end(-1, low), end(1, high), 100 * gain / mean
