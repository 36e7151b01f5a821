"""The response that reports an agent's lift over the baseline."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from ctpsrl.agent.launch.differences import Arms, arms_of, size_of, verdict_of
from ctpsrl.agent.launch.guardrails import REWARD
from ctpsrl.agent.launch.metric_lift import MetricLift, metric_lifts
from ctpsrl.agent.launch.totals import Launch, Measurement, Totals, measure
from ctpsrl.agent.records import Decision
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.pagination import utc_datetime
from ctpsrl.domain.problem import Goal, ProblemSpec
from ctpsrl.inference.cohorts import up_to_cut_off
from ctpsrl.inference.lift import ERROR, FALSE_ALARMS, LiftTotals
from ctpsrl.reports.comparisons.records import Assumption, Verdict
from ctpsrl.reports.comparisons.statements import figures

_ASSUMPTIONS = [
    Assumption(
        "independent_units",
        "Units are independent, and what one is served does not affect another. An episode without "
        "a unit counts as a unit of its own.",
    ),
    Assumption(
        "mean_over_the_launch",
        "The lift is the mean gain since the traffic was first split, early learning included.",
    ),
]
_WITHIN_THE_WINDOW = Assumption(
    "within_the_window",
    "A reward is what arrives within the reward window. Anything later does not count.",
)
_NET_OF_COSTS = Assumption(
    "net_of_costs",
    "In both arms, a return is net of what the actions that were really taken cost at the time. An "
    "action counts as taken unless another one is reported.",
)
_ADJUSTED = Assumption(
    "adjusted_for_features",
    "The features of a unit's first episode do not depend on its arm. The estimate allows for "
    "chance differences in them, so it is not exactly the difference between the arms' means.",
)
_AS_REPORTED = Assumption(
    "metrics_as_reported",
    "A metric counts at its default until a value is reported, and reports take equally long in "
    "both arms. While many are still to come, the difference in a metric is understated.",
)
# A warning names a unit if it multiplies the variance of the lift by more than this.
_DOMINANCE = 2


@dataclass(frozen=True)
class Shadow:
    """The results of shadow mode, which covers the episodes that began at a traffic of 0.

    `agreement` is the share of those episodes in which the agent would have acted as the baseline
    did. `lower` and `upper` bound what it would have gained.
    """

    episodes: int
    agreement: float
    lower: float
    upper: float


@dataclass(frozen=True)
class LiftPoint:
    at: datetime
    episodes: int
    estimate: float
    lower: float
    upper: float


@dataclass(frozen=True)
class TrafficChange:
    """A change of the traffic. `cause` is `harm` if `halt_on_harm` stopped the agent.

    It was then `halted_by` the metric of this name, or by the `reward`.
    """

    at: datetime
    traffic: float
    cause: Literal["set", "harm"]
    halted_by: str | None


@dataclass(frozen=True)
class Lift:
    """The agent's mean return minus the baseline's, in the reward's own sign.

    If it `is_net`, every figure is net of the costs of the actions that were taken.

    The interval is an asymptotic confidence sequence, so it may be checked at any time. It covers
    the first `counted` episodes of the split traffic, and allows any return for those among them
    that have not finished. `unfinished` counts all such episodes, counted or not. The wording of
    `statement` and `warnings` may change between releases.

    `narrowed_by` is the share by which the features narrow the interval. `metrics` has the lift
    in each of the problem's metrics. The `verdict` is about the reward alone.
    """

    estimate: float | None
    lower: float
    upper: float
    verdict: Verdict
    statement: str
    arms: Arms
    counted: int
    unfinished: int
    shadow: Shadow | None
    confidence: float
    goal: Goal
    assumptions: list[Assumption]
    warnings: list[str]
    history: list[LiftPoint]
    traffic_history: list[TrafficChange]
    is_net: bool
    narrowed_by: float
    metrics: dict[str, MetricLift]


def lift_of(
    problem: ProblemSpec,
    settings: AgentSettings,
    launch: Launch,
    recent_decisions: Callable[[], Sequence[Decision]],
) -> Lift:
    totals, span = launch.totals, launch.totals.span(problem)
    lift, everything = measure(totals.split, span), sum(totals.split, LiftTotals())
    verdict, metrics = verdict_of(lift, problem.goal), metric_lifts(problem, settings, totals)
    shadow = None
    if finished := sum(cohort.finished for cohort in totals.shadow):
        agreement = sum(cohort.agreed for cohort in totals.shadow) / finished
        shadow = Shadow(finished, agreement, *up_to_cut_off(totals.shadow, span).interval(span))
    is_net = bool(totals.highest_cost or problem.costs)
    narrowed_by = lift.counted.narrowing(span)
    is_adjusted = narrowed_by or any(each.narrowed_by for each in metrics.values())
    changes = [
        # Releases before 0.3.0 did not name the cause, which was always the reward.
        TrafficChange(
            utc_datetime(each.at),
            each.traffic,
            each.cause,
            each.halted_by or (REWARD if each.cause == "harm" else None),
        )
        for each in launch.changes
    ]
    statement = _statement(lift, verdict, everything, shadow, settings, is_net)
    return Lift(
        lift.estimate,
        lift.lower,
        lift.upper,
        verdict,
        _with_metrics(statement, verdict, metrics, changes[-1].halted_by if changes else None),
        arms_of(lift, everything),
        lift.counted.finished + lift.counted.unfinished,
        everything.unfinished,
        shadow,
        1 - ERROR,
        problem.goal,
        _ASSUMPTIONS
        + [_WITHIN_THE_WINDOW] * bool(settings.reward_window)
        + [_NET_OF_COSTS] * is_net
        + [_ADJUSTED] * bool(is_adjusted)
        + [_AS_REPORTED] * any(each.default is not None for each in problem.metrics),
        [
            *_imbalance(lift.counted),
            *_dominant_unit(everything, recent_decisions),
            *_changed_costs(problem, totals),
            *(_blind_guardrails(metrics) if lift.estimate is not None else ()),
        ],
        [
            LiftPoint(utc_datetime(p.at), p.episodes, p.estimate, p.lower, p.upper)
            for p in launch.points
        ],
        changes,
        is_net,
        narrowed_by,
        metrics,
    )


def _statement(
    lift: Measurement,
    verdict: Verdict,
    everything: LiftTotals,
    shadow: Shadow | None,
    settings: AgentSettings,
    is_net: bool,
) -> str:
    (estimate, lower, upper, _), net = lift, ", net of costs," * is_net
    if estimate is None and everything.unfinished:
        begun = everything.finished + everything.unfinished
        waiting = (
            f"No verdict yet: {everything.unfinished:,} of {begun:,} episodes have no final "
            "outcome, and those that finish first may not be typical."
        )
        remedy = " Report zeros too, or set `reward_window` and `default_reward`."
        return waiting if settings.reward_window else waiting + remedy
    if estimate is None and shadow:
        low, high = figures(shadow.lower, shadow.upper)
        return (
            f"In shadow mode the agent agreed with the baseline in {shadow.agreement:.0%} of "
            f"{shadow.episodes:,} episodes. Its mean return{net} would have differed by {low} to "
            f"{high}. To measure that, give it some of the traffic."
        )
    if estimate is None:
        return (
            "The lift cannot be measured yet. It needs finished episodes in both arms, so the "
            "agent must decide some of the traffic but not all of it."
        )
    if verdict == "open":
        low, high = figures(lower, upper)
        return f"No verdict yet: the agent's mean return{net} differs by {low} to {high}."
    order = (
        "The agent beats the baseline" if verdict == "better" else "The baseline beats the agent"
    )
    return f"{order} by {size_of(lift)}{net.removesuffix(',')}."


def _with_metrics(
    statement: str, verdict: Verdict, metrics: dict[str, MetricLift], halted_by: str | None
) -> str:
    """Add every metric that is surely worse, so that a gain is never announced without them."""
    harms = [each.statement for each in metrics.values() if each.verdict == "worse"]
    if harms and verdict == "better":
        statement, harms[0] = (
            statement.removesuffix(".") + ",",
            "but it" + harms[0].removeprefix("The agent"),
        )
    if halted_by in metrics:
        harms.append(f"It was halted by the guardrail on {halted_by!r}.")
    return " ".join([statement, *harms])


def _blind_guardrails(metrics: dict[str, MetricLift]) -> Iterator[str]:
    for name, each in metrics.items():
        if each.tolerated_harm is not None and each.estimate is None and each.unfinished:
            yield (
                f"The guardrail on {name!r} can detect little, because that metric has no default "
                f"and is unknown for {each.unfinished:,} episodes."
            )


def _changed_costs(problem: ProblemSpec, totals: Totals) -> Iterator[str]:
    if totals.has_other_costs or (totals.has_begun and totals.costs != problem.costs):
        yield (
            "The costs have changed during this launch. Each action counts at what it cost when it "
            "was taken. To measure the lift at today's costs alone, launch a new agent."
        )


def _imbalance(totals: LiftTotals) -> Iterator[str]:
    if sign := totals.imbalance():
        fewer = "baseline's" if sign > 0 else "agent's"
        yield (
            f"The {fewer} arm has fewer episodes than the traffic explains, so its units may "
            "return less often. The lift compares returns per episode, and does not count that. "
            f"Chance alone gives this warning in at most {FALSE_ALARMS:.0%} of launches."
        )


def _dominant_unit(
    totals: LiftTotals, recent_decisions: Callable[[], Sequence[Decision]]
) -> Iterator[str]:
    if totals.design_effect <= _DOMINANCE:
        return
    starts = [each for each in recent_decisions() if not each.step and each.traffic]
    sizes = Counter(each.unit for each in starts if each.unit is not None)
    squares = len(starts) + sum(size * (size - 1) for size in sizes.values())
    for unit, size in sizes.most_common(1):
        if squares > _DOMINANCE * (squares - size * (size - 1)):
            yield (
                f"The unit {unit!r} has {size / len(starts):.0%} of the recent episodes, which "
                "makes the interval much wider. If it is a placeholder and not one customer, send "
                "those requests without a `unit`."
            )
