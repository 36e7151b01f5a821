"""Combine the bounds that several logs put on one quantity."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from ctpsrl.jit import Floats

# The width of an interval, in standard errors.
_ERRORS = 4.0
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Mean:
    """A lower bound before sampling error.

    Attributes:
        scores: The influence of each cluster on `value`.
        weights: The weight of each cluster.
        harms: For each policy, by how much one unlucky episode could lower `value`.
        squares: The sum of the squared influences of single episodes, as if they were independent.
    """

    value: float
    scores: Floats
    weights: Floats
    harms: Sequence[float]
    squares: float

    def __add__(self, other: "Mean") -> "Mean":
        sums = self.value + other.value, self.scores + other.scores, self.weights + other.weights
        return Mean(*sums, [*self.harms, *other.harms], self.squares + other.squares)

    @cached_property
    def variance(self) -> float:
        return float(self.scores @ self.scores + np.square(self.harms).sum())


class Bracket(NamedTuple):
    """Lower bounds on a quantity and on its negative."""

    lower: Mean
    negated: Mean
    has_conflict: bool = False

    def plus(self, other: "Bracket") -> "Bracket":
        conflict = self.has_conflict or other.has_conflict
        return Bracket(self.lower + other.lower, self.negated + other.negated, conflict)

    @property
    def gap(self) -> float:
        return max(-self.negated.value - self.lower.value, 0.0)

    @property
    def variance(self) -> float:
        return (self.lower.variance + self.negated.variance) / 2

    @property
    def width(self) -> float:
        return self.gap + _ERRORS * math.sqrt(self.variance)

    def excess_over(self, other: "Bracket", critical: float) -> float:
        """Return how far this lies above the other, beyond what sampling error explains."""
        error = math.sqrt(self.lower.variance + other.negated.variance)
        return self.lower.value + other.negated.value - critical * error


def pooled(brackets: Sequence[Bracket], critical: float) -> Bracket:
    """Average the logs with the weights that give the narrowest interval.

    The weights depend on how wide each log's interval is, and not on where it lies. If some logs
    contradict each other by more than `critical` standard errors, the result spans them.
    """
    scale = _ROUNDING * max(abs(mean.value) for each in brackets for mean in each[:2])
    pairs = ((a, b) for a in brackets for b in brackets if a.excess_over(b, critical) > scale)
    if disputed := [each for pair in pairs for each in pair]:
        lower, negated = (
            min(means, key=lambda mean: mean.value - _ERRORS / 2 * math.sqrt(mean.variance))
            for means in ([each.lower for each in disputed], [each.negated for each in disputed])
        )
        return Bracket(lower, negated, has_conflict=True)
    weights = _narrowest(np.array([(each.gap, each.variance) for each in brackets]))
    lowers, negated_ones = [each.lower for each in brackets], [each.negated for each in brackets]
    return Bracket(_average(lowers, weights), _average(negated_ones, weights))


def _narrowest(sizes: Floats) -> Floats:
    """Minimise sum(w gap) + k sqrt(sum(w^2 variance)) over the weights w that add up to 1.

    They are proportional to max(level - gap, 0) / variance, where the level solves
    sum(max(level - gap, 0)^2 / variance) = k^2.
    """
    # Scaling puts the level between 0 and 1 + k.
    unit = sizes[:, 0].max() + sizes[:, 1].max() ** 0.5 or 1.0
    gaps, variances = sizes[:, 0] / unit, sizes[:, 1] / unit**2 + _ROUNDING**2

    def excess(level: float) -> float:
        return float((np.maximum(level - gaps, 0) ** 2 / variances).sum() - _ERRORS**2)

    weights = (
        np.maximum(scipy.optimize.brentq(excess, 0, 2 * _ERRORS, xtol=1e-14) - gaps, 0) / variances
    )
    return np.asarray(weights / weights.sum())


def _average(means: Sequence[Mean], weights: Floats) -> Mean:
    used = [(mean, weight) for mean, weight in zip(means, weights.tolist(), strict=True) if weight]
    return Mean(
        sum(weight * mean.value for mean, weight in used),
        np.sum([weight * mean.scores for mean, weight in used], axis=0),
        np.sum([weight * mean.weights for mean, weight in used], axis=0),
        np.max([weight * np.array(mean.harms) for mean, weight in used], axis=0).tolist(),
        sum(weight**2 * mean.squares for mean, weight in used),
    )
