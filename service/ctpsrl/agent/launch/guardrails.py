"""Halt an agent that is surely harming the reward, or a metric by more than its guardrail allows.

Each of these is a one-sided sequential test, and they share the chance of a false halt equally (a
Bonferroni correction). Harm is the mean over the launch, as the lift is.
"""

import math

from ctpsrl.agent.journal import Journal
from ctpsrl.agent.launch.totals import Totals, TrafficEvent
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.problem import Goal, ProblemSpec
from ctpsrl.inference.cohorts import Span, up_to_cut_off
from ctpsrl.inference.lift import ERROR, LiftTotals

FALSE_HALTS = 0.05
_CHANGES_KEPT = 200
# The values of `Counters.halted`. That of a metric is `BY_FIRST_METRIC` plus its index.
_BY_REWARD, BY_FIRST_METRIC = 1, 2
# No metric can have this name.
REWARD = "reward"


def halted_by(problem: ProblemSpec, halted: int) -> str | None:
    """Return the name of what halted an agent, given its counter `halted`."""
    if halted < BY_FIRST_METRIC:
        return REWARD if halted else None
    return problem.metrics[halted - BY_FIRST_METRIC].name


def error_of_each(guardrails: int) -> float:
    """Return the error of the two-sided intervals, of which only the harmful side can halt.

    None is narrower than the lift's own, so an agent is never halted by a verdict that is `open`.
    """
    return min(2 * FALSE_HALTS / (1 + guardrails), ERROR)


def shows_harm(
    cohorts: list[LiftTotals], span: Span, goal: Goal, tolerated: float, error: float
) -> bool:
    """Return whether the whole interval is worse than the `tolerated` harm."""
    counted, worse = up_to_cut_off(cohorts, span), -1 if goal == "max" else 1
    if (estimate := counted.estimate) is None or worse * estimate <= tolerated:
        return False
    lower, upper, _ = counted.interval(span, error)
    return min(worse * lower, worse * upper) > tolerated


def exceeded(problem: ProblemSpec, settings: AgentSettings, totals: Totals) -> list[int]:
    """Return the indices of the metrics whose harm surely exceeds their guardrails."""
    error, found = error_of_each(len(settings.guardrails)), []
    for index, tolerated in settings.tolerated_harms(problem).items():
        metric = problem.metrics[index]
        if index < len(totals.metrics):
            cohorts, span = totals.metrics[index].split, Span(*metric.sum_range(problem.horizon))
            found += [index] * shows_harm(cohorts, span, metric.goal, tolerated, error)
    return found


def cause_to_halt(problem: ProblemSpec, settings: AgentSettings, totals: Totals) -> int:
    """Return the value of `Counters.halted` that the totals call for, which is 0 for no harm."""
    error = error_of_each(len(settings.guardrails))
    if shows_harm(totals.split, totals.span(problem), problem.goal, 0.0, error):
        return _BY_REWARD
    if settings.guardrails and (metrics := exceeded(problem, settings, totals)):
        return BY_FIRST_METRIC + metrics[0]
    return 0


def note_traffic(journal: Journal, totals: Totals, changes: list[TrafficEvent]) -> None:
    """Halt or resume the agent after new settings or outcomes, and record a change of traffic.

    A halt lasts until `halt_on_harm` is turned off, or the guardrail that caused it is loosened.
    """
    problem, settings, counters = journal.problem, journal.settings, journal.counters

    def tolerated() -> float | None:
        if counters.halted < BY_FIRST_METRIC:
            return None
        return settings.tolerated_harms(problem).get(counters.halted - BY_FIRST_METRIC, math.inf)

    if counters.halted and settings.halt_on_harm:
        at_the_halt = changes[-1].tolerated_harm if changes else None
        if (tolerated() or 0.0) <= (at_the_halt or 0.0):
            return
    counters.halted = cause_to_halt(problem, settings, totals) if settings.halt_on_harm else 0
    if not counters.episodes:
        changes.clear()
    name = halted_by(problem, counters.halted)
    event = TrafficEvent(journal.now, journal.traffic, "harm" if name else "set", name, tolerated())
    if name or not changes or (changes[-1].traffic, changes[-1].cause) != (event.traffic, "set"):
        changes.append(event)
        del changes[:-_CHANGES_KEPT]
