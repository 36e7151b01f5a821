"""The domains of "Leveraging diverse offline data in POMDPs with unobserved confounders".

docs/reference/domains.md describes them, including the details that the paper's Appendix B leaves
open.
"""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from ctpsrl_sim.domains.domain import (
    FIRST,
    NEAR_OPTIMAL,
    UNIFORM_COVERAGE,
    Behaviour,
    Domain,
    by_cause,
)
from ctpsrl_sim.world import END, Outcome, World

_U = (0.1, 0.2)
_U_PROBABILITIES = (0.3, 0.7)
_SIDE = 5


def _datasets(
    world: World,
    policy: Callable[[float, int, int], Sequence[float]],
    epsilons: tuple[float, float, float],
    lines: int,
) -> dict[str, Behaviour]:
    """Describe the three datasets. `policy(epsilon, cause, observation)` gives probabilities."""

    def behaviour(epsilon: float) -> Behaviour:
        combinations = product(range(len(world.causes)), range(world.observations))
        table = np.array([policy(epsilon, *combination) for combination in combinations])
        return Behaviour(by_cause(table.reshape(-1, world.observations, world.actions)), lines)

    return dict(zip((FIRST, NEAR_OPTIMAL, UNIFORM_COVERAGE), map(behaviour, epsilons), strict=True))


def riverswim() -> Domain:
    """Build Switching RiverSwim, in which a hidden switch sometimes swaps the two actions."""

    def outcomes(switched: int, position: int, action: int) -> list[Outcome]:
        rightwards = 1.0 if action != switched else 0.1
        ahead = Outcome(rightwards, END, 1.0) if position else Outcome(rightwards, 1, 0.02)
        return [ahead, Outcome(1 - rightwards, 0, 0.0)]

    def policy(epsilon: float, switched: int, _: int) -> tuple[float, float]:
        return (1 - epsilon, epsilon) if switched else (epsilon, 1 - epsilon)

    world = World.tabulate((0.8, 0.2), (1, 0), 2, outcomes)
    datasets = _datasets(world, policy, (0.1, 0.2, 0.9), 50_000)
    return Domain("riverswim", ("o1", "o2"), ("left", "right"), 5, world, datasets, 100)


def modelwin() -> Domain:
    """Build C-ModelWin, in which the hidden cause shifts the chance of winning and the stakes."""

    def outcomes(cause: int, observation: int, action: int) -> list[Outcome]:
        if observation == 0:
            win = (0.7, 0.3)[action] + _U[cause]
            return [Outcome(win, 1, 0.0), Outcome(1 - win, 2, 0.0)]
        return [Outcome(1.0, 0, (10 + 20 * _U[cause]) * (1 if observation == 1 else -1))]

    def policy(epsilon: float, cause: int, _: int) -> tuple[float, float]:
        return 1 - epsilon - _U[cause], epsilon + _U[cause]

    world = World.tabulate(_U_PROBABILITIES, (1, 0, 0), 2, outcomes)
    datasets = _datasets(world, policy, (0.1, 0.2, 0.7), 50_000)
    return Domain("modelwin", ("o0", "o1", "o2"), ("a0", "a1"), 10, world, datasets, 100)


def gridworld() -> Domain:
    """Build C-GridWorld, a 5 by 5 grid in which the hidden cause scales the rewards."""
    goal = _SIDE**2 - 1

    def outcomes(cause: int, cell: int, action: int) -> list[Outcome]:
        u = _U[cause]
        move = ((-1, 0), (0, 1), (1, 0), (0, -1))[action]
        row, column = np.clip(np.add(divmod(cell, _SIDE), move), 0, _SIDE - 1)
        if (reached := row * _SIDE + column) == goal:
            return [Outcome(1.0, END, 100 + 100 * u)]
        return [Outcome(1.0, reached, (-1 - 30 * u, 1 + 30 * u, 1 + 20 * u, -1 - 40 * u)[action])]

    def policy(epsilon: float, cause: int, cell: int) -> tuple[float, ...]:
        row, column = divmod(cell, _SIDE)
        back, up = epsilon + _U[cause], epsilon / 2 + _U[cause]
        down = 1 - back if row < column else back if row > column else back / 2
        return back * up, (1 - back) * (1 - down), (1 - back) * down, back * (1 - up)

    world = World.tabulate(_U_PROBABILITIES, np.eye(goal)[0], 4, outcomes)
    cells = [f"r{cell // _SIDE}c{cell % _SIDE}" for cell in range(goal)]
    datasets = _datasets(world, policy, (0.3, 0.4, 0.7), 100_000)
    return Domain("gridworld", cells, ("up", "right", "down", "left"), 10, world, datasets, 200)
