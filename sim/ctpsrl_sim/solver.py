"""Solve a world's marginal MDP exactly, with the hidden cause averaged out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from ctpsrl_sim.world import END, Floats, Indices, World


@dataclass(frozen=True, eq=False)
class Solution:
    """The action values Q*, as (horizon, observations, actions), and the best mean return."""

    values: Floats
    optimum: float

    @cached_property
    def regret(self) -> Floats:
        """The regret V* - Q* of each action. Its expected sum is an episode's regret."""
        return np.asarray(self.values.max(axis=2, keepdims=True) - self.values)


def _marginal_rows(world: World) -> tuple[Floats, Indices]:
    cause, row = np.divmod(world.row, world.observations * world.actions)
    return world.causes[cause] * world.probability, row


def mean_rewards(world: World, power: int = 1) -> Floats:
    """Return the mean of `reward ** power` under do(action), as (observations, actions)."""
    weight, row = _marginal_rows(world)
    means = np.bincount(row, weight * world.reward_moment(power))
    return np.asarray(means, float).reshape(-1, world.actions)


def transitions(world: World) -> csr_array:
    """Return the transition probabilities under do(action).

    There is a row for each observation and action, and a column for each next observation, followed
    by one for END.
    """
    weight, row = _marginal_rows(world)
    column = np.where(world.following == END, world.observations, world.following)
    size = (world.observations * world.actions, world.observations + 1)
    return csr_array((weight, (row, column)), shape=size)


def solve(world: World, horizon: int, policy: Floats | None = None) -> Solution:
    """Compute the optimal action values by backward induction.

    If `policy` is given, as probabilities of shape (observations, actions), compute that policy's
    values instead.
    """
    reward, transition_matrix = mean_rewards(world), transitions(world)
    values = np.empty((horizon, *reward.shape))
    next_values = np.zeros(world.observations)
    for step in reversed(range(horizon)):
        values[step] = reward + (transition_matrix @ np.append(next_values, 0.0)).reshape(
            reward.shape
        )
        next_values = (
            values[step].max(axis=1) if policy is None else (values[step] * policy).sum(axis=1)
        )
    return Solution(values, float(world.start @ next_values))
