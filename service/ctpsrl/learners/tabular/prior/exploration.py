"""Sharpening and optimism, which make served draws explore less than exact posterior sampling.

Sharpening tempers the posterior. Multiplying a Dirichlet's weights by s keeps its mean, and divides
its variance by about s. Some draws stay plain, so that early bad outcomes are not final.

At horizon 1, optimism allows sharper draws, by favouring the actions that were tried least. As in
upper confidence bounds, a drawn mean position x of weight w, with k = w x successes, is raised by

    (1 - n / N) N / (N + 30) [(1 - x) c / (w + c) + z sqrt(x (1 - x) / w) k^2 / (k^2 + 16)]

n counts the pair's outcomes, and N the observation's, since a rare observation repays little
exploration. The second term is z = 1.4 standard deviations. That is too little when successes are
few, so the first term adds c = 3.5 / (k + 1/2) successes.
"""

import math

import numpy as np

from ctpsrl.jit import subroutine
from ctpsrl.learners.tabular.posterior.model import Adjustment
from ctpsrl.learners.tabular.prior.dirichlet import Prior
from ctpsrl.learners.tabular.prior.dispersion import Sample, dispersion_of
from ctpsrl.learners.tabular.tuning import TUNING


@subroutine
def draw_sharpness(
    generator: np.random.Generator, sharpness: float, prior: Prior, rows: float
) -> float:
    """Draw s, which is usually `sharpness` and otherwise 1. Without evidence it is always 1."""
    has_evidence = prior.confounded > 0 or rows > 0
    if sharpness != 1 and has_evidence and generator.random() >= TUNING.plain_share:
        return sharpness
    return 1.0


@subroutine
def effective_weight(weight: float, own: Sample, lent: Sample, outcomes: int) -> float:
    """Return w for a Dirichlet of this `weight`.

    With more than two reward values, the mean is more certain than the weight implies. So the
    weight is divided by the dispersion of the pair's rows, with half a row added at each end.
    """
    if outcomes <= 2:
        return weight
    rows, total = own.rows + lent.rows + 1, own.total + lent.total + 0.5
    return weight / dispersion_of(Sample(rows, total, own.squares + lent.squares + 0.5))


@subroutine
def add_optimism(position: float, sign: int, pair: Adjustment, visits: float) -> float:
    """Move a drawn position towards the end of the range that the goal's `sign` favours."""
    if pair.weight == 0:
        return position
    x = min(max(position if sign > 0 else 1 - position, 0.0), 1.0)
    weight, successes = pair.weight, pair.weight * x
    added = TUNING.optimism_successes / (successes + 0.5)
    deviations = (
        TUNING.optimism_deviations * successes**2 / (successes**2 + TUNING.few_successes**2)
    )
    bonus = (1 - x) * added / (weight + added) + deviations * math.sqrt(x * (1 - x) / weight)
    return position + sign * (visits - pair.rows) / (visits + TUNING.few_visits) * bonus
