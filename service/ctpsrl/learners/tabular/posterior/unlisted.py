"""Split the probability mass among the outcomes that have never occurred at a pair.

By the Dirichlet's aggregation property, m outcomes of weight b can be drawn as one of weight m b,
whose mass is then split by an independent Dirichlet(b, ..., b).
"""

import math

import numpy as np
from numpy.typing import NDArray

from ctpsrl.jit import Floats, subroutine

# The total weight m b is at most 1, so only about e^-64 of the mass remains after this many.
MAX_STICKS = 64
# A remainder below this could not change a ranking, so it joins the last stick.
_LAST_STICK = 1e-9
# From this weight per outcome, drawing every outcome is faster than breaking sticks.
_DENSE_FROM = 0.25

Outcomes = NDArray[np.uint16]


@subroutine
def split_mass(
    generator: np.random.Generator,
    mass: float,
    weight: float,
    count: int,
    listed: Outcomes,
    outcomes: Outcomes,
    masses: Floats,
) -> int:
    """Split `mass` by Dirichlet(weight, ...) among the `count` outcomes not in the sorted `listed`.

    Write the result to the start of `outcomes` and `masses`, and return its length.
    """
    if weight >= _DENSE_FROM or count == 1:
        _draw_all(generator, mass, weight, listed, outcomes, masses[:count])
        return count
    return _break_sticks(generator, mass, weight, count, listed, outcomes, masses)


@subroutine
def _draw_all(
    generator: np.random.Generator,
    mass: float,
    weight: float,
    listed: Outcomes,
    outcomes: Outcomes,
    masses: Floats,
) -> None:
    """Draw p_y = g_y / sum(g), with g_y ~ Gamma(weight)."""
    total, skipped, count = 0.0, 0, len(masses)
    for k in range(count):
        while skipped < len(listed) and listed[skipped] == k + skipped:
            skipped += 1
        outcomes[k] = k + skipped
        masses[k] = generator.standard_gamma(weight) if count > 1 else 1.0
        total += masses[k]
    for k in range(count):
        masses[k] *= mass / total


@subroutine
def _break_sticks(
    generator: np.random.Generator,
    mass: float,
    weight: float,
    count: int,
    listed: Outcomes,
    outcomes: Outcomes,
    masses: Floats,
) -> int:
    """Split the mass by Sethuraman's stick-breaking construction.

    Each stick takes a Beta(1, count weight) share of the remainder, and goes to an outcome chosen
    uniformly with replacement. 1 - Beta(1, c) is drawn as exp(-Exp(1) / c).
    """
    sticks = 0
    while mass > 0:
        outcome = int(generator.random() * count)
        for skipped in listed:
            outcome += int(skipped <= outcome)
        left = mass * math.exp(-generator.standard_exponential() / (weight * count))
        if left < _LAST_STICK or sticks == MAX_STICKS - 1:
            left = 0.0
        outcomes[sticks], masses[sticks] = outcome, mass - left
        mass, sticks = left, sticks + 1
    return sticks
