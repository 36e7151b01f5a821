"""Check what a transition says followed its step, and determine what the agent learns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from numpy.typing import ArrayLike

from ctpsrl.agent.corrections import latest_reward
from ctpsrl.agent.feature_values import Given
from ctpsrl.agent.features import features_text
from ctpsrl.agent.records import Decision
from ctpsrl.domain.errors import Conflict, Invalid
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.counts import END, NO_TRANSITION, Counts
from ctpsrl.inference.step_counter import count_steps
from ctpsrl.learners.base import Step

Status = Literal["recorded", "duplicate", "late"]


class Transition(Protocol):
    @property
    def episode(self) -> str | None: ...
    @property
    def step(self) -> int | None: ...
    @property
    def reward(self) -> float | None: ...
    @property
    def next_observation(self) -> str | None: ...
    @property
    def next_features(self) -> Given | None: ...
    @property
    def terminated(self) -> bool: ...
    @property
    def truncated(self) -> bool: ...
    @property
    def action(self) -> str | None: ...
    @property
    def unit(self) -> str | None: ...
    @property
    def event(self) -> str | None: ...
    @property
    def correction(self) -> int | None: ...
    @property
    def metrics(self) -> Mapping[str, float | None] | None: ...
    @property
    def time(self) -> float | None: ...


@dataclass
class TransitionResponse:
    episode: str
    step: int
    status: Status


@dataclass(slots=True)
class Following:
    """What followed a step. It `is_new` if the decision does not have all of it yet."""

    observation: int | None
    features: str | None
    truncated: bool
    is_new: bool


def is_last_step(problem: ProblemSpec, decision: Decision) -> bool:
    return decision.step == problem.horizon - 1


def following_of(
    problem: ProblemSpec, decision: Decision, transition: Transition
) -> Following | None:
    """Return what a transition says followed its step, and refuse it if that is known otherwise."""
    observation, features = _next_observation(problem, decision, transition), None
    truncated = transition.truncated and observation != END
    if observation is None and not truncated:
        return None
    if transition.next_features is not None and observation not in (None, END):
        features = features_text(problem, transition.next_features) or "{}"
    is_new = truncated and not decision.truncated
    if observation is not None and observation != decision.following:
        if decision.following is not None:
            raise _contradiction(decision, "what followed")
        is_new = True
    if features is not None and features != decision.next_features:
        if decision.next_features is not None:
            raise _contradiction(decision, "what followed")
        is_new = True
    if is_new and decision.deadline is None and decision.learned_at is not None:
        raise _contradiction(decision, "what followed")
    return Following(observation, features, truncated, is_new)


def override_of(problem: ProblemSpec, decision: Decision, action: str) -> int | None:
    """Return the action that was really taken, if this is the first report of it."""
    taken = problem.actions.require(action, "action")
    if decision.taken not in (None, taken):
        raise _contradiction(decision, "the action")
    return taken if decision.taken is None else None


def says_what_followed(transition: Transition) -> bool:
    return transition.terminated or transition.truncated or _names_next_context(transition)


def _names_next_context(transition: Transition) -> bool:
    return transition.next_observation is not None or transition.next_features is not None


def _next_observation(
    problem: ProblemSpec, decision: Decision, transition: Transition
) -> int | None:
    if transition.terminated:
        return END
    if _names_next_context(transition):
        return problem.observation_of(transition.next_observation)
    # A single observation may be omitted, since an episode that continues can only go there. With a
    # reward window, however, omitting it means that it will be reported later. A metric or a
    # further event says nothing about it.
    is_sole = len(problem.observations) == 1 and decision.deadline is None
    is_known = decision.following is not None or decision.truncated
    is_further = is_known and transition.event is not None
    has_outcome = transition.reward is not None and not is_further
    return 0 if is_sole and has_outcome and not transition.truncated else None


def require_complete(decision: Decision, transition: Transition, has_metrics: bool) -> None:
    """Refuse a transition that lacks a reward or what followed, unless it can do without."""
    has_window = decision.deadline is not None
    if transition.reward is not None:
        # An event, such as an order, comes from a system that does not know what followed.
        if not has_window and transition.event is None:
            raise Invalid(
                "incomplete_transition",
                "Before the last step, a transition needs `next_observation`, `terminated` or "
                "`truncated`. To report them separately from the reward, set a `reward_window`.",
            )
        return
    if says_what_followed(transition):
        is_usable = has_window or (decision.reward is not None and decision.event is not None)
    else:
        is_usable = has_metrics or transition.action is not None
    if not is_usable:
        detail = "The transition has no `reward`. Report every reward, zeros included."
        raise Invalid("incomplete_transition", detail)


def _contradiction(decision: Decision, what: str) -> Conflict:
    return Conflict(
        "outcome_conflict",
        f"For step {decision.step} of episode {decision.episode!r}, {what} was already recorded "
        "with a different value. That value is final.",
    )


def ends_episode(problem: ProblemSpec, decision: Decision) -> bool:
    return decision.following == END or decision.truncated or is_last_step(problem, decision)


def needs_next_step(problem: ProblemSpec, decision: Decision) -> bool:
    """Return whether the episode goes on, but only its next decision can give the features."""
    goes_on = decision.following not in (None, END)
    return goes_on and bool(problem.features) and decision.next_features is None


def learn(problem: ProblemSpec, decision: Decision, next_step: Decision | None, now: float) -> None:
    """Set the decision's final outcome: what was reported, with defaults for anything missing."""
    decision.learned_at = now
    reward = latest_reward(decision)
    decision.learned_reward = (
        decision.default_reward if reward is None else problem.reward.closest(reward)
    )
    following, deadline = decision.following, decision.deadline
    is_in_time = next_step and (deadline is None or next_step.decided_at <= deadline)
    if next_step and is_in_time and following != END:
        if following is None and deadline is not None:
            following = next_step.observation
        if problem.features and following is not None:
            decision.next_features = decision.next_features or next_step.features or "{}"
    is_silent = following is None and deadline is not None and not decision.truncated
    ends = is_silent and not is_last_step(problem, decision)
    decision.learned_following = END if ends else following


def step_of(learned: Decision) -> Step:
    assert learned.learned_reward is not None
    following = NO_TRANSITION if learned.learned_following is None else learned.learned_following
    return learned.observation, learned.action, learned.learned_reward, following


def counts_of(problem: ProblemSpec, steps: Sequence[Step], weights: ArrayLike = 1.0) -> Counts:
    observations, actions, rewards, following = zip(*steps, strict=True)
    return count_steps(problem.reward, observations, actions, rewards, weights, following)
