"""Join a reported outcome to its decision, and determine what the agent learns from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from numpy.typing import ArrayLike

from ctpsrl.agent.corrections import latest_reward
from ctpsrl.agent.feature_values import Given
from ctpsrl.agent.features import features_text
from ctpsrl.agent.records import Decision
from ctpsrl.domain.errors import Conflict, Invalid
from ctpsrl.domain.problem import REWARD_TOLERANCE, ProblemSpec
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


@dataclass
class TransitionResponse:
    episode: str
    step: int
    status: Status


def latest_of_unit(decisions: Sequence[Decision], transition: Transition) -> Decision | None:
    """Find the decision that a transition refers to, among one unit's decisions in order of age.

    Only an `event` id distinguishes a retry from a second reward. Without one, this returns the
    latest decision. With a new one, it prefers the latest decision that has no reward yet.
    """
    own = [each for each in reversed(decisions) if transition.step in (None, each.step)]
    if transition.event is not None:
        if reported := next((each for each in own if each.event == transition.event), None):
            return reported
        if transition.correction is not None:
            return None
        own = [each for each in own if each.reward is None and each.learned_at is None] or own
    return own[0] if own else None


def is_last_step(problem: ProblemSpec, decision: Decision) -> bool:
    return decision.step == problem.horizon - 1


def report(problem: ProblemSpec, decision: Decision, transition: Transition, now: float) -> Status:
    """Add what is new in `transition` to `decision`. A refusal leaves the decision unchanged."""
    reward = transition.reward
    # No transition is learned from the last step, so whatever is said to follow it is ignored.
    last = is_last_step(problem, decision)
    has_window = decision.deadline is not None
    if last and reward is None and has_window and _says_what_followed(transition):
        return "recorded"
    following = None if last else _following(problem, decision, transition)
    truncated = transition.truncated and not last and following != END
    tells_following = following is not None or truncated
    features = None
    if transition.next_features is not None and following not in (None, END):
        features = features_text(problem, transition.next_features) or "{}"
    _require_usable(problem, decision, reward, tells_following)
    _require_agreement(decision, reward, following, features)

    new_reward = reward is not None and decision.reward is None
    new_following = (
        (following is not None and decision.following is None)
        or (features is not None and decision.next_features is None)
        or (truncated and not decision.truncated)
    )
    if not (new_reward or new_following):
        was_late = (reward is not None and decision.reward_late) or (
            tells_following and decision.following_late
        )
        return "late" if was_late else "duplicate"
    if decision.deadline is None and decision.learned_at is not None:
        raise _contradiction(decision, "what followed")

    late = decision.deadline is not None and (
        now >= decision.deadline or decision.learned_at is not None
    )
    if new_reward:
        decision.reward, decision.reward_late, decision.rewarded_at = reward, late, now
    if new_following:
        decision.following = decision.following if following is None else following
        decision.next_features = decision.next_features or features
        decision.truncated, decision.following_late = decision.truncated or truncated, late
    return "late" if late else "recorded"


def override_of(problem: ProblemSpec, decision: Decision, transition: Transition) -> int | None:
    """Return the action that was really taken, if `transition` is the first to report it."""
    if transition.action is None:
        return None
    taken = problem.actions.require(transition.action, "action")
    if decision.taken not in (None, taken):
        raise _contradiction(decision, "the action")
    return taken if decision.taken is None else None


def tells_only_the_action(transition: Transition) -> bool:
    is_bare = transition.reward is None and not _says_what_followed(transition)
    return transition.action is not None and is_bare


def _says_what_followed(transition: Transition) -> bool:
    return transition.terminated or transition.truncated or _names_next_context(transition)


def _names_next_context(transition: Transition) -> bool:
    return transition.next_observation is not None or transition.next_features is not None


def _following(problem: ProblemSpec, decision: Decision, transition: Transition) -> int | None:
    if transition.terminated:
        return END
    if _names_next_context(transition):
        return problem.observation_of(transition.next_observation)
    # A single observation may be omitted, since an episode that continues can only go there. With a
    # reward window, however, omitting it means that it will be reported later.
    is_sole = len(problem.observations) == 1
    if is_sole and decision.deadline is None and not transition.truncated:
        return 0
    return None


def _require_usable(
    problem: ProblemSpec, decision: Decision, reward: float | None, tells_following: bool
) -> None:
    last = is_last_step(problem, decision)
    if reward is None and (decision.deadline is None or not tells_following):
        detail = "The transition has no `reward`. Report every reward, zeros included."
        raise Invalid("incomplete_transition", detail)
    if decision.deadline is None and not last and not tells_following:
        raise Invalid(
            "incomplete_transition",
            "Before the last step, a transition needs `next_observation`, `terminated` or "
            "`truncated`. To report them separately from the reward, set a `reward_window`.",
        )


def _require_agreement(
    decision: Decision, reward: float | None, following: int | None, features: str | None
) -> None:
    recorded = decision.reward
    if reward is not None and recorded is not None and abs(reward - recorded) > REWARD_TOLERANCE:
        raise _contradiction(decision, "the reward")
    if following is not None and decision.following not in (None, following):
        raise _contradiction(decision, "what followed")
    if features is not None and decision.next_features not in (None, features):
        raise _contradiction(decision, "what followed")


def _contradiction(decision: Decision, what: str) -> Conflict:
    remedy = "To replace it, give `correction`." if what == "the reward" else "That value is final."
    return Conflict(
        "outcome_conflict",
        f"For step {decision.step} of episode {decision.episode!r}, {what} was already recorded "
        f"with a different value. {remedy}",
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
