"""The response that reports an agent's lift over the baseline."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from ctpsrl.agent.launch.totals import Launch, span_of
from ctpsrl.domain.pagination import utc_datetime
from ctpsrl.domain.problem import Goal, ProblemSpec
from ctpsrl.inference.lift import ERROR, FALSE_ALARMS, ArmTotals, LiftTotals
from ctpsrl.reports.comparisons.records import Assumption, Verdict
from ctpsrl.reports.comparisons.statements import figures

_ASSUMPTIONS = [
    Assumption(
        "independent_units",
        "Units are independent, and what one is served does not affect another. An episode without "
        "a unit counts as a unit of its own.",
    ),
    Assumption(
        "outcomes_reported_alike",
        "Whether and when an outcome is reported does not depend on the arm.",
    ),
    Assumption(
        "mean_over_the_launch",
        "The lift is the mean gain since the traffic was first split, early learning included.",
    ),
]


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
    """The results of the episodes at a traffic of 0.

    `agreement` is the share in which the agent would have done the same as the baseline. `lower`
    and `upper` bound what it would have gained.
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

    The interval is a confidence sequence, so it stays valid however often it is checked. The
    wording of `statement` and `warnings` may change between releases.
    """

    estimate: float | None
    lower: float
    upper: float
    verdict: Verdict
    statement: str
    arms: Arms
    shadow: Shadow | None
    confidence: float
    goal: Goal
    assumptions: list[Assumption]
    warnings: list[str]
    history: list[LiftPoint]
    traffic_history: list[TrafficChange]


def lift_of(problem: ProblemSpec, launch: Launch) -> Lift:
    totals, shadowed, span = launch.totals.lift, launch.totals.shadow, span_of(problem)
    estimate, lower, upper = totals.interval(span)
    verdicts: dict[int, Verdict] = {1: "better", -1: "worse", 0: "open"}
    verdict = verdicts[problem.shape.sign * ((lower > 0) - (upper < 0))]
    shadow = None
    if shadowed.episodes:
        agreement = shadowed.agreed / shadowed.episodes
        shadow = Shadow(shadowed.episodes, agreement, *shadowed.interval(span))
    return Lift(
        estimate,
        lower,
        upper,
        verdict,
        _statement(estimate, lower, upper, verdict, shadow),
        Arms(_arm(totals.agent), _arm(totals.baseline)),
        shadow,
        1 - ERROR,
        problem.goal,
        _ASSUMPTIONS,
        list(_warnings(totals)),
        [
            LiftPoint(utc_datetime(p.at), p.episodes, p.estimate, p.lower, p.upper)
            for p in launch.points
        ],
        [TrafficChange(utc_datetime(each.at), each.traffic, each.cause) for each in launch.changes],
    )


def _arm(totals: ArmTotals) -> Arm:
    return Arm(totals.episodes, totals.mean)


def _statement(
    estimate: float | None, lower: float, upper: float, verdict: Verdict, shadow: Shadow | None
) -> str:
    if estimate is None and shadow:
        low, high = figures(shadow.lower, shadow.upper)
        return (
            f"In shadow mode the agent agreed with the baseline in {shadow.agreement:.0%} of "
            f"{shadow.episodes:,} episodes. Its mean return would have differed by {low} to "
            f"{high}. To measure that, give it some of the traffic."
        )
    if estimate is None:
        return (
            "The lift cannot be measured yet. It needs finished episodes in both arms, so the "
            "agent must decide some of the traffic but not all of it."
        )
    if verdict == "open":
        low, high = figures(lower, upper)
        return f"No verdict yet: the agent's mean return differs by {low} to {high}."
    low, high, best = figures(*sorted((abs(lower), abs(upper))), abs(estimate))
    order = (
        "The agent beats the baseline" if verdict == "better" else "The baseline beats the agent"
    )
    return f"{order} by {low} to {high} per episode (about {best})."


def _warnings(totals: LiftTotals) -> Iterator[str]:
    if sign := totals.imbalance():
        fewer = "baseline's" if sign > 0 else "agent's"
        yield (
            f"The {fewer} arm has fewer finished episodes than the traffic explains, so the lift "
            "may be biased. Its outcomes go missing more often or come later, or its units return "
            "less. Report every outcome, or set `reward_window`. Chance alone gives this warning "
            f"in at most {FALSE_ALARMS:.0%} of launches."
        )
