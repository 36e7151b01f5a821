"""Independent normal priors on the weights. Spreads are in units of the noise's deviation."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ctpsrl.jit import Floats, Integers
from ctpsrl.learners.linear.archive import require, require_shape
from ctpsrl.learners.linear.design import Design
from ctpsrl.learners.linear.signals import SIGNALS


class Group(IntEnum):
    """Weights that have one spread."""

    LEVEL = 0
    """The shared intercept."""
    COMMON = 1
    """Shared weights on the basis."""
    SIGNAL = 2
    ACTION = 3
    """Each action's intercept."""
    COARSE = 4
    """Each action's weights on the first COARSE_FUNCTIONS of the basis."""
    FINE = 5
    """And on the rest."""
    SUMMARY = 6


COARSE_FUNCTIONS = 12
USUAL_SPREADS = np.array([30.0, 0.15, 0.15, 0.15, 0.3, 0.3, 0.2])
"""By group: where the spreads start, and the medians of their hyperpriors."""
WARM_START = 0.03
"""Each signal's prior weight, in deviations of its log's rewards. It makes the first decisions
follow the logs, and is small enough for some tens of outcomes to overturn."""


@dataclass(frozen=True)
class Spreads:
    """`values` has one for each `Group`. They were tuned when there were `outcomes` live ones."""

    values: Floats
    outcomes: int

    def __post_init__(self) -> None:
        require_shape(self.values, len(Group))
        require((self.values > 0).all(), "a spread is not positive")


class Layout(NamedTuple):
    """The group of each own weight and of each shared weight, and the latter's prior means.

    `columns` picks [own, shared, reward] from the columns of the sums.
    """

    own: Integers
    shared: Integers
    means: Floats
    columns: Integers


def lay_out(design: Design) -> Layout:
    coarse = min(design.basis.size, COARSE_FUNCTIONS)
    own = np.repeat(
        [Group.ACTION, Group.COARSE, Group.FINE, Group.SUMMARY],
        [1, coarse, design.basis.size - coarse, design.summary_offset.size],
    )
    shared = np.repeat(
        [Group.LEVEL, Group.COMMON, Group.SIGNAL], [1, design.common - 1, design.signals]
    )
    means = np.zeros(len(shared))
    deviations = np.repeat([log.deviation for log in design.logs], SIGNALS)
    means[design.common :] = WARM_START * deviations / max(len(design.logs), 1)
    means[0] = 0.5
    columns = np.r_[: design.own, : design.common, design.own : design.own + design.signals + 1]
    return Layout(own, shared, means, columns)
