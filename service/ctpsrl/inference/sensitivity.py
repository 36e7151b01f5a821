"""Tan's marginal sensitivity model, which limits hidden bias by a factor G, called gamma.

Take one action at one observation. Let e be the share of rows that took it, q the distribution of
their outcomes, and r the distribution that the other rows would have had. The model says that

    q / G <= r <= G q

So the probability p = e q + (1 - e) r of an outcome, if every row took the action, lies between

    lower = e q + (q - e q) / G        cap = (e + (1 - e) G) q

The dual of the same constraints bounds a mean. For any threshold t, the other rows have a mean
value of at least the mean under q of

    impute(w) = t + max(w - t, 0) / G - max(t - w, 0) G

and the bound is sharp when t is the 1 / (1 + G) quantile. Bounds use the first form, and
comparisons the second.

With logged propensities, q weights each row by its inverse odds (1 - p) / p: the number of other
rows that it represents. If the weights clearly fall short of the number of other rows, some of
those could never have got the action, and the model says nothing about them.
"""

import math

import numpy as np

from ctpsrl.inference.counts import Sparse
from ctpsrl.jit import Flags, Floats, Integers

# A larger gamma is treated as no limit. The first maximum keeps squared weights finite. The second
# is also where the search for a breakdown point stops.
MAX_GAMMA_IN_BOUNDS = 1e30
MAX_GAMMA_IN_COMPARISONS = 1e6
# A shortfall is clear beyond this many standard errors. Sampling error alone causes that in about
# one pair of 700.
_CLEAR_SHORTFALL = 3.0


def is_clear_shortfall(shortfall: Floats, variance: Floats, critical: float = 0.0) -> Flags:
    """Return where the inverse odds fall short by more than sampling error explains.

    A caller that makes many such choices can demand a larger `critical` value than the usual one.
    """
    return np.asarray(shortfall > max(critical, _CLEAR_SHORTFALL) * np.sqrt(variance))


def lower_probabilities(natural: Sparse, unbiased: Sparse, gamma: float) -> Sparse:
    """Compute `lower` from the natural bounds e q and the unbiased probabilities q."""
    return Sparse(natural + (unbiased - natural).maximum(0) / gamma)


def cap_factors(taken_share: Floats, other_share: Floats, gamma: float) -> Floats:
    """Compute `cap` / q from the shares of the rows that did and did not take the action."""
    return taken_share + gamma * other_share


def threshold_quantile(gamma: float) -> float:
    return 1 / (1 + gamma)


class Imputation:
    """The function `impute` for each pair, given its threshold.

    If gamma is 1 or infinite, `thresholds` must be the smallest possible value.
    """

    def __init__(self, thresholds: Floats, gamma: float) -> None:
        self._thresholds, self._gamma = thresholds, gamma
        self._above = np.full(len(thresholds), 1 / gamma)
        self._below = np.full(len(thresholds), gamma if 1 < gamma < math.inf else 0.0)
        self._shift = np.zeros(len(thresholds))

    def __call__(self, values: Floats | float, pairs: Integers | slice = slice(None)) -> Floats:
        t = self._thresholds[pairs]
        return np.asarray(t + self.slope(values, pairs) * (values - t) - self._shift[pairs])

    def slope(self, values: Floats | float, pairs: Integers | slice) -> Floats:
        """Return the worst case's ratio r / q for outcomes with these values."""
        return np.where(values > self._thresholds[pairs], self._above[pairs], self._below[pairs])

    def use_deviation(self, deviation: Floats, headroom: Floats) -> None:
        """Use a bound from the standard deviation s, where it loses less than `headroom`.

        The ratio r / q has a variance of at most (G - 1)^2 / G, so Cauchy-Schwarz allows

            impute(w) = w - s (G - 1) / sqrt(G)
        """
        shift = deviation * (self._gamma - 1) / math.sqrt(self._gamma)
        better = shift < headroom
        self._above[better], self._below[better], self._shift[better] = 1, 1, shift[better]
