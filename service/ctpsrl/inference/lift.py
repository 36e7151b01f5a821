"""Estimate an agent's gain over its baseline from running totals, with intervals valid at any time.

An episode with return y went to the agent's arm (A = 1) with probability p, the traffic share when
it began. Each arm's mean weights the episode by |A - p|, so both means cover the same mix of days
however the traffic was ramped. For a centre c between the means, their difference is

    sum_units s / D,    s = sum over the unit's episodes of (A - p) (y - c)

where D is the harmonic mean of the arms' weights. The variance is the larger of two estimates. The
first, sum s^2, is right under any effect. The second comes from the assignment alone:

    sum_units (sum over the unit's episodes of sqrt(p (1 - p)) (y - c))^2

It is right when there is no effect, even if a few units make most of the episodes. Robbins' mixture
then gives an asymptotic confidence sequence, as in Waudby-Smith et al., "Time-uniform central limit
theory and asymptotic confidence sequences".
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ctpsrl.inference.comparison.sampling_error import Scores, critical_value, sampling_error

ERROR = 0.05
FALSE_ALARMS = 0.01


class Span(NamedTuple):
    """The range of an episode's return."""

    least: float
    most: float


@dataclass(slots=True)
class UnitTotals:
    """Sums over one unit's episodes: of A - p, of sqrt(p (1 - p)), and of each times y."""

    assigned: float = 0.0
    assigned_return: float = 0.0
    spread: float = 0.0
    spread_return: float = 0.0


@dataclass(slots=True)
class _Squares:
    """Totals that give the sum over units of (x_return - c x)^2, for any centre c."""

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
    # The sum of the squared weights, which gives the typical weight of one more episode.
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
        """Add an episode. `traffic` is between 0 and 1. An episode with no unit is its own unit."""
        arm, assigned = self.agent if is_agent else self.baseline, is_agent - traffic
        arm.episodes += 1
        arm.weight += abs(assigned)
        arm.weighted_return += abs(assigned) * earned
        arm.squared_weight += assigned**2
        self._add_squares(unit, -1)
        spread = math.sqrt(traffic * (1 - traffic))
        unit.assigned += assigned
        unit.assigned_return += assigned * earned
        unit.spread += spread
        unit.spread_return += spread * earned
        self._add_squares(unit, +1)

    def correct(
        self, unit: UnitTotals | None, is_agent: bool, traffic: float, earlier: float, earned: float
    ) -> None:
        """Change the return of an episode that was added with the return `earlier`."""
        assigned, spread = is_agent - traffic, math.sqrt(traffic * (1 - traffic))
        unit = unit or UnitTotals(assigned, assigned * earlier, spread, spread * earlier)
        arm = self.agent if is_agent else self.baseline
        arm.weighted_return += abs(assigned) * (earned - earlier)
        self._add_squares(unit, -1)
        unit.assigned_return += assigned * (earned - earlier)
        unit.spread_return += spread * (earned - earlier)
        self._add_squares(unit, +1)

    def _add_squares(self, unit: UnitTotals, sign: int) -> None:
        self.observed.add(unit.assigned, unit.assigned_return, sign)
        self.by_design.add(unit.spread, unit.spread_return, sign)

    def _critical_value(self, error: float) -> float:
        """Return the sequential critical value, which is smallest at about 8,000 episodes."""
        return critical_value(error, self.agent.weight + self.baseline.weight)

    def interval(self, span: Span) -> tuple[float | None, float, float]:
        """Return the estimate, or None if an arm has no episodes, and the interval's ends."""
        agent, baseline, widest = self.agent, self.baseline, span.most - span.least
        if agent.mean is None or baseline.mean is None:
            return None, -widest, widest
        estimate, weight = agent.mean - baseline.mean, agent.weight + baseline.weight
        centre = (agent.weighted_return + baseline.weighted_return) / weight
        # Add one episode at the far end of the range, to allow for a jackpot not yet seen.
        size = max(arm.squared_weight / arm.weight for arm in (agent, baseline))
        unseen = (size * max(span.most - centre, centre - span.least)) ** 2
        variance = max(self.observed.about(centre), self.by_design.about(centre)) + unseen
        error = math.sqrt(variance) * weight / (2 * agent.weight * baseline.weight)
        half = self._critical_value(ERROR) * error
        return estimate, max(estimate - half, -widest), min(estimate + half, widest)

    def imbalance(self) -> int:
        """Test whether the arms' numbers of finished episodes match the traffic share.

        Return 1 if the agent's arm clearly has too many, -1 if too few, and otherwise 0. At most
        `FALSE_ALARMS` of all launches get a false alarm.
        """
        excess = self.agent.weight - self.baseline.weight
        variance = max(self.observed.plain, self.by_design.plain) + 1
        allowed = self._critical_value(FALSE_ALARMS) * math.sqrt(variance)
        return (excess > allowed) - (excess < -allowed)


@dataclass(slots=True)
class ShadowTotals:
    """Totals of the episodes that got the baseline action while the traffic share was 0.

    `returns` and `squares` cover only the episodes in which the agent would have acted differently.
    """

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
        """Bound the agent's gain, with an interval that is valid at any time.

        The gain is 0 where the agent agreed. Elsewhere it could have earned any possible return.
        """
        n, others, widest = self.episodes, self.episodes - self.agreed, span.most - span.least
        mean = self.returns / max(others, 1)
        variance = max(self.squares / max(others, 1) - mean**2, 0.0)

        def worst_case(loss: float) -> float:
            """Return an upper limit for the mean loss, given the mean `loss` where it disagreed."""
            overall = loss * others / n
            influences = np.array([overall, overall - loss, overall - widest]) / n
            scores = Scores(
                np.array([self.agreed, others], float),
                influences[:2],
                np.array([0.0, variance / n**2]),
                influences[[0, 2]],
            )
            return min(overall + sampling_error(scores, critical_value(ERROR, n), added=1), widest)

        return -worst_case(mean - span.least), worst_case(span.most - mean)
