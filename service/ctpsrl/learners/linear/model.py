"""The fitted parts of the linear learner, and the schedule for fitting them again."""

from dataclasses import dataclass, replace
from typing import Self

from ctpsrl.learners.linear.archive import pack, require, require_shape, unpack
from ctpsrl.learners.linear.design import Design
from ctpsrl.learners.linear.hyperparameters import tune_spreads
from ctpsrl.learners.linear.prior import INITIAL_SPREADS, Spreads, lay_out
from ctpsrl.learners.linear.reward_model import RewardModel
from ctpsrl.learners.linear.sums import Sums
from ctpsrl.learners.linear.tuning import TUNING


@dataclass(frozen=True)
class FeatureModel:
    """A design, the sums of the unconfounded logs (`logged`), and the priors' spreads.

    The design was fitted to `live_lines` live outcomes, and to `logged_lines` logged rows that have
    every feature. The field names are part of the stored format.

    Above horizon 1, every log is in the design, `logged` has the sums of outcomes that are no
    longer stored, `rewards` has one item, and `credits` has the share of each log's advice that the
    prior still follows.
    """

    design: Design
    logged: Sums
    spreads: Spreads
    live_lines: int
    logged_lines: int
    rewards: tuple[RewardModel, ...] = ()
    credits: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        width = self.design.width + 1
        require_shape(self.logged.products, self.design.actions, width, width)
        require(len(self.credits) in (0, len(self.design.logs)), "the credits are for other logs")
        for each in self.rewards:
            require_shape(each.weights, self.design.actions, self.design.width)
            require_shape(each.rows, self.design.horizon, self.design.actions)
        require(self.logged.digest == self.design.digest, "the sums are of another design")

    @classmethod
    def starting(cls, actions: int) -> Self:
        """Return a model that ignores the features, for when there is nothing to fit to."""
        design = Design.blank(actions)
        return cls(design, Sums.zero(design, actions), Spreads(INITIAL_SPREADS, 0), 0, 0)

    @property
    def next_fit(self) -> int | None:
        """Return the count of live outcomes at which the data have doubled, or None if final."""
        if self.live_lines >= TUNING.last_fit:
            return None
        return min(max(2 * self.live_lines + self.logged_lines, TUNING.first_fit), TUNING.last_fit)

    @property
    def next_tuning(self) -> int:
        """Return the count of live outcomes at which to call `tuned`."""
        return max(int(TUNING.tuning_growth * self.spreads.outcomes), TUNING.first_fit)

    def tuned(self, live: Sums, outcomes: int) -> Self:
        """Return a copy with spreads tuned to the `live` sums, which remain valid for it."""
        products = (self.logged + live).products
        values = tune_spreads(products, lay_out(self.design), self.spreads.values)
        return replace(self, spreads=Spreads(values, outcomes))

    def to_bytes(self) -> bytes:
        return pack(self)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return unpack(cls, content)
