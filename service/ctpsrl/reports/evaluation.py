"""The value of a policy that the user proposes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.bounds import Evidence
from ctpsrl.inference.values import policy_values


@dataclass(frozen=True)
class PolicyValue:
    """The mean return of an episode that starts at `observation` lies between these."""

    observation: str
    lower: float
    upper: float


def evaluate(
    problem: ProblemSpec, evidence: Evidence, policy: Mapping[str, str]
) -> list[PolicyValue]:
    actions: dict[int, int] = {}
    for observation, action in policy.items():
        indices = problem.observations_among([observation])
        chosen = problem.actions.require(action, "action")
        for index in indices:
            problem.require_available(index, chosen)
            if actions.setdefault(index, chosen) != chosen:
                detail = f"The policy gives two actions for {problem.observations[index]!r}."
                raise Invalid("invalid_request", detail)
    if missing := [label for o, label in enumerate(problem.observations) if o not in actions]:
        raise Invalid(
            "incomplete_policy",
            f"The policy needs an action for every observation. It lacks {len(missing):,}, "
            f"such as {missing[0]!r}.",
        )
    values = policy_values(evidence, np.array([actions[o] for o in range(len(actions))]))
    ends = zip(problem.observations, values.lower.tolist(), values.upper.tolist(), strict=True)
    return [PolicyValue(*each) for each in ends]
