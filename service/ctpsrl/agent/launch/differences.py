"""Describe a measured difference between the arms, in the reward or in a metric."""

from dataclasses import dataclass

from ctpsrl.agent.launch.totals import Measurement
from ctpsrl.domain.problem import Goal
from ctpsrl.inference.lift import LiftTotals
from ctpsrl.reports.comparisons.records import Verdict
from ctpsrl.reports.comparisons.statements import figures


@dataclass(frozen=True)
class Arm:
    """One arm's results. `mean` is weighted by the traffic, so both arms cover the same days."""

    episodes: int
    mean: float | None


@dataclass(frozen=True)
class Arms:
    agent: Arm
    baseline: Arm


def arms_of(lift: Measurement, everything: LiftTotals) -> Arms:
    is_withheld = lift.estimate is None and lift.counted.estimate is not None
    arms = [(everything.agent, lift.counted.agent), (everything.baseline, lift.counted.baseline)]
    return Arms(*(Arm(own.episodes, None if is_withheld else part.mean) for own, part in arms))


def verdict_of(lift: Measurement, goal: Goal) -> Verdict:
    if lift.lower <= 0 <= lift.upper:
        return "open"
    return "better" if (lift.lower > 0) == (goal == "max") else "worse"


def size_of(lift: Measurement) -> str:
    """Return the size of a difference that has a verdict, without its sign."""
    assert lift.estimate is not None
    low, high, best = figures(*sorted((abs(lift.lower), abs(lift.upper))), abs(lift.estimate))
    return f"{low} to {high} per episode (about {best})"
