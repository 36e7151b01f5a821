"""Worst cases for the coverage benchmark, in which the hidden cause determines the outcome.

A gamma or a propensity must then account for all of the variation in the outcome.
"""

from collections.abc import Sequence

import numpy as np

from ctpsrl_sim.domains import Behaviour, Domain
from ctpsrl_sim.domains.domain import by_cause
from ctpsrl_sim.world import END, Outcome, World


def least_gamma(causes: np.ndarray, policy: np.ndarray) -> float:
    """Return the smallest gamma that holds for a policy of shape (causes, ..., actions)."""
    marginal = np.tensordot(causes, policy, 1)
    ratios = policy / (1 - policy) * (1 - marginal) / marginal
    return float(np.maximum(ratios, 1 / ratios).max())


def with_others(first: Sequence[float], actions: int = 2, observations: int = 1) -> np.ndarray:
    """Build a policy from the first action's probability under each cause.

    The other actions share the rest equally. The result has shape (causes, observations, actions).
    """
    rows = [[[p, *[(1 - p) / (actions - 1)] * (actions - 1)]] * observations for p in first]
    return np.array(rows)


def one_step(causes: Sequence[float], rewards: Sequence[float], policy: np.ndarray) -> Domain:
    """Build a bandit in which the cause determines the reward, whatever the action."""
    actions = tuple(map(str, range(policy.shape[2])))
    world = World.tabulate(
        causes, (1,), len(actions), lambda cause, *_: [Outcome(1, END, rewards[cause])]
    )
    return Domain("", ("all",), actions, 1, world, {"log": Behaviour(by_cause(policy))}, 0)


def ladder() -> Domain:
    """Build a domain in which the cause moves an episode down, moves it up, or ends it.

    Its two logging policies have a gamma of 2 and are biased in opposite directions, so their
    bounds intersect only at the true value.
    """

    def outcomes(cause: int, rung: int, action: int) -> list[Outcome]:
        following = (max(rung - 1, 0), min(rung + 1 + action, 3), END)[cause]
        return [Outcome(1, following, float(cause == 1 and rung > action))]

    world = World.tabulate((0.4, 0.4, 0.2), (1, 0, 0, 0), 2, outcomes)
    first_action_probabilities = {"one": (1 / 3, 2 / 3, 1 / 2), "other": (2 / 3, 1 / 3, 1 / 2)}
    datasets = {
        name: Behaviour(by_cause(with_others(p, 2, 4)))
        for name, p in first_action_probabilities.items()
    }
    return Domain("ladder", tuple("0123"), ("step", "leap"), 4, world, datasets, 0)
