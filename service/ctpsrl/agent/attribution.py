"""Find the decision that a transition refers to, and whether it came within the reward window."""

from collections.abc import Sequence

from ctpsrl.agent.journal import Journal
from ctpsrl.agent.outcomes import Transition
from ctpsrl.agent.records import Decision
from ctpsrl.agent.reports import has_event, is_blank, reports_of
from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid, NotFound
from ctpsrl.domain.pagination import utc_datetime
from ctpsrl.domain.problem import ProblemSpec


def decision_of(journal: Journal, transition: Transition) -> Decision:
    """Return the decision that a transition refers to, or raise a `Refusal`."""
    if transition.time is not None:
        _require_past(transition.time, journal.now)
    if transition.episode is not None:
        key = transition.episode, journal.problem.step_of(transition.step)
        if decision := journal.decisions.get(key):
            return decision
        subject = f"Step {key[1]} of episode {key[0]!r}"
    else:
        own = journal.by_unit.get(transition.unit or "", ())
        if decision := _among_unit(journal.problem, own, transition):
            return decision
        subject = f"The unit {transition.unit!r}"
        if own and transition.correction and transition.event:
            subject = f"The event {transition.event!r} of this unit"
        elif transition.time is not None:
            subject = f"Up to {_shown(transition.time)}, the unit {transition.unit!r}"
    raise NotFound(
        "decision_not_found",
        f"{subject} has no decision with this agent, or it is past retention or was erased. "
        "Report only steps that were decided.",
    )


def _among_unit(
    problem: ProblemSpec, decisions: Sequence[Decision], transition: Transition
) -> Decision | None:
    """Choose among one unit's decisions, which are in order of age.

    An event stays with the decision that it first went to, and a correction of metrics goes to the
    latest one that has something to correct. Anything else goes to the latest decision before it.
    """
    own = [each for each in reversed(decisions) if transition.step in (None, each.step)]
    if (event := transition.event) is not None:
        reported = next((each for each in own if has_event(each, event)), None)
        if reported or transition.correction is not None:
            return reported
    if corrects_metrics_by_unit(transition):
        measured = (each for each in own if each.metrics and _corrects(problem, each, transition))
        if corrected := next(measured, None):
            return corrected
    if (time := transition.time) is None:
        return own[0] if own else None
    before = next((each for each in own if each.decided_at <= time), None)
    if before and (before.deadline is None or time < before.deadline):
        return before
    # No decision could take it, so allow for a time that is rounded down or a clock that is slow.
    return next((each for each in own if each.decided_at <= time + limits.CLOCK_BEHIND), None)


def corrects_metrics_by_unit(transition: Transition) -> bool:
    """Return whether a correction has only its unit and its metrics to find a decision by."""
    names_no_more = transition.event is None and transition.time is transition.reward is None
    return names_no_more and bool(transition.unit and transition.correction and transition.metrics)


def _corrects(problem: ProblemSpec, decision: Decision, correction: Transition) -> bool:
    """Return whether a decision has one of these metrics, unless both just give its default."""
    given = (correction.metrics or {}).items()
    values = {problem.metric_index(name): value for name, value in given if value is not None}
    return any(
        not (is_blank(problem, each) and each.value == values[each.quantity])
        for each in reports_of(decision)
        if each.quantity in values
    )


def is_late(decision: Decision, time: float | None, now: float) -> bool:
    """Return whether what happened at `time`, or else now, is outside the decision's window."""
    if decision.deadline is None:
        return False
    if time is None:
        return now >= decision.deadline or decision.learned_at is not None
    return min(time, now) >= decision.deadline


def _require_past(time: float, now: float) -> None:
    if time > now + limits.CLOCK_AHEAD:
        raise Invalid(
            "time_in_future",
            f"The `time` is {_shown(time)}, but it is now {_shown(now)}. Check its time zone, and "
            "the clock that it was read from.",
        )


def _shown(time: float) -> str:
    return f"{utc_datetime(time):%Y-%m-%d %H:%M:%S} UTC"
