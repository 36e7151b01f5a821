"""Domains from Gymnasium environments that publish their transition table.

The hidden cause is the step's random number, at which the behaviour policy sometimes peeks.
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
_BLUNDERS = 0.3


class DomainError(CtpsrlError):
    """The domain cannot be made."""


def peeking(world: World, horizon: int, habit: Callable[[int], Floats], peek: float) -> Policy:
    """With probability `peek` the action whose outcome will be best; otherwise `habit(step)`, an
    (observations, actions) table. It never takes an action that its habit excludes."""
    if not 0 <= peek <= 1:
        raise DomainError(f"`peek` is {peek}; it must be a probability.")
    # A last row for after the horizon, and a last column for END.
    later = np.pad(solve(world, horizon).values.max(axis=2), ((0, 1), (0, 1)))

    def policy(step: int, hidden: Hidden, observation: Indices) -> Floats:
        usual = habit(step)[observation]
        seen = Hidden(hidden.cause[:, None], hidden.luck[:, None])
        outcome = world.outcome_of(seen, observation[:, None], np.arange(world.actions))
        worth = world.reward[outcome] + later[step + 1, world.following[outcome]]
        worth[usual == 0] = -np.inf
        best = usual * (worth == worth.max(axis=1, keepdims=True))
        return np.asarray(peek * best / best.sum(axis=1, keepdims=True) + (1 - peek) * usual)

    return policy


def _numbered(count: int) -> list[str]:
    return [str(index) for index in range(count)]


def from_gymnasium(
    environment: str | gymnasium.Env[Any, Any], *, horizon: int | None = None, peek: float = 0.3
) -> Domain:
    """For an environment with `unwrapped.P`. The horizon defaults to its time limit, or 100."""
    if horizon is not None and horizon < 1:
        raise DomainError(f"`horizon` is {horizon}; it must be at least 1.")
    try:
        made = gymnasium.make(environment) if isinstance(environment, str) else environment
    # An id of the form `module:name` imports that module, and fails in the other two ways.
    except (gymnasium.error.Error, ImportError, ValueError) as fault:
        raise DomainError(f"Cannot make {environment!r}: {str(fault).rstrip('.')}.") from None
    inner: Any = made.unwrapped
    name = made.spec.id if made.spec else type(inner).__name__
    if not (hasattr(inner, "P") and hasattr(inner, "initial_state_distrib")):
        raise DomainError(f"{name} has no transition table: `P` and `initial_state_distrib`.")
    steps = horizon or (made.spec and made.spec.max_episode_steps) or _DEFAULT_HORIZON

    def outcomes(_: int, observation: int, action: int) -> list[Outcome]:
        entries = inner.P[observation][action]
        return [Outcome(p, END if ends else onward, reward) for p, onward, reward, ends in entries]

    world = World.tabulate((1,), inner.initial_state_distrib, len(inner.P[0]), outcomes)
    best = solve(world, steps).regret <= 1e-12
    uniform = np.full(best.shape[1:], 1 / world.actions)
    skilled = (1 - _BLUNDERS) * best / best.sum(axis=2, keepdims=True) + _BLUNDERS * uniform
    datasets = {
        FIRST: Behaviour(peeking(world, steps, lambda step: skilled[step], peek), 100_000),
        UNIFORM_COVERAGE: Behaviour(peeking(world, steps, lambda _: uniform, peek), 100_000),
    }
    labels = _numbered(world.observations), _numbered(world.actions)
    return Domain(name, *labels, steps, world, datasets, 300)


def icu_sepsis(peek: float = 0.1) -> Domain:
    """ICU-Sepsis (Choudhary, Gupta and Thomas, 2024). The logs follow its clinicians."""
    world, clinicians = sepsis_model()
    policy = peeking(world, _DEFAULT_HORIZON, lambda _: clinicians, peek)
    datasets = {FIRST: Behaviour(policy, episodes=100_000)}
    labels = _numbered(world.observations), _numbered(world.actions)
    return Domain("icu-sepsis", *labels, _DEFAULT_HORIZON, world, datasets, 5_000)


def sepsis_model() -> tuple[World, Floats]:
    """The world, and the clinicians' (observations, actions) policy."""
    try:
        # It imports the old Gym, which prints a notice.
        with contextlib.redirect_stderr(io.StringIO()):
            import icu_sepsis as package
    except ModuleNotFoundError:
        raise DomainError('ICU-Sepsis is an extra: pip install ".[sepsis]"') from None
    inner: Any = gymnasium.make(f"{package.__name__}:Sepsis/ICU-Sepsis-v2").unwrapped
    table, actions = inner.dynamics["tx_mat"], inner.num_actions
    observation, action, onward = entries = np.nonzero(table)
    # Death, survival, and the absorbing state behind both.
    following = np.where(onward >= inner.num_states - 3, END, onward)
    world = World(
        np.ones(1),
        inner.dynamics["d_0"],
        actions,
        observation * actions + action,
        table[entries],
        following,
        inner.dynamics["r_mat"][entries],
        np.zeros(len(onward)),
    )
    return world, inner.expert_policy
