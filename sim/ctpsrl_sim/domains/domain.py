"""What a simulated domain consists of."""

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
"""From the step, what is hidden and (n,) observations to (n, actions) probabilities."""


@dataclass(frozen=True, eq=False)
class Behaviour:
    """A policy that sees what is hidden, and how much of it is logged: `lines`, or `episodes`.

    `world` is the one that it acted in, where that is not the live one.
    """

    policy: Policy
    lines: int | None = None
    episodes: int | None = None
    world: World | None = None


def by_cause(probabilities: Floats) -> Policy:
    """The policy of a (causes, observations, actions) table."""
    return lambda _, hidden, observation: probabilities[hidden.cause, observation]


@dataclass(frozen=True, eq=False)
class Domain:
    """`episodes` is enough to see an agent learn. An agent with "the first dataset alone" gets
    `first_datasets`."""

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
        return solve(self.world, self.horizon)

    @property
    def declaration(self) -> Declaration:
        """For `Problem.put`."""
        reward: dict[str, object] = {"values": np.unique(self.world.reward.round(9)).tolist()}
        if self.reward_range:
            reward = {"min": self.reward_range[0], "max": self.reward_range[1]}
        return {
            "observations": self.observations,
            "actions": self.actions,
            "horizon": self.horizon,
            "reward": reward,
        }
