"""Domains made from Gymnasium environments that publish their transition table.

The confounder is the random number that decides each step's outcome, which the behaviour policy
sometimes sees in advance.
"""

import contextlib
import io
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from ctpsrl_client import CtpsrlError
from ctpsrl_sim.domains.domain import FIRST, UNIFORM_COVERAGE, Behaviour, Domain, Policy
from ctpsrl_sim.solver import solve
from ctpsrl_sim.world import END, Floats, Hidden, Indices, Outcome, World

_DEFAULT_HORIZON = 100
_RANDOM_ACTION_SHARE = 0.3


class DomainError(CtpsrlError):
    """The requested domain does not exist or cannot be built."""


def peeking_policy(
    world: World, horizon: int, base_policy: Callable[[int], Floats], peek: float
) -> Policy:
    """Return a policy that, with probability `peek`, takes the action whose outcome will be best.

    Otherwise it follows `base_policy(step)`, a table of shape (observations, actions). It never
    takes an action to which that table gives no probability.
    """
    if not 0 <= peek <= 1:
        raise DomainError(f"`peek` is {peek}; it must be a probability.")
    # The padding gives a value of 0 to the step after the horizon, and to END.
    next_values = np.pad(solve(world, horizon).values.max(axis=2), ((0, 1), (0, 1)))

    def policy(step: int, hidden: Hidden, observation: Indices) -> Floats:
        base = base_policy(step)[observation]
        seen = Hidden(hidden.cause[:, None], hidden.luck[:, None])
        outcome = world.outcome_of(seen, observation[:, None], np.arange(world.actions))
        value = world.reward[outcome] + next_values[step + 1, world.following[outcome]]
        value[base == 0] = -np.inf
        best = base * (value == value.max(axis=1, keepdims=True))
        return np.asarray(peek * best / best.sum(axis=1, keepdims=True) + (1 - peek) * base)

    return policy


def _numbered(count: int) -> list[str]:
    return [str(index) for index in range(count)]


def from_gymnasium(
    environment: str | gymnasium.Env[Any, Any], *, horizon: int | None = None, peek: float = 0.3
) -> Domain:
    """Build a domain from a Gymnasium environment, or its id, that has `unwrapped.P`.

    `horizon` defaults to the environment's time limit, or to 100. `peek` is the probability that
    the logging policy sees a step's outcome in advance. Raises `DomainError` if the environment has
    no transition table.
    """
    if horizon is not None and horizon < 1:
        raise DomainError(f"`horizon` is {horizon}; it must be at least 1.")
    try:
        env = gymnasium.make(environment) if isinstance(environment, str) else environment
    # An id of the form `module:name` imports that module, which can raise the last two errors.
    except (gymnasium.error.Error, ImportError, ValueError) as error:
        raise DomainError(f"Cannot make {environment!r}: {str(error).rstrip('.')}.") from None
    unwrapped_env: Any = env.unwrapped
    name = env.spec.id if env.spec else type(unwrapped_env).__name__
    if not (hasattr(unwrapped_env, "P") and hasattr(unwrapped_env, "initial_state_distrib")):
        raise DomainError(f"{name} has no transition table: `P` and `initial_state_distrib`.")
    steps = horizon or (env.spec and env.spec.max_episode_steps) or _DEFAULT_HORIZON

    def outcomes(_: int, observation: int, action: int) -> list[Outcome]:
        entries = unwrapped_env.P[observation][action]
        return [
            Outcome(p, END if terminates else next_observation, reward)
            for p, next_observation, reward, terminates in entries
        ]

    world = World.tabulate(
        (1,), unwrapped_env.initial_state_distrib, len(unwrapped_env.P[0]), outcomes
    )
    best = solve(world, steps).regret <= 1e-12
    uniform = np.full(best.shape[1:], 1 / world.actions)
    skilled = (1 - _RANDOM_ACTION_SHARE) * best / best.sum(
        axis=2, keepdims=True
    ) + _RANDOM_ACTION_SHARE * uniform
    datasets = {
        FIRST: Behaviour(peeking_policy(world, steps, lambda step: skilled[step], peek), 100_000),
        UNIFORM_COVERAGE: Behaviour(peeking_policy(world, steps, lambda _: uniform, peek), 100_000),
    }
    labels = _numbered(world.observations), _numbered(world.actions)
    return Domain(name, *labels, steps, world, datasets, 300)


def icu_sepsis(peek: float = 0.1) -> Domain:
    """Build ICU-Sepsis (Choudhary, Gupta and Thomas, 2024), logged by its clinicians."""
    world, clinicians = sepsis_model()
    policy = peeking_policy(world, _DEFAULT_HORIZON, lambda _: clinicians, peek)
    datasets = {FIRST: Behaviour(policy, episodes=100_000)}
    labels = _numbered(world.observations), _numbered(world.actions)
    return Domain("icu-sepsis", *labels, _DEFAULT_HORIZON, world, datasets, 5_000)


def sepsis_model() -> tuple[World, Floats]:
    """Return the world of ICU-Sepsis, and the clinicians' policy as (observations, actions)."""
    try:
        # The package imports the old Gym, which prints a deprecation notice.
        with contextlib.redirect_stderr(io.StringIO()):
            import icu_sepsis as package
    except ModuleNotFoundError:
        raise DomainError('ICU-Sepsis is an extra: pip install ".[sepsis]"') from None
    unwrapped_env: Any = gymnasium.make(f"{package.__name__}:Sepsis/ICU-Sepsis-v2").unwrapped
    table, actions = unwrapped_env.dynamics["tx_mat"], unwrapped_env.num_actions
    observation, action, next_observation = entries = np.nonzero(table)
    # The last three states are death, survival, and the absorbing state that follows both.
    following = np.where(next_observation >= unwrapped_env.num_states - 3, END, next_observation)
    world = World(
        np.ones(1),
        unwrapped_env.dynamics["d_0"],
        actions,
        observation * actions + action,
        table[entries],
        following,
        unwrapped_env.dynamics["r_mat"][entries],
        np.zeros(len(next_observation)),
    )
    return world, unwrapped_env.expert_policy
