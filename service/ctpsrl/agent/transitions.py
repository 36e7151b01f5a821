"""Record reported outcomes in a journal, so that each counts exactly once."""

from collections.abc import Iterable, Mapping

from ctpsrl.agent import outcome_totals, outcomes, reports
from ctpsrl.agent.attribution import decision_of, is_late
from ctpsrl.agent.journal import Journal, JournalChanges
from ctpsrl.agent.outcomes import Status, Transition, TransitionResponse
from ctpsrl.agent.records import Decision, DecisionKey
from ctpsrl.domain.errors import Invalid, Refusal

_NO_METRICS: Mapping[int, float] = {}


def record(
    journal: Journal, transition: Transition, changes: JournalChanges
) -> TransitionResponse | Refusal:
    """Record one outcome or correction. An error is returned instead of raised."""
    problem, reward, metrics = journal.problem, transition.reward, _NO_METRICS
    try:
        decision = decision_of(journal, transition)
        if transition.metrics:
            metrics = outcome_totals.checked_metrics(problem, transition)
        if reward is not None and not problem.reward.admits(reward):
            _handle_out_of_range(journal, decision, transition, changes)
        if transition.correction is None:
            status = _report(journal, decision, transition, metrics, changes)
        elif reward is None and not metrics:
            detail = "A `correction` needs the corrected `reward` or `metrics`."
            raise Invalid("incomplete_transition", detail)
        else:
            status = outcome_totals.add(journal, decision, transition, metrics, changes)
    except Refusal as refusal:
        return refusal
    return TransitionResponse(decision.episode, decision.step, status)


def _handle_out_of_range(
    journal: Journal, decision: Decision, transition: Transition, changes: JournalChanges
) -> None:
    possible, reward = journal.problem.reward, transition.reward or 0.0
    if journal.settings.clip_rewards or reports.admits(possible, reward, transition.event):
        return
    closest, then = possible.closest(reward), ""
    if decision.deadline is not None and decision.reward is decision.learned_at is None:
        # Otherwise a sale above the reward range would be learned as no sale at the deadline.
        journal.counters.out_of_range += decision.default_reward != closest
        decision.default_reward = closest
        changes.reported[decision.episode, decision.step] = decision
        then = f" Unless it is sent again by its deadline, it is learned as {closest:.15g}."
    widen = "widen the problem's range or " * possible.is_range
    raise Invalid(
        "reward_out_of_range",
        f"The reward is {reward:.15g}; it must be {possible}. If it is right, "
        f"{widen}set `clip_rewards`.{then}",
    )


def _report(
    journal: Journal,
    decision: Decision,
    transition: Transition,
    metrics: Mapping[int, float],
    changes: JournalChanges,
) -> Status:
    problem, reward, action = journal.problem, transition.reward, transition.action
    taken = None if action is None else outcomes.override_of(problem, decision, action)
    # No transition is learned from the last step, so whatever is said to follow it is ignored.
    is_last = decision.step == problem.horizon - 1
    following = None if is_last else outcomes.following_of(problem, decision, transition)
    if reward is None or (following is None and not is_last):
        outcomes.require_complete(decision, transition, bool(metrics))

    # Adding the values makes the last checks, so that a refusal changes nothing.
    status: Status = "recorded"
    is_plain = not metrics and transition.event is None and transition.time is None
    is_blank = decision.reward is decision.learned_at is None and not (
        decision.event or decision.reports
    )
    if reward is not None and is_plain and is_blank:
        # This is all that adding does to the first report of a decision, which is the usual case.
        decision.reward, decision.rewarded_at = reward, journal.now
    else:
        status = outcome_totals.add(journal, decision, transition, metrics, changes)
    if following is not None:
        status = _add_following(journal, decision, following, status)
    elif status == "duplicate" and reward is None and outcomes.says_what_followed(transition):
        # What was ignored is not stored, so a repeat of it cannot be recognised.
        status = status if metrics else "recorded"
    if status != "duplicate" and (reward is not None or following is not None):
        # An event can come before the transition that says what followed its step.
        is_complete = is_last or decision.following is not None or decision.truncated
        if is_complete and decision.deadline is decision.learned_at is None:
            _learn_unless_waiting(journal, decision, changes)
        _mark_reported(journal, decision, changes)
    if taken is not None:
        # The outcome still counts for the action served, because overrides may be confounded.
        decision.taken = taken
        if taken != decision.action:
            _charge_override(journal, decision, changes)
        changes.reported[decision.episode, decision.step] = decision
    return "recorded" if taken is not None and status == "duplicate" else status


def _add_following(
    journal: Journal, decision: Decision, following: outcomes.Following, status: Status
) -> Status:
    """Add what followed a step, and combine its status with that of the reward and metrics."""
    if not following.is_new:
        return "late" if decision.following_late and status == "duplicate" else status
    if following.observation is not None:
        decision.following = following.observation
    decision.next_features = decision.next_features or following.features
    decision.truncated = decision.truncated or following.truncated
    if decision.deadline is not None and is_late(decision, None, journal.now):
        journal.counters.late += not (decision.reward_late or decision.following_late)
        decision.following_late, status = True, "late"
    return "late" if status == "late" else "recorded"


def _charge_override(journal: Journal, decision: Decision, changes: JournalChanges) -> None:
    earlier = decision.cost
    decision.charge(journal.problem.shape.action_costs)
    is_changed = decision.cost != earlier and decision.learned_reward is not None
    if is_changed and not changes.has_settled(decision):
        changes.recharged[decision.episode, decision.step] = decision, earlier or 0.0


def _learn_unless_waiting(journal: Journal, decision: Decision, changes: JournalChanges) -> None:
    """Learn the outcome, unless it needs the next step, in which case `decide` learns it."""
    next_step = None
    if outcomes.needs_next_step(journal.problem, decision):
        next_step = journal.decisions.get((decision.episode, decision.step + 1))
        if next_step is None and not decision.truncated:
            return
    journal.learn(decision, next_step, changes)


def settle(
    journal: Journal,
    due: Iterable[Decision],
    next_steps: Mapping[DecisionKey, Decision],
    changes: JournalChanges,
) -> None:
    """Learn the decisions that are `due`, from what had arrived by their deadlines."""
    for decision in due:
        journal.learn(decision, next_steps.get((decision.episode, decision.step + 1)), changes)
        _mark_reported(journal, decision, changes)


def _mark_reported(journal: Journal, decision: Decision, changes: JournalChanges) -> None:
    changes.reported[decision.episode, decision.step] = decision
    if journal.problem.horizon > 1 and outcomes.ends_episode(journal.problem, decision):
        changes.ended.add(decision.episode)
        journal.episodes.pop(decision.episode, None)
