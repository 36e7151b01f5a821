"""The values that were reported for a decision, and how they add up to its reward and metrics.

A report gives one value, of the reward or of a metric, for one event. The report with the highest
correction number stands for its event, and the events add up. So the totals depend on which reports
have arrived, but not on their order.

A value without an event id counts as one more event, unless an event has the same value. Two
systems have then most likely reported one outcome.

A metric that is reported at its default says only that nothing has happened yet. Any other value
for the same event takes its place, whichever arrives first.
"""

from collections.abc import Iterable, Mapping
from math import fsum
from typing import NamedTuple

import orjson

from ctpsrl.agent.corrections import corrections_of
from ctpsrl.agent.metrics import reported_metrics
from ctpsrl.agent.records import Decision
from ctpsrl.domain import limits
from ctpsrl.domain.errors import Conflict
from ctpsrl.domain.problem import REWARD_TOLERANCE, ProblemSpec, Reward

REWARD = -1
"""The `quantity` that is the reward. Any other is a metric's index."""


class Report(NamedTuple):
    """One reported value. `correction` is 0 for the first, and a `late` one does not count.

    `names_event` is set for a correction that gave its event's id. An event that has no value is
    remembered by a report whose `quantity` is None.
    """

    event: str | None
    quantity: int | None
    value: float
    correction: int = 0
    late: bool = False
    names_event: bool = False


def reports_of(decision: Decision) -> list[Report]:
    """Return a decision's reports in order of arrival."""
    if decision.reports is None:
        return _implied(decision)
    return [Report(*each) for each in orjson.loads(decision.reports)]


def _implied(decision: Decision) -> list[Report]:
    """Return the reports of a decision with at most one event, which its other fields hold."""
    event, found = decision.event, []
    if decision.reward is not None:
        found.append(Report(event, REWARD, decision.reward, 0, bool(decision.reward_late)))
    found += [Report(event, REWARD, each.reward, each.number) for each in corrections_of(decision)]
    found += [Report(event, *each) for each in reported_metrics(decision).items()]
    return found or ([] if event is None else [Report(event, None, 0.0)])


def store(decision: Decision, reports: list[Report]) -> None:
    """Keep the reports, unless the decision's other fields imply them. Set those fields first."""
    is_implied = decision.reports is None and set(reports) == set(_implied(decision))
    decision.reports = None if is_implied else orjson.dumps(list(map(tuple, reports))).decode()


def is_sound(problem: ProblemSpec, decision: Decision) -> bool:
    """Return whether the reports and the metrics of a decision from a file can be counted."""
    quantities, metrics = (None, REWARD, *range(len(problem.metrics))), reported_metrics(decision)
    return all(
        each.quantity in quantities
        and isinstance(each.event, str | None)
        and isinstance(each.value, float | int)
        and isinstance(each.correction, int)
        for each in reports_of(decision)
    ) and all(problem.metrics[index].range.admits(value) for index, value in metrics.items())


def search_text(event: str) -> str:
    """Return text that occurs in `Decision.reports` if one of the reports is of this event."""
    return f"[{orjson.dumps(event).decode()},"


def has_event(decision: Decision, event: str) -> bool:
    if decision.reports is None:
        return decision.event == event
    is_possible = search_text(event) in decision.reports
    return is_possible and any(each.event == event for each in reports_of(decision))


def standing(reports: Iterable[Report], quantity: int) -> dict[str | None, Report]:
    """Return the latest report of a quantity for each event that has one."""
    return {each.event: each for each in reports if each.quantity == quantity}


def total(reports: Iterable[Report], quantity: int) -> tuple[float, bool]:
    """Return the sum of the reports that count and False, or if all are late, theirs and True."""
    latest = standing(reports, quantity).values()
    counted = [each for each in latest if not each.late]
    return fsum(each.value for each in counted or latest), not counted


def admits(possible: Reward, value: float, event: str | None) -> bool:
    """Return whether a value can be reported. An event can also add nothing, or take one back."""
    return possible.admits(value) or (event is not None and (not value or possible.admits(-value)))


def is_blank(problem: ProblemSpec, report: Report) -> bool:
    """Return whether a report gives a metric its default, other than as a correction."""
    if report.quantity is None or report.quantity == REWARD or report.correction:
        return False
    return report.value == problem.metrics[report.quantity].default


