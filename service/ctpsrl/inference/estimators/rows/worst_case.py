"""The worst mean reward that a limit G on hidden bias allows for the rows that took another action.

The source is Dorn, Guo and Kallus, "Doubly-Valid/Doubly-Sharp Sensitivity Analysis for Causal
Inference with Unmeasured Confounding". With Q(x) the 1 / (1 + G) quantile of the reward R,

    T(r) = Q + max(r - Q, 0) / G - max(Q - r, 0) G        rho(x) = E[T(R) | x, a]

and rho is the sharp lower bound. Any other Q gives a bound that is valid but wider.

One fit serves every G. The arm's rows are put in bins by their predicted mean. Each bin takes the
better of two quantiles: that of the standardised residuals, which suits continuous rewards, and
that of the rewards themselves, which suits rewards with few values or many zeros.
"""

from dataclasses import dataclass

import numpy as np

from ctpsrl.domain.problem import Reward
from ctpsrl.inference.arrays import group_sums, ratio
from ctpsrl.inference.nuisance.fit import Arm, Fit
from ctpsrl.inference.sensitivity import Imputation, threshold_quantile
from ctpsrl.jit import Flags, Floats, Integers

_MAX_BINS, _ROWS_PER_BIN = 20, 80
_GAMMAS_KEPT = 100


class _Quantiles:
    """The weighted quantiles of each bin. Each has one more row, at minus infinity."""

    def __init__(self, bins: Integers, values: Floats, weights: Floats, count: int) -> None:
        order = np.lexsort((values, bins))
        self._values, self._below = np.append(values[order], -np.inf), np.cumsum(weights[order])
        self._totals = group_sums(bins, weights, count)
        self._added = ratio(group_sums(bins, weights**2, count), self._totals)
        self._before = np.cumsum(self._totals) - self._totals

    def __call__(self, level: float) -> Floats:
        within = level * (self._totals + self._added) - self._added
        place = np.searchsorted(self._below, self._before + within)
        return np.asarray(self._values[np.where(within > 0, place, -1)])


class SignedArm:
    """An arm's rewards times `sign`, so that a lower bound serves for either end."""

    def __init__(self, fit: Fit, arm: Arm, odds: Floats, reward: Reward, sign: int) -> None:
        self.means, self.spreads = sign * arm.means, fit.spreads
        self._known: dict[float, tuple[Flags, Floats, Floats, Floats]] = {}
        self.floor, self.ceiling = sorted((sign * reward.low, sign * reward.high))
        rewards = sign * fit.sample.rows.rewards[arm.rows]
        known = ~np.isnan(rewards)
        self._rows, self._rewards, self._odds = arm.rows[known], rewards[known], odds[known] + 1e-9
        means = self.means[self._rows]
        count = int(np.clip(len(means) // _ROWS_PER_BIN, 1, _MAX_BINS))
        # Folds differ by chance even where the model is constant. That is no reason to divide.
        varies = len(means) and means.var() * len(means) > 10 * self._rewards.var()
        edges = np.unique(np.quantile(means, np.arange(1, count) / count)) if varies else means[:0]
        self.bins, self._count = np.searchsorted(edges, self.means).astype(np.int8), len(edges) + 1
        self._own_bins = self.bins[self._rows].astype(np.int64)
        self._totals = group_sums(self._own_bins, self._odds, self._count)
        residuals = (self._rewards - means) / self.spreads[self._rows]
        self._raw, self._standard = (
            _Quantiles(self._own_bins, each, self._odds, self._count)
            for each in (self._rewards, residuals)
        )

    def _mean(self, values: Floats) -> Floats:
        return ratio(group_sums(self._own_bins, self._odds * values, self._count), self._totals)

    def worst_case(self, gamma: float) -> "WorstCase":
        # Every question draws its curve at much the same gammas. Keeping `WorstCase` itself would
        # make a cycle of references.
        if (found := self._known.get(gamma)) is None:
            found = self._parameters(gamma)
            self._known = dict([*self._known.items(), (gamma, found)][-_GAMMAS_KEPT:])
        return WorstCase(self, gamma, *found)

    def _parameters(self, gamma: float) -> tuple[Flags, Floats, Floats, Floats]:
        level, rewards, rows = threshold_quantile(gamma), self._rewards, self._rows
        quantiles, none = (self._raw(level), self._standard(level)), np.zeros(self._count)
        raw = WorstCase(self, gamma, none == 0, quantiles[0], none, none).impute(rows, rewards)
        standard = WorstCase(self, gamma, none != 0, quantiles[1], none, none).impute(rows, rewards)
        is_raw = self._mean(raw) >= self._mean(standard)
        # With a fixed threshold, rho follows the mean only as far as T follows the reward.
        centred = rewards - self._mean(rewards)[self._own_bins]
        slopes = ratio(self._mean(raw * centred), self._mean(centred**2), 1.0)
        slopes = np.clip(slopes, 1 / gamma, gamma) - 1
        shifts = self._mean(raw - rewards) - slopes * self._mean(self.means[rows])
        scaled = self._mean((standard - rewards) / self.spreads[rows])
        thresholds, losses = np.where(is_raw, *quantiles), np.where(is_raw, shifts, scaled)
        return is_raw, thresholds, losses, slopes


@dataclass(frozen=True)
class WorstCase:
    """The functions T and rho for one gamma. The arrays have one entry for each bin."""

    arm: SignedArm
    gamma: float
    is_raw: Flags
    quantiles: Floats
    losses: Floats
    slopes: Floats

    def impute(self, rows: Integers, rewards: Floats) -> Floats:
        """Return T of the `rewards`, for these rows of the sample."""
        arm, bins = self.arm, self.arm.bins[rows].astype(np.intp)
        quantiles = self.quantiles[bins]
        moving = arm.means[rows] + arm.spreads[rows] * quantiles
        thresholds = np.clip(np.where(self.is_raw[bins], quantiles, moving), arm.floor, arm.ceiling)
        return Imputation(thresholds, self.gamma)(rewards)

    def predict(self, rows: Integers) -> Floats:
        """Return rho for these rows of the sample."""
        arm, bins = self.arm, self.arm.bins[rows].astype(np.intp)
        means, losses = arm.means[rows], self.losses[bins]
        raw = losses + self.slopes[bins] * means
        lowered = means + np.where(self.is_raw[bins], raw, losses * arm.spreads[rows])
        return np.maximum(lowered, arm.floor)
