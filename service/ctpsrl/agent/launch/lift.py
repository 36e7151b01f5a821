"""The response that reports an agent's lift over the baseline."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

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
# A warning names a unit if it multiplies the variance of the lift by more than this.
_DOMINANCE = 2


@dataclass(frozen=True)
class Arm:
    """One arm's results. `mean` is weighted by the traffic, so both arms cover the same days."""

    episodes: int
    mean: float | None


@dataclass(frozen=True)
class Arms:
    agent: Arm
    baseline: Arm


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
    """A change of the traffic. `cause` is `harm` if `halt_on_harm` stopped the agent."""

    at: datetime
    traffic: float
    cause: Literal["set", "harm"]


@dataclass(frozen=True)
class Lift:
    """The agent's mean return minus the baseline's, in the reward's own sign.

    If it `is_net`, every figure is net of the costs of the actions that were taken.

    The interval is an asymptotic confidence sequence, so it may be checked at any time. It covers
    the first `counted` episodes of the split traffic, and allows any return for those among them
    that have not finished. `unfinished` counts all such episodes, counted or not. The wording of
    `statement` and `warnings` may change between releases.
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


def lift_of(
    problem: ProblemSpec,
    settings: AgentSettings,
    launch: Launch,
    recent_decisions: Callable[[], Sequence[Decision]],
) -> Lift:
    totals, span = launch.totals, launch.totals.span(problem)
    lift, everything = measure(totals.split, span), sum(totals.split, LiftTotals())
    verdicts: dict[int, Verdict] = {1: "better", -1: "worse", 0: "open"}
    verdict = verdicts[problem.shape.sign * ((lift.lower > 0) - (lift.upper < 0))]
    shadow = None
    if finished := sum(cohort.finished for cohort in totals.shadow):
        agreement = sum(cohort.agreed for cohort in totals.shadow) / finished
        shadow = Shadow(finished, agreement, *up_to_cut_off(totals.shadow, span).interval(span))
    is_withheld = lift.estimate is None and lift.counted.estimate is not None
    arms = [(everything.agent, lift.counted.agent), (everything.baseline, lift.counted.baseline)]
    is_net = bool(totals.highest_cost or problem.costs)
    return Lift(
        lift.estimate,
        lift.lower,
        lift.upper,
        verdict,
        _statement(lift, verdict, everything, shadow, settings, is_net),
        Arms(*(Arm(own.episodes, None if is_withheld else counted.mean) for own, counted in arms)),
        lift.counted.finished + lift.counted.unfinished,
        everything.unfinished,
        shadow,
        1 - ERROR,
        problem.goal,
        _ASSUMPTIONS
        + [_WITHIN_THE_WINDOW] * bool(settings.reward_window)
        + [_NET_OF_COSTS] * is_net,
        [
            *_imbalance(lift.counted),
            *_dominant_unit(everything, recent_decisions),
            *_changed_costs(problem, totals),
        ],
        [
            LiftPoint(utc_datetime(p.at), p.episodes, p.estimate, p.lower, p.upper)
            for p in launch.points
        ],
        [TrafficChange(utc_datetime(each.at), each.traffic, each.cause) for each in launch.changes],
        is_net,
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
    low, high, best = figures(*sorted((abs(lower), abs(upper))), abs(estimate))
    order = (
        "The agent beats the baseline" if verdict == "better" else "The baseline beats the agent"
    )
    return f"{order} by {low} to {high} per episode (about {best}){net.removesuffix(',')}."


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
