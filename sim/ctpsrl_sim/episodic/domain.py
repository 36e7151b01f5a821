"""The interface of a domain with features and episodes. It steps many episodes at once."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctpsrl_client.types import Declaration
from ctpsrl_sim.world import Floats

Actions = NDArray[np.int64]
Flags = NDArray[np.bool_]
State = dict[str, NDArray[Any]]
"""The features and the hidden variables, by name. Each array has one row for each episode."""

SOUND, MISLEADING, RANDOM, STALE = LOGS = "sound", "misleading", "random", "stale"


class Move(NamedTuple):
    """The result of one step."""

    state: State
    rewards: Floats
    terminated: Flags


@dataclass(frozen=True)
class EpisodicDomain(ABC):
    """A simulated environment with a hidden cause, and the logging policies that can see it.

    All randomness comes from `noise`, which holds `noise_size` uniform random numbers for each
    episode. Two policies can therefore be run on the same customers with the same luck.

    Attributes:
        outdated: Whether this is the environment as it was when the stale log was written.
    """

    outdated: bool = False

    name: ClassVar[str]
    actions: ClassVar[tuple[str, ...]]
    features: ClassVar[Mapping[str, Any]]
    horizon: ClassVar[int]
    # The other fields of the declaration: `reward`, and possibly `returns` and `goal`.
    objective: ClassVar[Declaration]
    episodes: ClassVar[int]
    logged_episodes: ClassVar[int]
    noise_size: ClassVar[int]
    # The share of steps at which the sound and the misleading logging policy act at random.
    lapse_rates: ClassVar[Mapping[str, float]]

    @property
    def declaration(self) -> Declaration:
        """The arguments that declare this domain as a problem."""
        return {
            "actions": list(self.actions),
            "features": dict(self.features),
            "horizon": self.horizon,
            **self.objective,
        }

    @property
    def sign(self) -> int:
        """1 if a higher reward is better, and -1 if a lower one is."""
        return -1 if self.objective.get("goal") == "min" else 1

    @abstractmethod
    def start(self, noise: Floats) -> State:
        """Return the first state of new episodes."""

    @abstractmethod
    def move(self, state: State, step: int, actions: Actions, noise: Floats) -> Move:
        """Take one step."""

    @abstractmethod
    def habit(self, log: str, state: State, step: int, noise: Floats) -> Actions:
        """Return what the sound or the misleading logging policy does when it does not lapse.

        `noise` is the same as in the `move` that follows, so the policy can see the hidden cause.
        """

    def allowed(self, state: State) -> Flags | None:
        """Return a mask of shape (episodes, actions), or None if every action is always allowed."""
        return None

    def action_values(self, state: State, step: int) -> Floats | None:
        """Return the exact Q* given the observed history, or None if it is not known."""
        return None

    def best_actions(self, state: State, step: int) -> Actions:
        """Return the actions of the best known policy that sees only the observed history."""
        values = self.action_values(state, step)
        if values is None:
            raise NotImplementedError("A domain needs `action_values` or `best_actions`.")
        return np.asarray((self.sign * values).argmax(axis=1))


def select(state: State, rows: Flags) -> State:
    """Return the state of some of the episodes."""
    return {name: column[rows] for name, column in state.items()}


def draw_index(weights: Floats | Flags, uniform: Floats) -> Actions:
    """Draw a column for each row, with probabilities in proportion to the row's weights."""
    totals = np.cumsum(weights, axis=-1, dtype=np.float64)
    return np.asarray((uniform[:, None] * totals[..., -1:] >= totals).sum(axis=1))
