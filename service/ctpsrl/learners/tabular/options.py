"""The options that define a tabular learner."""

from dataclasses import dataclass, replace
from typing import Literal

from ctpsrl.learners.tabular.tuning import TUNING


@dataclass(frozen=True)
class PriorOptions:
    """The parts of the adaptive prior. The benchmark switches each off to measure its effect."""

    is_sparse: bool = True
    strengths: tuple[float, ...] = TUNING.strengths  # () switches it off
    outlier_shares: tuple[float, ...] = TUNING.outlier_shares  # (1,) switches it off
    borrows_from_other_actions: bool = True
    pooling_levels: tuple[float, ...] = TUNING.pooling_levels  # () switches it off
    couples_rewards: bool = True
    learns_dispersion: bool = True
    sharpness: float = TUNING.sharpness  # 1 switches it off
    is_optimistic: bool = True


@dataclass(frozen=True)
class LearnerOptions:
    """The agent's settings that shape its posterior, and the parts of the adaptive prior."""

    prior: Literal["adaptive", "uniform"] = "adaptive"
    guard: bool = True
    recipe: PriorOptions = PriorOptions()

    @property
    def parts(self) -> PriorOptions:
        """Return the parts in use. The paper's uniform prior has all of them switched off."""
        if self.prior == "adaptive":
            return self.recipe
        return replace(
            self.recipe,
            is_sparse=False,
            strengths=(),
            borrows_from_other_actions=False,
            pooling_levels=(),
            couples_rewards=False,
            learns_dispersion=False,
            sharpness=1,
            is_optimistic=False,
        )
