"""The choices that define a learner."""

import math
from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class PriorOptions:
    """The parts of the adaptive prior, each explained by its file in `prior/`. The service uses
    the defaults; the benchmark turns each part off to show what it gains."""

    is_sparse: bool = True
    # The lines that a pair's logs may count as, from none to nearly certain. Off: ().
    strengths: tuple[float, ...] = (0, 8, 64, 512, 4096)
    # The shares of pairs that may differ from their table's common strength. Off: (1,).
    outlier_shares: tuple[float, ...] = (0, 0.1, 0.5)
    borrows_from_other_actions: bool = True
    # The most lines that the other observations lend, from none to all that they have. Off: ().
    pooling_levels: tuple[float, ...] = (0.25, 2, 8, 32, 128, 1024, math.inf)
    couples_rewards: bool = True
    learns_dispersion: bool = True
    # Off: 1.
    sharpness: float = 2
    # At horizon 1, where it makes up for twice that sharpness.
    is_optimistic: bool = True
    doubts_locally: bool = True


@dataclass(frozen=True)
class LearnerOptions:
    prior: Literal["adaptive", "uniform"] = "adaptive"
    guard: bool = True
    doubt: float = 0.02
    adaptive_doubt: bool = True
    recipe: PriorOptions = PriorOptions()

    @property
    def parts(self) -> PriorOptions:
        """The parts in force. The paper's uniform prior is the adaptive one with all off."""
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
