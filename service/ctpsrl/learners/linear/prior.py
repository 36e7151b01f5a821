"""Independent normal priors on the weights.

A spread is a prior's standard deviation, in units of the noise's.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ctpsrl.jit import Floats, Integers
from ctpsrl.learners.linear.archive import require, require_shape
from ctpsrl.learners.linear.design import Design
from ctpsrl.learners.linear.signals import SIGNALS
from ctpsrl.learners.linear.tuning import TUNING


class Group(IntEnum):
    """A group of weights that share one spread."""

    LEVEL = 0  # the shared intercept
    COMMON = 1  # the shared weights on the basis
    SIGNAL = 2  # the shared weights on the logs' signals
    ACTION = 3  # each action's intercept
    COARSE = 4  # each action's weights on the first few basis functions
    FINE = 5  # each action's weights on the other basis functions
    SUMMARY = 6  # each action's weights on the summary of the logs


# These are also the medians of the hyperpriors.
INITIAL_SPREADS = np.array(TUNING.initial_spreads)


@dataclass(frozen=True)
class Spreads:
    """A spread for each `Group`, and the number of live `outcomes` when they were tuned."""

    values: Floats
    outcomes: int

    def __post_init__(self) -> None:
        require_shape(self.values, len(Group))
        require((self.values > 0).all(), "a spread is not positive")


class Layout(NamedTuple):
    """The group of each own and each shared weight, and the shared weights' prior `means`.

    `columns` selects [own, shared, reward] from the columns of the sums.
    """

    own: Integers
    shared: Integers
    means: Floats
    columns: Integers


def lay_out(design: Design) -> Layout:
    coarse = min(design.basis.size, TUNING.coarse_functions)
    own = np.repeat(
        [Group.ACTION, Group.COARSE, Group.FINE, Group.SUMMARY],
        [1, coarse, design.basis.size - coarse, design.summary_offset.size],
    )
    shared = np.repeat(
        [Group.LEVEL, Group.COMMON, Group.SIGNAL], [1, design.common - 1, design.signals]
    )
    means = np.zeros(len(shared))
    deviations = np.repeat([log.deviation for log in design.logs], SIGNALS)
    means[design.common :] = TUNING.warm_start * deviations / max(len(design.logs), 1)
    means[0] = 0.5
    columns = np.r_[: design.own, : design.common, design.own : design.own + design.signals + 1]
    return Layout(own, shared, means, columns)
