"""Bound the value of a policy that the user proposes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.bounds import Evidence
from ctpsrl.inference.episodes.placing import PlacedEpisodes
from ctpsrl.inference.estimators.episodes.values import EpisodeValues
from ctpsrl.inference.values import policy_values
from ctpsrl.jit import Integers


@dataclass(frozen=True)
class PolicyValue:
    """Bounds on the mean return of an episode that starts at `observation`."""

    observation: str
    lower: float
    upper: float


def evaluate(
    problem: ProblemSpec,
    evidence: Evidence,
    policy: Mapping[str, str],
    episodes: PlacedEpisodes | None = None,
) -> list[PolicyValue]:
    """Bound the policy's value from each observation. `policy` maps observations to actions."""
    everywhere = np.arange(len(problem.observations))
    actions = policy_actions(
        problem, policy, lambda text: np.asarray(problem.observations_among([text])), everywhere
    )
    for observation, action in enumerate(actions.tolist()):
        problem.require_available(observation, action)
    if episodes and not episodes.check.trusts_values:
        values = EpisodeValues(episodes, evidence).of_policy(actions)
    else:
        values = policy_values(
            episodes.allowing_for_units(evidence) if episodes else evidence, actions
        )
    ends = zip(problem.observations, values.lower.tolist(), values.upper.tolist(), strict=True)
    return [PolicyValue(*each) for each in ends]


def policy_actions(
    problem: ProblemSpec,
    policy: Mapping[str, str],
    named: Callable[[str], Integers],
    needed: Integers,
    noun: str = "observation",
) -> Integers:
    """Return the action at each observation. `named` finds the observations that a key names.

    The policy must cover those that are `needed`. Any that it leaves out get the first action.
    """
    actions = np.full(len(problem.observations), -1)
    for text, action in policy.items():
        at, chosen = named(text), problem.actions.require(action, "action")
        if (twice := at[(actions[at] >= 0) & (actions[at] != chosen)]).size:
            detail = f"The policy gives two actions for {problem.observations[twice[0]]!r}."
            raise Invalid("invalid_request", detail)
        actions[at] = chosen
    if (missing := needed[actions[needed] < 0]).size:
        raise Invalid(
            "incomplete_policy",
            f"The policy needs an action for every {noun}. It lacks {len(missing):,}, "
            f"such as {problem.observations[missing[0]]!r}.",
        )
    return np.asarray(np.maximum(actions, 0))
