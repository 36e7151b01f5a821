"""Lines that join a pair's mean reward after its own Dirichlet is drawn.

By the Dirichlet's aggregation property, a draw x of weight A and more weight at the two ends give

    x' = (G x + g_1) / (G + g_0 + g_1),    G ~ Gamma(A),    g ~ Gamma(that end's weight)

For two outcomes and no bounds that is the Beta of all the weight. A mean is clipped to its bounds.
"""

from typing import NamedTuple

import numpy as np

from ctpsrl.jit import Floats, Records, subroutine
from ctpsrl.learners.tabular.posterior.statistics import Entry
from ctpsrl.learners.tabular.prior.dispersion import Sample, dispersion_of


class Mix(NamedTuple):
    """x' = kept x + added, for a mean position x."""

    kept: float
    added: float


@subroutine
def mixed(mix: Mix, own: float, low: float, high: float) -> Mix:
    """`mix`, and then the equation above with G, g_0 and g_1."""
    whole = own + low + high
    return Mix(mix.kept * own / whole, (mix.added * own + high) / whole) if whole > 0 else mix


@subroutine
def with_lent(
    generator: np.random.Generator, weight: float, times: float, lent: Sample, outcomes: int
) -> Mix:
    """What lines that count so many `times` make of a draw of this `weight`.

    Lines of more than two values count 1 / phi times at the two ends, each time as phi of a line.
    That keeps their weight, their mean and their variance.
    """
    if lent.lines == 0:
        return Mix(1.0, 0.0)
    phi = dispersion_of(lent) if outcomes > 2 else 1.0
    low = phi * generator.standard_gamma(times / phi * max(lent.lines - lent.total, 0.0))
    high = phi * generator.standard_gamma(times / phi * lent.total)
    return mixed(Mix(1.0, 0.0), generator.standard_gamma(weight), low, high)


@subroutine
def within_bounds(position: float, entries: Records[Entry], values: Floats) -> float:
    """Clips to [sum_y lower_y x_y, that + slack], the paper's Eq. 3 in positions."""
    least, slack = 0.0, 1.0
    for entry in entries:
        least += entry.lower * (values[entry.outcome] - values[0]) / (values[-1] - values[0])
        slack -= entry.lower
    return min(max(position, least), least + max(slack, 0.0))
