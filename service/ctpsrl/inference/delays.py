"""How old a decision must be before its reward can be taken to have arrived.

A log shows a reward only if its delay d is at most its decision's age a, so recent decisions show
only short delays. The product-limit estimator for such right-truncated data (Lynden-Bell, 1971)
gives the share of the rewards that have arrived by the age x:

    F(x) = product over delays d > x of (1 - n(d) / r(d))

Here n(d) rewards had the delay d, and r(d) had a delay of at most d and an age of at least d.
"""

import math

import numpy as np

from ctpsrl.jit import Floats

# A count of K rewards has a standard error of about sqrt(K). These are the multiples of it that may
# be missing: by the delays that the log shows, and by extrapolation to longer ones.
_MISSING, _UNSEEN = 0.1, 0.5
# However few rewards there are, extrapolation cannot resolve fewer than this.
_UNSEEN_REWARDS = 3.0
# A log's length is this quantile of the ages.
_LENGTH = 0.95
# The weight, in rewards, of the trend of early delays in the estimate of late ones.
_TREND = 3.0


def settled_age(delays: Floats, ages: Floats, weights: Floats) -> float:
    """Return the least age at which decisions lack too few rewards to bias a comparison.

    The arrays describe the rewards that have arrived. The result is infinite if delays are about
    as long as the log, which then cannot show how many rewards are still to come.
    """
    order = np.argsort(-ages, kind="stable")
    delays, ages, weights = delays[order], ages[order], weights[order]
    arrived, kept = _Arrivals(delays, ages, weights), np.cumsum(weights)
    missing = np.cumsum(weights * (1 / np.maximum(arrived.by(ages), 1e-9) - 1))
    ends_age = np.diff(ages, append=-math.inf) < 0
    settled = np.flatnonzero(ends_age & (missing <= _MISSING * np.sqrt(kept)))
    last = settled[-1]  # Nothing is missing at the greatest age, which no delay exceeds.

    # A stray old row must not stretch the log's length.
    third = ages[np.searchsorted(kept, (1 - _LENGTH) * kept[-1])] / 3
    rewards = kept[np.flatnonzero(ages >= min(ages[last], 2 * third))[-1]]
    unseen = rewards * _share_beyond(arrived, third, weights, ages) if third else 0.0
    if unseen > max(_UNSEEN * math.sqrt(rewards), _UNSEEN_REWARDS):
        return math.inf
    if last == len(ages) - 1:
        # Younger decisions have no rewards at all, which is to be expected only of the youngest.
        return min(float(ages[last]), float(delays.max()))
    return float(ages[last])


def _share_beyond(arrived: "_Arrivals", third: float, weights: Floats, ages: Floats) -> float:
    """Continue the arrivals in the thirds of the log's length as a geometric series.

    Few decisions are old enough to show a delay in the last third. If they show none, the estimate
    leans on the trend before it, as the mean of a gamma-Poisson model does. That trend leaves out
    the first sixth, since many rewards come at once however slow the others are.
    """
    early, middle, late = np.diff([*arrived.by(third * np.array([0.5, 1, 2])), 1])
    if middle:
        expected = middle**2 / max(2 * early, middle)
        exposure = weights @ np.clip(ages / third - 2, 0, 1)
        late = max(late, (late * exposure + _TREND) / (exposure + _TREND / expected))
    # A series that hardly falls is taken to go on for as long again as the log.
    return float(late**2 / max(middle - late, late / 3)) if late else 0.0


class _Arrivals:
    """The estimate of F."""

    def __init__(self, delays: Floats, ages: Floats, weights: Floats) -> None:
        """The ages must be in descending order."""
        self._delays, which = np.unique(delays, return_inverse=True)
        events = np.bincount(which, weights)
        younger = np.append(0, np.cumsum(weights[::-1]))[np.searchsorted(ages[::-1], self._delays)]
        factors = np.maximum(1 - events / np.maximum(np.cumsum(events) - younger, events), 0)
        self._shares = np.append(np.cumprod(factors[::-1])[::-1], 1.0)

    def by(self, ages: Floats) -> Floats:
        return self._shares[np.searchsorted(self._delays, ages, side="right")]
