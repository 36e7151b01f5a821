"""Independent normal priors on the weights.

A spread is a prior's standard deviation, in units of the noise's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ctpsrl.jit import Floats, Integers
from ctpsrl.learners.linear.archive import require, require_shape
from ctpsrl.learners.linear.design import Design
from ctpsrl.learners.linear.signals import SIGNALS
from ctpsrl.learners.linear.tuning import EPISODES, TUNING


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
# The largest variance that a position can have.
PRIOR_SQUARES = 0.25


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

    `columns` selects [own, shared, reward] from the columns of the sums. Each group's hyperprior
    has its spread's median, and the standard deviation of its log variance, which is 0 if it is
    fixed. The noise's prior is one outcome with these `squares`.
    """

    own: Integers
    shared: Integers
    means: Floats
    columns: Integers
    medians: Floats
    deviations: Floats
    squares: float


def lay_out(design: Design, credits: Sequence[float] = ()) -> Layout:
    """Arrange the priors. Each log's advice has its full weight, unless `credits` has a share."""
    coarse = min(design.basis.size, TUNING.coarse_functions)
    own = np.repeat(
        [Group.ACTION, Group.COARSE, Group.FINE, Group.SUMMARY],
        [1, coarse, design.basis.size - coarse, design.summary_offset.size],
    )
    shared = np.repeat(
        [Group.LEVEL, Group.COMMON, Group.SIGNAL], [1, design.common - 1, design.signals]
    )
    means = np.zeros(len(shared))
    for place, log in enumerate(design.logs):
        start = design.common + SIGNALS * place
        means[start : start + SIGNALS] = log.prior_means(credits[place] if credits else 1) / len(
            design.logs
        )
    columns = np.r_[: design.own, : design.common, design.own : design.width + 1]
    if design.horizon == 1:
        deviations = np.full(len(Group), TUNING.hyperprior_deviation)
        means[0], deviations[Group.LEVEL] = 0.5, 0
        return Layout(own, shared, means, columns, INITIAL_SPREADS, deviations, PRIOR_SQUARES)
    # The first basis function is the step, whose effect on the return may be as large as it likes.
    shared[1 : min(2, design.common)] = Group.LEVEL
    medians, deviations = np.array(EPISODES.spreads), np.zeros(len(Group))
    deviations[Group.COMMON] = EPISODES.hyperprior_deviation
    squares = PRIOR_SQUARES
    if design.logs:
        medians[Group.COMMON] = EPISODES.common_spread_with_logs
        medians[Group.SIGNAL :] *= EPISODES.narrowing_with_credit ** max(credits, default=1)
        squares = float(np.mean([log.deviation**2 for log in design.logs]))
    return Layout(own, shared, means, columns, medians, deviations, squares)
