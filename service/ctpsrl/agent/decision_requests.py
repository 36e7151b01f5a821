"""Requests for decisions, their conversion from labels to indices, and the response."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ctpsrl.agent.feature_values import Given
from ctpsrl.agent.features import features_text
from ctpsrl.agent.records import Arm, DecisionKey
from ctpsrl.domain.errors import Refusal
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.learners.base import Case
from ctpsrl.learners.random_streams import unseeded


class ContextRequest(Protocol):
    @property
    def observation(self) -> str | None: ...
    @property
    def allowed(self) -> Sequence[str] | None: ...
    @property
    def features(self) -> Given | None: ...


class DecisionRequest(ContextRequest, Protocol):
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
    """The action to carry out. `replayed` is true if this step had already been decided.

    `recommended` is what the agent would have served, in either `arm`. `probability` is the
    action's probability within its arm. In the agent's arm, it is null unless `min_probability` is
    set.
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
class DecisionContext(Case):
    """A validated request, with indices for labels. `is_new` means its episode id was generated."""

    key: DecisionKey = ("", 0)
    allowed: frozenset[int] | None = None
    is_new: bool = True
    unit: str | None = None
    # The caller got no response in time, and has served the baseline action.
    fallback: bool = False


def context_of(problem: ProblemSpec, request: DecisionRequest) -> DecisionContext | Refusal:
    """Validate a request against the problem. An error is returned instead of raised."""
    episode = request.episode
    try:
        key = episode or new_episode_id(), problem.step_of(request.step)
        context = parse_context(problem, request, key, episode is None)
        context.unit, context.fallback = request.unit, request.fallback
        if request.baseline is not None:
            context.baseline = problem.actions.require(request.baseline, "action")
    except Refusal as refusal:
        return refusal
    return context


def parse_context(
    problem: ProblemSpec, request: ContextRequest, key: DecisionKey = ("", 0), is_new: bool = True
) -> DecisionContext:
    observation, allowed, offered = problem.observation_of(request.observation), None, None
    if (labels := request.allowed) is not None:
        allowed = frozenset(problem.actions.require(each, "action") for each in labels)
    features = features_text(problem, request.features) if request.features else None
    if allowed is not None or problem.available:
        offered = problem.offered(observation, allowed)
    return DecisionContext(observation, features, None, offered, key, allowed, is_new, step=key[1])


def new_episode_id() -> str:
    """Return an id that begins with the time, so that new ids fall at one end of an index."""
    return (time.time_ns() // 1000 << 72 | unseeded.getrandbits(72)).to_bytes(16).hex()
