"""Record reported outcomes in a journal, so that each counts exactly once."""

from collections.abc import Iterable, Mapping

from ctpsrl.agent import corrections, outcomes
from ctpsrl.agent.journal import Journal, JournalChanges
from ctpsrl.agent.outcomes import Status, Transition, TransitionResponse
from ctpsrl.agent.records import Decision, DecisionKey
from ctpsrl.domain.errors import Conflict, Invalid, NotFound, Refusal


def record(
    journal: Journal, transition: Transition, changes: JournalChanges
) -> TransitionResponse | Refusal:
    """Record one outcome or correction. An error is returned instead of raised."""
    try:
        decision, reward = decision_of(journal, transition), transition.reward
        if reward is not None and not journal.problem.reward.admits(reward):
            _handle_out_of_range(journal, decision, reward, changes)
        if transition.correction is None:
            status = _report(journal, decision, transition, changes)
        else:
            status = _correct(journal, decision, transition.correction, reward, changes)
    except Refusal as refusal:
        return refusal
    return TransitionResponse(decision.episode, decision.step, status)


def decision_of(journal: Journal, transition: Transition) -> Decision:
    """Return the decision that a transition refers to, or raise `NotFound`."""
    if transition.episode is not None:
        key = transition.episode, journal.problem.step_of(transition.step)
        if decision := journal.decisions.get(key):
            return decision
        subject = f"Step {key[1]} of episode {key[0]!r}"
    else:
        own = journal.by_unit.get(transition.unit or "", ())
        if decision := outcomes.latest_of_unit(own, transition):
            return decision
        subject = f"The unit {transition.unit!r}"
        if own and transition.correction and transition.event:
            subject = f"The event {transition.event!r} of this unit"
    raise NotFound(
        "decision_not_found",
        f"{subject} has no decision with this agent, or it is past retention or was erased. "
        "Report only steps that were decided.",
    )


def _handle_out_of_range(
    journal: Journal, decision: Decision, reward: float, changes: JournalChanges
) -> None:
    if journal.settings.clip_rewards:
        return
    closest, then = journal.problem.reward.closest(reward), ""
    if decision.deadline is not None and decision.reward is decision.learned_at is None:
        # Otherwise a sale above the reward range would be learned as no sale at the deadline.
        journal.counters.out_of_range += decision.default_reward != closest
        decision.default_reward = closest
        changes.reported[decision.episode, decision.step] = decision
        then = f" Unless it is sent again by its deadline, it is learned as {closest:.15g}."
    widen = "widen the problem's range or " * journal.problem.reward.is_range
    raise Invalid(
        "reward_out_of_range",
        f"The reward is {reward:.15g}; it must be {journal.problem.reward}. If it is right, "
        f"{widen}set `clip_rewards`.{then}",
    )


def _report(
    journal: Journal, decision: Decision, transition: Transition, changes: JournalChanges
) -> Status:
    was_late = decision.reward_late or decision.following_late
    taken = outcomes.override_of(journal.problem, decision, transition)
    if transition.event is not None and decision.event not in (None, transition.event):
        detail = "All of this unit's decisions have a reward. To change one, give `correction`."
        raise Conflict("outcome_conflict", detail)
    status: Status = "duplicate"
    if not outcomes.tells_only_the_action(transition):
        status = outcomes.report(journal.problem, decision, transition, journal.now)
    if status != "duplicate":
        journal.counters.late += status == "late" and not was_late
        if decision.deadline is None:
            _learn_unless_waiting(journal, decision, changes)
        _mark_reported(journal, decision, changes)
    if transition.event is not None and decision.event is None:
        # Keep the event id even for a duplicate, or a retry would look like a new reward.
        decision.event = transition.event
        changes.reported[decision.episode, decision.step] = decision
    if taken is not None:
        # The outcome still counts for the action served, because overrides may be confounded.
        decision.taken = taken
        if taken != decision.action:
            _charge_override(journal, decision, changes)
        changes.reported[decision.episode, decision.step] = decision
    return "recorded" if taken is not None and status == "duplicate" else status


def _charge_override(journal: Journal, decision: Decision, changes: JournalChanges) -> None:
    earlier = decision.cost
    decision.charge(journal.problem.shape.action_costs)
    is_changed = decision.cost != earlier and decision.learned_reward is not None
    if is_changed and not any(each is decision for each in reversed(changes.settled)):
        changes.recharged[decision.episode, decision.step] = decision, earlier or 0.0


def _correct(
    journal: Journal, decision: Decision, number: int, reward: float | None, changes: JournalChanges
) -> Status:
    if reward is None:
        raise Invalid("incomplete_transition", "A `correction` needs the corrected `reward`.")
    if not corrections.is_new(decision, number, reward):
        return "duplicate"
    key, earlier = (decision.episode, decision.step), decision.learned_reward
    correction = corrections.Correction(number, reward, journal.now)
    if earlier is not None:
        decision.learned_reward = journal.problem.reward.closest(reward)
        if not any(each is decision for each in changes.settled):
            journal.counters.corrected = decision.corrected_number = journal.counters.corrected + 1
            correction = correction._replace(serial=journal.counters.corrected, earlier=earlier)
            changes.corrected.setdefault(key, (decision, earlier))
    corrections.append(decision, correction)
    changes.reported[key] = decision
    return "recorded"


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
