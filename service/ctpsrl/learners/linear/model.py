"""All that is fitted, and when to fit it again."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ctpsrl.learners.linear.archive import pack, require, require_shape, unpack
from ctpsrl.learners.linear.basis import empty_basis
from ctpsrl.learners.linear.design import Design
from ctpsrl.learners.linear.encoder import Encoder
from ctpsrl.learners.linear.hyperparameters import tune_spreads
from ctpsrl.learners.linear.prior import USUAL_SPREADS, Spreads, lay_out
from ctpsrl.learners.linear.sums import Sums

FIRST_FIT = 32
"""Live outcomes before anything is fitted to them."""
LAST_FIT = 16_384
"""A design that was fitted to so many live outcomes is kept, so no more of them need be."""
TUNING_GROWTH = 1.5


@dataclass(frozen=True)
class FeatureModel:
    """`logged` are the sums of the unconfounded logs.

    The design was fitted to `live_lines` live outcomes, and to `logged_lines` lines of logs that
    have every feature.
    """

    design: Design
    logged: Sums
    spreads: Spreads
    live_lines: int
    logged_lines: int

    def __post_init__(self) -> None:
        width = self.design.own + self.design.signals + 1
        require_shape(self.logged.products, self.design.actions, width, width)
        require(self.logged.digest == self.design.digest, "the sums are of another design")

    @classmethod
    def starting(cls, actions: int) -> Self:
        """For when there is nothing to fit. It ignores the features."""
        none, no_indices = np.empty(0), np.empty(0, np.int64)
        encoder = Encoder(0, 0, no_indices, none, none, no_indices, no_indices, ())
        design = Design(actions, encoder, empty_basis(), (), np.empty((0, 0)), none)
        return cls(design, Sums.zero(design, actions), Spreads(USUAL_SPREADS, 0), 0, 0)

    @property
    def next_fit(self) -> int | None:
        """The count of live outcomes at which to call `fit_model` again, and to add them anew to
        a learner of the new model: when the lines to fit to have doubled. None for never."""
        if self.live_lines >= LAST_FIT:
            return None
        return min(max(2 * self.live_lines + self.logged_lines, FIRST_FIT), LAST_FIT)

    @property
    def next_tuning(self) -> int:
        """The count of live outcomes at which to call `tuned`."""
        return max(int(TUNING_GROWTH * self.spreads.outcomes), FIRST_FIT)

    def tuned(self, live: Sums, outcomes: int) -> Self:
        """With spreads to suit the sums of so many live `outcomes`. Those sums stay valid."""
        products = (self.logged + live).products
        values = tune_spreads(products, lay_out(self.design), self.spreads.values)
        return replace(self, spreads=Spreads(values, outcomes))

    def to_bytes(self) -> bytes:
        return pack(self)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return unpack(cls, content)
