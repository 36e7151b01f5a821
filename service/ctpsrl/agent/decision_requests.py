"""A request for a decision, and its answer."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ctpsrl.agent.feature_values import Given
from ctpsrl.agent.features import features_text
from ctpsrl.agent.records import Arm, DecisionKey, Policy
from ctpsrl.domain.errors import Refusal
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.learners.random_streams import unseeded


class Case(Protocol):
    @property
    def observation(self) -> str | None: ...
    @property
    def allowed(self) -> Sequence[str] | None: ...
    @property
    def features(self) -> Given | None: ...


class DecisionRequest(Case, Protocol):
    @property
    def episode(self) -> str | None: ...
    @property
    def step(self) -> int | None: ...
    @property
    def baseline(self) -> str | None: ...
    @property
    def unit(self) -> str | None: ...
    @property
    def fallback(self) -> bool: ...


@dataclass
class DecisionResponse:
    """The action to carry out. `replayed` says that this step had been decided before.

    `recommended` is what the agent would have served, in either `arm`. `probability` is that of
    the action within its arm. In the agent's it is null unless there is a `min_probability`.
    """

    episode: str
    step: int
    observation: str
    action: str
    action_index: int
    replayed: bool
    arm: Arm
    recommended: str
    probability: float | None


@dataclass(slots=True)
class DecisionContext:
    """A request in indices. An id that we made up (`is_new`) is known to no one else."""

    key: DecisionKey
    observation: int
    allowed: frozenset[int] | None
    is_new: bool
    features: str | None = None
    # Those of the allowed actions that are available at the observation. None is all.
    offered: frozenset[int] | None = None
    baseline: int | None = None
    unit: str | None = None
    # The caller had no answer in time, and has served the baseline.
    fallback: bool = False

    def fits(self, policy: Policy) -> bool:
        """False once the episode meets a label that was appended after its draw."""
        _, observations, actions = policy.ranking.shape
        return bool(self.observation < observations and max(self.offered or (0,)) < actions)


def context_of(problem: ProblemSpec, request: DecisionRequest) -> DecisionContext | Refusal:
    episode = request.episode
    try:
        key = episode or new_episode_id(), problem.step_of(request.step)
        question = question_about(problem, request, key, episode is None)
        question.unit, question.fallback = request.unit, request.fallback
        if request.baseline is not None:
            question.baseline = problem.actions.require(request.baseline, "action")
    except Refusal as refusal:
        return refusal
    return question


def question_about(
    problem: ProblemSpec, case: Case, key: DecisionKey = ("", 0), is_new: bool = True
) -> DecisionContext:
    label, allowed = problem.declared.observation_of(case.observation), None
    if (labels := case.allowed) is not None:
        allowed = frozenset(problem.actions.require(each, "action") for each in labels)
    features = features_text(problem, case.features) if case.features else None
    observation = problem.observation_in(label, features)
    return DecisionContext(
        key, observation, allowed, is_new, features, problem.offered(observation, allowed)
    )


def new_episode_id() -> str:
    """The time comes first, so that new ids fall at one end of an index."""
    return (time.time_ns() // 1000 << 72 | unseeded.getrandbits(72)).to_bytes(16).hex()
