"""The choices that define a learner."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Recipe:
    """The parts of the adaptive prior. The service uses the defaults; the benchmark turns each
    part off to show what it is worth."""

    trusts: tuple[float, ...] = (0, 8, 64, 512, 4096)
    trust_odds: tuple[float, ...] = (1, 1, 1, 1, 1)
    dissents: tuple[float, ...] = (0, 0.1, 0.5)
    borrows_from_other_actions: bool = True
    couples_rewards: bool = True
    learns_spread: bool = True
    sharpness: float = 2
    doubts_locally: bool = True


@dataclass(frozen=True)
class Method:
    prior: Literal["adaptive", "uniform"] = "adaptive"
    guard: bool = True
    doubt: float = 0.02
    recipe: Recipe = Recipe()
