"""Add pseudo-rows to a pair's mean reward after its own Dirichlet has been drawn.

By the Dirichlet's aggregation property, a draw x of weight A combines with extra weight at the two
ends of the range as

    x' = (G x + g_1) / (G + g_0 + g_1),    G ~ Gamma(A),    g ~ Gamma(that end's weight)

With two outcomes and no bounds, that is the Beta distribution of the total weight.
"""

from typing import NamedTuple

import numpy as np

from ctpsrl.jit import Floats, Records, subroutine
from ctpsrl.learners.tabular.posterior.statistics import Entry
from ctpsrl.learners.tabular.prior.dispersion import Sample, dispersion_of
from ctpsrl.learners.tabular.tuning import TUNING


class Mix(NamedTuple):
    """The linear map x' = kept x + added, for a mean position x."""

    kept: float
    added: float


@subroutine
def mixed(mix: Mix, own: float, low: float, high: float) -> Mix:
    """Compose `mix` with the equation above, where G = own, g_0 = low and g_1 = high."""
    whole = own + low + high
    return Mix(mix.kept * own / whole, (mix.added * own + high) / whole) if whole > 0 else mix


@subroutine
def with_lent(
    generator: np.random.Generator, weight: float, times: float, lent: Sample, outcomes: int
) -> Mix:
    """Draw the effect of the rows that `pooling` lends, each counted `times` over.

    `weight` is the total weight of the pair's own draw.

    Rows with more than two reward values are placed at the two ends, 1 / phi times each with a
    weight of phi. That keeps their total weight, their mean and their variance.
    """
    if lent.rows == 0:
        return Mix(1.0, 0.0)
    phi = dispersion_of(lent) if outcomes > 2 else 1.0
    low = phi * generator.standard_gamma(times / phi * max(lent.rows - lent.total, 0.0))
    high = phi * generator.standard_gamma(times / phi * lent.total)
    return mixed(Mix(1.0, 0.0), generator.standard_gamma(weight), low, high)


@subroutine
def with_unseen(generator: np.random.Generator, mix: Mix, rows: float, is_served: bool) -> Mix:
    """Allow for rewards not yet seen, by adding half a row at each end of the range.

    However similar n rewards were, about one more in n could be anywhere, as in the Bayesian
    bootstrap. Only a few of the served draws do this, or a wide reward range would cause too much
    exploration.
    """
    if rows <= 0 or (is_served and generator.random() >= TUNING.unseen_reward_share):
        return mix
    low = generator.standard_gamma(0.5)
    return mixed(mix, rows, low, generator.standard_gamma(0.5))


@subroutine
def within_bounds(position: float, entries: Records[Entry], values: Floats) -> float:
    """Clip a mean position to [sum_y lower_y x_y, that + slack], which is the paper's Eq. 3."""
    least, slack = 0.0, 1.0
    for entry in entries:
        least += entry.lower * (values[entry.outcome] - values[0]) / (values[-1] - values[0])
        slack -= entry.lower
    return min(max(position, least), least + max(slack, 0.0))
