"""The exact solution of a world's marginal MDP, in which the hidden cause is averaged out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from ctpsrl_sim.world import END, Floats, Indices, World


@dataclass(frozen=True, eq=False)
class Solution:
    """`values` is Q*, as (horizon, observations, actions); `optimum` is an episode's best mean."""

    values: Floats
    optimum: float

    @cached_property
    def regret(self) -> Floats:
        """V* - Q*. Its sum over an episode's steps has the episode's regret as its mean."""
        return np.asarray(self.values.max(axis=2, keepdims=True) - self.values)


def _marginal_rows(world: World) -> tuple[Floats, Indices]:
    cause, row = np.divmod(world.row, world.observations * world.actions)
    return world.causes[cause] * world.probability, row


def mean_rewards(world: World, power: int = 1) -> Floats:
    """(observations, actions) the mean of the reward, or of a power of it, under do(action)."""
    weight, row = _marginal_rows(world)
    means = np.bincount(row, weight * world.reward_moment(power))
    return np.asarray(means, float).reshape(-1, world.actions)


def transitions(world: World) -> csr_array:
    """(observations x actions, observations + 1) under do(action). END is the last column."""
    weight, row = _marginal_rows(world)
    column = np.where(world.following == END, world.observations, world.following)
    size = (world.observations * world.actions, world.observations + 1)
    return csr_array((weight, (row, column)), shape=size)


def solve(world: World, horizon: int, policy: Floats | None = None) -> Solution:
    """With `policy`, (observations, actions) probabilities, its values instead of the best."""
    reward, moves = mean_rewards(world), transitions(world)
    values = np.empty((horizon, *reward.shape))
    later = np.zeros(world.observations)
    for step in reversed(range(horizon)):
        values[step] = reward + (moves @ np.append(later, 0.0)).reshape(reward.shape)
        later = values[step].max(axis=1) if policy is None else (values[step] * policy).sum(axis=1)
    return Solution(values, float(world.start @ later))
