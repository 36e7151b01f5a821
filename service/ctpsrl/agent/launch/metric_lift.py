"""The part of the lift's response that reports on one metric."""

from dataclasses import dataclass

from ctpsrl.agent.launch.differences import Arms, arms_of, size_of, verdict_of
from ctpsrl.agent.launch.guardrails import exceeded
from ctpsrl.agent.launch.metric_totals import MetricTotals
from ctpsrl.agent.launch.totals import Measurement, Totals, measure
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.problem import Goal, Metric, ProblemSpec
from ctpsrl.inference.cohorts import Span
from ctpsrl.inference.lift import LiftTotals
from ctpsrl.reports.comparisons.records import Verdict
from ctpsrl.reports.comparisons.statements import figures


@dataclass(frozen=True)
class MetricLift:
    """The agent's mean of a metric minus the baseline's. The fields are those of the reward's lift.

    It covers the episodes that began after the metric was declared. `tolerated_harm` is its
    guardrail, if it has one. It `exceeds_guardrail` once the harm is surely greater, by the test
    that `halt_on_harm` applies.
    """

    estimate: float | None
    lower: float
    upper: float
    verdict: Verdict
    statement: str
    arms: Arms
    counted: int
    unfinished: int
    goal: Goal
    narrowed_by: float
    tolerated_harm: float | None
    exceeds_guardrail: bool


def metric_lifts(
    problem: ProblemSpec, settings: AgentSettings, totals: Totals
) -> dict[str, MetricLift]:
    tolerated, too_harmed = settings.tolerated_harms(problem), exceeded(problem, settings, totals)
    lifts = {}
    for index, metric in enumerate(problem.metrics):
        own = totals.metrics[index] if index < len(totals.metrics) else MetricTotals(0, None)
        span = Span(*metric.sum_range(problem.horizon))
        lift = measure(own.split, span)
        everything, verdict = sum(own.split, LiftTotals()), verdict_of(lift, metric.goal)
        statement = _statement(metric, lift, verdict, everything, own.is_reported)
        if index in too_harmed:
            statement += f" That is more than the {tolerated[index]:g} that its guardrail allows."
        lifts[metric.name] = MetricLift(
            lift.estimate,
            lift.lower,
            lift.upper,
            verdict,
            statement,
            arms_of(lift, everything),
            lift.counted.finished + lift.counted.unfinished,
            everything.unfinished,
            metric.goal,
            lift.counted.narrowing(span),
            tolerated.get(index),
            index in too_harmed,
        )
    return lifts


def _statement(
    metric: Metric, lift: Measurement, verdict: Verdict, everything: LiftTotals, is_reported: bool
) -> str:
    name = repr(metric.name)
    if lift.estimate is None and everything.unfinished:
        begun = everything.finished + everything.unfinished
        return (
            f"No verdict on {name} yet: it is unknown for {everything.unfinished:,} of {begun:,} "
            "episodes, and the others may not be typical. Report it for every decision, or declare "
            "a metric with a default."
        )
    if lift.estimate is None:
        return f"{name} cannot be measured yet. It needs episodes in both arms."
    if not is_reported:
        return f"No verdict on {name} yet: every episode so far has its default."
    if verdict == "open":
        low, high = figures(lift.lower, lift.upper)
        return f"No verdict on {name} yet: the agent changes it by {low} to {high} per episode."
    return f"The agent makes {name} {verdict} by {size_of(lift)}."
