"""The gain of an agent over its baseline, from running totals, valid at every look.

An episode with the return y went to the agent's arm (A = 1) with the probability p, the traffic
when it began. Each arm's mean weighs it by |A - p|, so both are of the same mix of days, however
the traffic was ramped. For a centre c between the means, their difference is

    sum_units s / D,    s = sum over the unit's episodes of (A - p) (y - c)

where D is the harmonic mean of the arms' weights. Its variance is taken to be the greater of
sum s^2, which is right under any effect, and of what the assignment alone would give,

    sum_units (sum over the unit's episodes of sqrt(p (1 - p)) (y - c))^2

which is right with no effect, even where a few units make most of the episodes. Robbins' mixture
then gives an asymptotic confidence sequence, as in Waudby-Smith et al., "Time-uniform central
limit theory and asymptotic confidence sequences".
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ctpsrl.inference.comparison.sampling_error import Groups, critical_value, margin

ERROR = 0.05
FALSE_ALARMS = 0.01


class Span(NamedTuple):
    """Of an episode's return."""

    least: float
    most: float


@dataclass(slots=True)
class UnitTotals:
    """Over one unit's episodes: the sums of A - p and of sqrt(p (1 - p)), and of each times y."""

    assigned: float = 0.0
    assigned_return: float = 0.0
    spread: float = 0.0
    spread_return: float = 0.0


@dataclass(slots=True)
class _Squares:
    """The sum over units of (x_return - c x)^2, for any c."""

    plain: float = 0.0
    mixed: float = 0.0
    returns: float = 0.0

    def add(self, x: float, x_return: float, sign: int) -> None:
        self.plain += sign * x * x
        self.mixed += sign * x * x_return
        self.returns += sign * x_return * x_return

    def about(self, centre: float) -> float:
        return max(self.returns - 2 * centre * self.mixed + centre**2 * self.plain, 0.0)


@dataclass(slots=True)
class ArmTotals:
    episodes: int = 0
    weight: float = 0.0
    weighted_return: float = 0.0
    # Of the weights, for the size of one more episode.
    squared_weight: float = 0.0

    @property
    def mean(self) -> float | None:
        return self.weighted_return / self.weight if self.weight else None


@dataclass(slots=True)
class LiftTotals:
    agent: ArmTotals = field(default_factory=ArmTotals)
    baseline: ArmTotals = field(default_factory=ArmTotals)
    observed: _Squares = field(default_factory=_Squares)
    by_design: _Squares = field(default_factory=_Squares)

    def add(self, unit: UnitTotals, is_agent: bool, traffic: float, earned: float) -> None:
        """`traffic` is between 0 and 1. An episode with no unit is one of its own."""
        arm, assigned = self.agent if is_agent else self.baseline, is_agent - traffic
        arm.episodes += 1
        arm.weight += abs(assigned)
        arm.weighted_return += abs(assigned) * earned
        arm.squared_weight += assigned**2
        self._count(unit, -1)
        spread = math.sqrt(traffic * (1 - traffic))
        unit.assigned += assigned
        unit.assigned_return += assigned * earned
        unit.spread += spread
        unit.spread_return += spread * earned
        self._count(unit, +1)

    def correct(
        self, unit: UnitTotals | None, is_agent: bool, traffic: float, earlier: float, earned: float
    ) -> None:
        """An episode that was added with the `earlier` return."""
        assigned, spread = is_agent - traffic, math.sqrt(traffic * (1 - traffic))
        unit = unit or UnitTotals(assigned, assigned * earlier, spread, spread * earlier)
        arm = self.agent if is_agent else self.baseline
        arm.weighted_return += abs(assigned) * (earned - earlier)
        self._count(unit, -1)
        unit.assigned_return += assigned * (earned - earlier)
        unit.spread_return += spread * (earned - earlier)
        self._count(unit, +1)

    def _count(self, unit: UnitTotals, sign: int) -> None:
        self.observed.add(unit.assigned, unit.assigned_return, sign)
        self.by_design.add(unit.spread, unit.spread_return, sign)

    def _critical(self, error: float) -> float:
        """Tightest at a weight of about 4,000, which is 8,000 episodes split evenly."""
        return critical_value(error, self.agent.weight + self.baseline.weight)

    def interval(self, span: Span) -> tuple[float | None, float, float]:
        """The estimate, if both arms have episodes, and the interval's ends."""
        ours, theirs, widest = self.agent, self.baseline, span.most - span.least
        if ours.mean is None or theirs.mean is None:
            return None, -widest, widest
        estimate, weight = ours.mean - theirs.mean, ours.weight + theirs.weight
        centre = (ours.weighted_return + theirs.weighted_return) / weight
        # One more episode at the far end of the range stands for a jackpot that none has shown.
        size = max(arm.squared_weight / arm.weight for arm in (ours, theirs))
        unseen = (size * max(span.most - centre, centre - span.least)) ** 2
        variance = max(self.observed.about(centre), self.by_design.about(centre)) + unseen
        half = (
            self._critical(ERROR) * math.sqrt(variance) * weight / (2 * ours.weight * theirs.weight)
        )
        return estimate, max(estimate - half, -widest), min(estimate + half, widest)

    def imbalance(self) -> int:
        """1 if the agent's arm clearly has more finished episodes than the traffic explains, -1 if
        fewer. It is other than 0 by chance in at most `FALSE_ALARMS` of all launches."""
        excess = self.agent.weight - self.baseline.weight
        allowed = self._critical(FALSE_ALARMS) * math.sqrt(
            max(self.observed.plain, self.by_design.plain) + 1
        )
        return (excess > allowed) - (excess < -allowed)


@dataclass(slots=True)
class ShadowTotals:
    """Episodes that got the baseline at a traffic of 0. The sums are of those in which the agent
    would have done otherwise."""

    episodes: int = 0
    agreed: int = 0
    returns: float = 0.0
    squares: float = 0.0

    def add(self, agrees: bool, earned: float) -> None:
        self.episodes += 1
        self.agreed += agrees
        if not agrees:
            self.returns += earned
            self.squares += earned**2

    def correct(self, agrees: bool, earlier: float, earned: float) -> None:
        if not agrees:
            self.returns += earned - earlier
            self.squares += earned**2 - earlier**2

    def interval(self, span: Span) -> tuple[float, float]:
        """Where the agent agreed it would have gained 0, and elsewhere anything less what was
        earned. It holds at every look."""
        n, others, widest = self.episodes, self.episodes - self.agreed, span.most - span.least
        mean = self.returns / max(others, 1)
        variance = max(self.squares / max(others, 1) - mean**2, 0.0)

        def worst_case(loss: float) -> float:
            """The greatest mean loss, from the mean where it disagreed."""
            overall = loss * others / n
            influences = np.array([overall, overall - loss, overall - widest]) / n
            groups = Groups(
                np.array([self.agreed, others], float),
                influences[:2],
                np.array([0.0, variance / n**2]),
                influences[[0, 2]],
            )
            return min(overall + margin(groups, critical_value(ERROR, n), added=1), widest)

        return -worst_case(mean - span.least), worst_case(span.most - mean)
