"""The classes that describe a simulated domain."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ctpsrl_client.types import Declaration
from ctpsrl_sim.solver import Solution, solve
from ctpsrl_sim.world import Floats, Hidden, Indices, World

FIRST = "first"
NEAR_OPTIMAL = "near-optimal"
UNIFORM_COVERAGE = "uniform-coverage"

Policy = Callable[[int, Hidden, Indices], Floats]
"""Maps a step, the hidden variables and n observations to probabilities of shape (n, actions)."""


@dataclass(frozen=True, eq=False)
class Behaviour:
    """A logging policy that can see the hidden variables, and the size of its log.

    Give the size either in rows, as `lines`, or as `episodes`. Give `world` if the log was written
    in a different world from the one that agents act in.
    """

    policy: Policy
    lines: int | None = None
    episodes: int | None = None
    world: World | None = None


def by_cause(probabilities: Floats) -> Policy:
    """Make a policy from a table of probabilities of shape (causes, observations, actions)."""
    return lambda _, hidden, observation: probabilities[hidden.cause, observation]


@dataclass(frozen=True, eq=False)
class Domain:
    """A world with its labels, its horizon and its logging policies.

    `episodes` is the default length of a run, which should be enough to see an agent learn.
    `first_datasets` are the datasets of the agents that use only the first log.
    """

    name: str
    observations: Sequence[str]
    actions: Sequence[str]
    horizon: int
    world: World
    datasets: Mapping[str, Behaviour]
    episodes: int
    reward_range: tuple[float, float] | None = None
    first_datasets: tuple[str, ...] = (FIRST,)

    @cached_property
    def solution(self) -> Solution:
        """The exact optimal action values."""
        return solve(self.world, self.horizon)

    @property
    def declaration(self) -> Declaration:
        """The arguments with which `Problem.put` declares this domain."""
        reward: dict[str, object] = {"values": np.unique(self.world.reward.round(9)).tolist()}
        if self.reward_range:
            reward = {"min": self.reward_range[0], "max": self.reward_range[1]}
        return {
            "observations": self.observations,
            "actions": self.actions,
            "horizon": self.horizon,
            "reward": reward,
        }