def first_equal(reports: Iterable[Report], quantity: int, value: float) -> Report | None:
    """Find a report that gave this value before any correction."""
    own = (each for each in reports if each.quantity == quantity and not each.correction)
    return next((each for each in own if abs(each.value - value) <= REWARD_TOLERANCE), None)


def named(reports: list[Report], event: str, values: Mapping[int, float]) -> list[Report]:
    """Give this event's id to the reports that had the same values without one."""
    unnamed = [each for each in reports if each.event is None]
    same = {quantity for quantity, value in values.items() if first_equal(unnamed, quantity, value)}
    if same:
        same -= {each.quantity for each in reports if each.event == event}
    return [
        each._replace(event=event) if each.event is None and each.quantity in same else each
        for each in reports
    ]


def new_reports(
    problem: ProblemSpec,
    decision: Decision,
    earlier: list[Report],
    event: str | None,
    values: Mapping[int, float],
    correction: int,
    is_late: bool,
) -> list[Report]:
    """Return the reports that these values add to the `earlier` ones, or raise a `Refusal`.

    A repeat adds nothing, and neither does a value whose correction has already arrived.
    """
    is_new_event = event is not None and all(each.event != event for each in earlier)
    if is_new_event:
        _require_room(decision, earlier, correction, event)
    found = []
    for quantity, value in values.items():
        report = Report(event, quantity, value, correction, is_late and quantity == REWARD)
        others = [each for each in earlier if each.quantity == quantity]
        if correction:
            report = _as_correction(problem, decision, others, report)
        elif event is None and first_equal(others, quantity, value):
            continue
        own = [each for each in others if each.event == report.event]
        if own and is_blank(problem, report):
            continue
        own = [each for each in own if not is_blank(problem, each)]
        same = (each for each in own if each.correction == correction)
        if any(abs(each.value - value) > REWARD_TOLERANCE for each in same):
            raise _contradiction(problem, decision, report)
        if not own or correction > own[-1].correction:
            found.append(report)
    return found or ([Report(event, None, 0.0)] if is_new_event else [])


def _require_room(
    decision: Decision, earlier: list[Report], correction: int, event: str | None
) -> None:
    place = _place(decision)
    if correction:
        detail = f"There is no event {event!r} to correct for {place}."
        raise Conflict("outcome_conflict", f"{detail} Report it without `correction`.")
    count = len({each.event for each in earlier} - {None}) + 1
    remedy = "Add them up yourself, and report the sum as a correction of one event."
    limits.require_within(f"The number of events for {place}", count, limits.EVENTS, remedy)


def _as_correction(
    problem: ProblemSpec, decision: Decision, others: list[Report], report: Report
) -> Report:
    """Find what a correction replaces among the `others` of its quantity.

    Without an event id, that is what was reported without one, or else the only event. It then
    counts even after the deadline, whereas an event that was late stays so.
    """
    if report.event is not None:
        is_late = next((each.late for each in others if each.event == report.event), report.late)
        return report._replace(late=is_late, names_event=True)
    if not others and report.quantity == REWARD and decision.learned_at is None:
        detail = f"There is no reward to correct for {_place(decision)}."
        raise Conflict("outcome_conflict", f"{detail} Report it without `correction`.")
    # A retry goes where it went before, whatever has been added since.
    before = {e.event for e in others if e.correction == report.correction and not e.names_event}
    events = before or {each.event for each in others} or {None}
    if None not in events and len(events) > 1:
        raise Conflict(
            "outcome_conflict",
            f"For {_place(decision)}, {_name(problem, report)} is the sum of {len(events):,} "
            "events. Give the `event` to correct.",
        )
    return report._replace(event=None if None in events else events.pop(), late=False)


def _place(decision: Decision) -> str:
    return f"step {decision.step} of episode {decision.episode!r}"


def _name(problem: ProblemSpec, report: Report) -> str:
    if report.quantity is None or report.quantity == REWARD:
        return "the reward"
    return f"the metric {problem.metrics[report.quantity].name!r}"


def _contradiction(problem: ProblemSpec, decision: Decision, report: Report) -> Conflict:
    what = _name(problem, report) + ("" if report.event is None else f" of {report.event!r}")
    remedy = "To replace it, give `correction`. To add to it, give a new `event`."
    if report.correction:
        what, remedy = f"correction {report.correction} of {what}", "Use the next number."
    return Conflict(
        "outcome_conflict",
        f"For {_place(decision)}, {what} was already recorded with a different value. {remedy}",
    )
