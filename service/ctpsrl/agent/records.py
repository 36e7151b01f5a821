"""What an agent's work leaves behind. Labels are indices, and times are seconds since 1970."""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

DecisionKey = tuple[str, int]
"""An episode's id and a step."""

Source = Literal["posterior", "doubt", "safe"]


@dataclass
class Counters:
    """`draws` counts those of a seeded agent: the n-th has the n-th random stream of the seed."""

    draws: int = 0
    episodes: int = 0
    decisions: int = 0
    learned: int = 0
    pending: int = 0
    late: int = 0


@dataclass(slots=True)
class Decision:
    """`following` and `learned_following` are an observation's index, or END.

    Features are a JSON object. Where they have a model, outcomes are numbered as learned. Where
    they make segments, `observation` and `learned_following` are those, and `following` a label.
    """

    episode: str
    step: int
    number: int
    observation: int
    allowed: str | None
    action: int
    source: Source
    bounds_version: int
    decided_at: float
    deadline: float | None
    default_reward: float | None
    reward: float | None = None
    following: int | None = None
    truncated: bool = False
    reward_late: bool = False
    following_late: bool = False
    rewarded_at: float | None = None
    learned_at: float | None = None
    learned_reward: float | None = None
    learned_following: int | None = None
    learned_number: int | None = None
    features: str | None = None
    next_features: str | None = None


def allowed_text(actions: Iterable[int] | None) -> str | None:
    """A set of actions in the one form in which it is stored and compared."""
    return None if actions is None else ",".join(map(str, sorted(actions)))


def allowed_actions(text: str | None) -> tuple[int, ...] | None:
    return None if text is None else tuple(map(int, text.split(",")))


@dataclass(slots=True)
class Ranking:
    """The actions for one decision, best first."""

    actions: Sequence[int]
    source: Source
    bounds_version: int

    def at(self, step: int, observation: int) -> "Ranking":
        return self


@dataclass(frozen=True, eq=False)
class Policy:
    """`ranking[step, observation]` lists the actions, best first."""

    ranking: NDArray[np.unsignedinteger]
    source: Source
    bounds_version: int
    id: int = field(default_factory=lambda: secrets.randbits(63))

    def at(self, step: int, observation: int) -> Ranking:
        return Ranking(self.ranking[step, observation].tolist(), self.source, self.bounds_version)


Plan = Ranking | Policy
"""What an episode follows. At horizon 1, one ranking is all that it needs."""


@dataclass
class OpenEpisode:
    """It keeps the policy and the window with which it began."""

    policy: Policy
    expires_at: float
    reward_window: float | None
    default_reward: float | None
