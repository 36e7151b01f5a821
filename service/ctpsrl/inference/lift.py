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

For the lower end, every unfinished episode is given the lowest return in the agent's arm and the
highest in the baseline's. For the upper end it is the other way round. See `cohorts`.

A unit may have a covariate g, which is fixed before its first episode is assigned. With that
episode's A and p, the term z = (A - p) g has mean 0 whatever the agent does to the unit later, even
if it changes how often the unit returns. So s - b z can replace s for any slope b, as a control
variate. The slope is that which minimises the second variance, and so does not follow the luck of
the assignment.
"""

import math
from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple

import numpy as np

from ctpsrl.inference.cohorts import Cohort, Span, Sums
from ctpsrl.inference.comparison.sampling_error import Scores, critical_value, sampling_error

ERROR = 0.05
FALSE_ALARMS = 0.01
# A covariate that removes a smaller share of the variance than this is not used.
_LEAST_EXPLAINED = 0.02
# Returns that are all equal have a variance of at most this share of their squares, from rounding.
_ROUNDING = 1e-11


class Interval(NamedTuple):
    """An interval. It `is_vague` if unfinished episodes widen it more than sampling error does."""

    lower: float
    upper: float
    is_vague: bool


@dataclass(slots=True)
class UnitTotals:
    """Sums over one unit's episodes: of A - p, of sqrt(p (1 - p)), and of each times y.

    `shadowed` counts its episodes in shadow mode. The unit's covariate is stored times the A - p
    and times the sqrt(p (1 - p)) of its first episode. `metrics` has the same sums for each metric.
    A unit `is_enrolled` once an episode of it has begun, if features or metrics need to know.
    """

    assigned: float = 0.0
    assigned_return: float = 0.0
    spread: float = 0.0
    spread_return: float = 0.0
    shadowed: float = 0.0
    assigned_covariate: float = 0.0
    spread_covariate: float = 0.0
    is_enrolled: bool = False
    metrics: tuple["UnitTotals", ...] = ()

    def add(self, is_agent: bool, traffic: float, count: int, earned: float) -> None:
        assigned, spread = is_agent - traffic, math.sqrt(traffic * (1 - traffic))
        self.assigned += assigned * count
        self.assigned_return += assigned * earned
        self.spread += spread * count
        self.spread_return += spread * earned

    def set_covariate(self, is_agent: bool, traffic: float, value: float) -> None:
        self.assigned_covariate = (is_agent - traffic) * value
        self.spread_covariate = math.sqrt(traffic * (1 - traffic)) * value

    def of_metrics(self, count: int) -> tuple["UnitTotals", ...]:
        """Return the totals for each metric, of which there are at least `count`."""
        if len(self.metrics) < count:
            self.metrics += tuple(UnitTotals() for _ in range(count - len(self.metrics)))
        return self.metrics

    def absorb(self, other: "UnitTotals", sign: int) -> None:
        """Add the totals of another unit to those of a pool."""
        for name in (each.name for each in fields(self) if each.type is float):
            setattr(self, name, getattr(self, name) + sign * getattr(other, name))
        self.is_enrolled |= other.is_enrolled
        for pooled, own in zip(self.of_metrics(len(other.metrics)), other.metrics, strict=False):
            pooled.absorb(own, sign)


@dataclass(slots=True)
class _Squares(Sums):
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
class _Products(Sums):
    """Totals that give the sums over units of z^2 and of z (x_return - c x), for any centre c."""

    squares: float = 0.0
    plain: float = 0.0
    returns: float = 0.0

    def add(self, z_times_x: float, count: int, earned: float) -> None:
        self.plain += z_times_x * count
        self.returns += z_times_x * earned

    def about(self, centre: float) -> float:
        return self.returns - centre * self.plain

    def explained(self, centre: float, slope: float) -> float:
        """Return how much subtracting `slope` z from each unit lowers the sum of their squares."""
        return slope * (2 * self.about(centre) - slope * self.squares)


@dataclass(slots=True)
class _CovariateTotals(Sums):
    """The sum of the units' z, and their products for each of the two variances."""

    total: float = 0.0
    observed: _Products = field(default_factory=_Products)
    by_design: _Products = field(default_factory=_Products)


@dataclass(slots=True)
class ArmTotals(Sums):
    episodes: int = 0
    weight: float = 0.0
    weighted_return: float = 0.0
    # The sum of the squared weights, which gives the typical weight of one more episode.
    squared_weight: float = 0.0

    @property
    def mean(self) -> float | None:
        return self.weighted_return / self.weight if self.weight else None

    def add(self, weight: float, earned: float, count: int = 1) -> None:
        self.episodes += count
        self.weight += count * weight
        self.weighted_return += count * weight * earned
        self.squared_weight += count * weight**2
        if not self.episodes:
            # Rounding must not leave a trace of episodes that were added and removed.
            self.weight = self.weighted_return = self.squared_weight = 0.0


@dataclass(slots=True)
class LiftTotals(Cohort):
    """Totals of the episodes that began while the traffic was split.

    The methods take the totals of an episode's unit, and the `sign` with which it counts there.
    """

    agent: ArmTotals = field(default_factory=ArmTotals)
    baseline: ArmTotals = field(default_factory=ArmTotals)
    agent_unfinished: ArmTotals = field(default_factory=ArmTotals)
    baseline_unfinished: ArmTotals = field(default_factory=ArmTotals)
    observed: _Squares = field(default_factory=_Squares)
    by_design: _Squares = field(default_factory=_Squares)
    covariate: _CovariateTotals | None = None

    def begin(self, is_agent: bool, traffic: float, count: int = 1) -> None:
        """Add an unfinished episode, or with a `count` of -1 remove it."""
        self.unfinished += count
        arm = self.agent_unfinished if is_agent else self.baseline_unfinished
        arm.add(abs(is_agent - traffic), 0.0, count)

    def add_covariate(self, unit: UnitTotals, is_agent: bool, traffic: float, value: float) -> None:
        """Give a unit its covariate, as its first episode begins."""
        unit.set_covariate(is_agent, traffic, value)
        totals = self.covariate = self.covariate or _CovariateTotals()
        totals.total += unit.assigned_covariate
        totals.observed.squares += unit.assigned_covariate**2
        totals.by_design.squares += unit.spread_covariate**2

    def finish(
        self,
        unit: UnitTotals,
        sign: int,
        is_agent: bool,
        traffic: float,
        earned: float,
        count: int = 1,
    ) -> None:
        """Finish an episode, or with a `count` of -1 make it unfinished again."""
        self.begin(is_agent, traffic, -count)
        self.finished += count
        (self.agent if is_agent else self.baseline).add(abs(is_agent - traffic), earned, count)
        self._add_to_unit(unit, is_agent, traffic, count * sign, count * sign * earned)

    def correct(
        self, unit: UnitTotals, sign: int, is_agent: bool, traffic: float, change: float
    ) -> None:
        """Change the return of a finished episode."""
        arm = self.agent if is_agent else self.baseline
        arm.weighted_return += abs(is_agent - traffic) * change
        self._add_to_unit(unit, is_agent, traffic, 0, sign * change)

    def _add_to_unit(
        self, unit: UnitTotals, is_agent: bool, traffic: float, count: int, earned: float
    ) -> None:
        self.observed.add(unit.assigned, unit.assigned_return, -1)
        self.by_design.add(unit.spread, unit.spread_return, -1)
        unit.add(is_agent, traffic, count, earned)
        self.observed.add(unit.assigned, unit.assigned_return, +1)
        self.by_design.add(unit.spread, unit.spread_return, +1)
        if unit.spread_covariate:
            totals = self.covariate = self.covariate or _CovariateTotals()
            spread = math.sqrt(traffic * (1 - traffic))
            totals.observed.add(unit.assigned_covariate * (is_agent - traffic), count, earned)
            totals.by_design.add(unit.spread_covariate * spread, count, earned)

    @property
    def design_effect(self) -> float:
        """The factor by which units with several episodes multiply the variance, at most."""
        independent = self.agent.squared_weight + self.baseline.squared_weight
        return max(self.by_design.plain / independent, 1.0) if independent else 1.0

    def _variance(self, centre: float, slope: float = 0.0) -> float:
        observed, by_design = self.observed.about(centre), self.by_design.about(centre)
        if slope and self.covariate:
            observed -= self.covariate.observed.explained(centre, slope)
            by_design -= self.covariate.by_design.explained(centre, slope)
        return max(observed, by_design, 0.0)

    def _adjustment(self) -> tuple[float, float]:
        """Return the covariate's slope, and the amount that it takes from the estimate."""
        totals, has_both = self.covariate, self.agent.weight and self.baseline.weight
        if not (totals and totals.by_design.squares and has_both):
            return 0.0, 0.0
        finished = self.agent + self.baseline
        centre = finished.weighted_return / finished.weight
        slope = totals.by_design.about(centre) / totals.by_design.squares
        before, after = self._variance(centre), self._variance(centre, slope)
        if before - after <= _LEAST_EXPLAINED * before + _ROUNDING * self.by_design.returns:
            return 0.0, 0.0
        agent = self.agent.weight + self.agent_unfinished.weight
        baseline = self.baseline.weight + self.baseline_unfinished.weight
        return slope, slope * totals.total * (agent + baseline) / (2 * agent * baseline)

    def narrowing(self, span: Span) -> float:
        """Return the share by which the covariate narrows the interval."""
        if not self._adjustment()[0]:
            return 0.0
        return max(1 - self.width(span) / replace(self, covariate=None).width(span), 0.0)

    @property
    def estimate(self) -> float | None:
        """The adjusted difference of the finished episodes' means, if both arms have some."""
        agent, baseline = self.agent.mean, self.baseline.mean
        if agent is None or baseline is None:
            return None
        return agent - baseline - self._adjustment()[1]

    def _end(
        self, span: Span, of_agent: float, of_baseline: float, error: float
    ) -> tuple[float, float]:
        """Return the estimate and its sampling error if unfinished episodes had these returns."""
        slope, shift = self._adjustment()
        agent = self.agent + self.agent_unfinished
        baseline = self.baseline + self.baseline_unfinished
        agent.weighted_return += self.agent_unfinished.weight * of_agent
        baseline.weighted_return += self.baseline_unfinished.weight * of_baseline
        weight = agent.weight + baseline.weight
        centre = (agent.weighted_return + baseline.weighted_return) / weight
        # Add one episode at the far end of the range, to allow for a rare extreme return.
        size = max(arm.squared_weight / arm.weight for arm in (agent, baseline))
        unseen = (size * max(span.most - centre, centre - span.least)) ** 2
        unknown = self.design_effect * (
            self.agent_unfinished.squared_weight * (of_agent - centre) ** 2
            + self.baseline_unfinished.squared_weight * (of_baseline - centre) ** 2
        )
        variance = self._variance(centre, slope) + unseen + unknown
        deviation = math.sqrt(variance) * weight / (2 * agent.weight * baseline.weight)
        estimate = agent.weighted_return / agent.weight - baseline.weighted_return / baseline.weight
        return estimate - shift, critical_value(error, weight) * deviation

    def interval(self, span: Span, error: float = ERROR) -> Interval:
        if not (self.agent.weight and self.baseline.weight):
            return Interval(-span.width, span.width, is_vague=False)
        low, below = high, above = self._end(span, span.least, span.most, error)
        if self.unfinished:
            high, above = self._end(span, span.most, span.least, error)
        lower, upper = max(low - below, -span.width), min(high + above, span.width)
        return Interval(lower, upper, is_vague=high - low > below + above)

    def width(self, span: Span) -> float:
        lower, upper, _ = self.interval(span)
        return upper - lower

    def imbalance(self) -> int:
        """Test whether the arms' numbers of episodes match the traffic share.

        Return 1 if the agent's arm clearly has too many, -1 if too few, and otherwise 0. At most
        `FALSE_ALARMS` of all launches get a false alarm.
        """
        agent, baseline = self.agent, self.baseline
        excess = agent.weight - baseline.weight
        variance = max(self.observed.plain, self.by_design.plain) + 1
        allowed = critical_value(FALSE_ALARMS, agent.weight + baseline.weight) * math.sqrt(variance)
        allowed += self.agent_unfinished.weight + self.baseline_unfinished.weight
        return (excess > allowed) - (excess < -allowed)


@dataclass(slots=True)
class ShadowTotals(Cohort):
    """Totals of the episodes that got the baseline action while the traffic share was 0.

    `returns` and `squares` cover only the episodes in which the agent would have acted differently.
    `unit_squares` is the sum over units of the square of their number of episodes.
    """

    agreed: int = 0
    returns: float = 0.0
    squares: float = 0.0
    unit_squares: float = 0.0

    def finish(self, unit: UnitTotals, sign: int, agrees: bool, earned: float) -> None:
        self.unfinished -= 1
        self.finished += 1
        self.agreed += agrees
        self.unit_squares += 2 * sign * unit.shadowed + 1
        unit.shadowed += sign
        self.correct(agrees, 0.0, earned)

    def correct(self, agrees: bool, earlier: float, earned: float) -> None:
        if not agrees:
            self.returns += earned - earlier
            self.squares += earned**2 - earlier**2

    def interval(self, span: Span) -> tuple[float, float]:
        """Bound the agent's gain, with an interval that is valid at any time.

        The gain is 0 where the agent agreed. Elsewhere it could have earned any possible return.
        A unit's episodes are taken to be fully correlated, which leaves (sum n)^2 / sum n^2
        independent ones (Kish's effective sample size).
        """
        total, others = self.finished + self.unfinished, self.finished - self.agreed
        if not self.finished:
            return -span.width, span.width
        mean = self.returns / max(others, 1)
        variance = max(self.squares / max(others, 1) - mean**2, 0.0)
        shares = np.array([self.agreed, others, self.unfinished]) / total
        n = total * min(self.finished / max(self.unit_squares, 1), 1)

        def worst_case(loss: float) -> float:
            """Return an upper limit for the mean loss, given the mean `loss` where it disagreed."""
            losses = np.array([0.0, loss, span.width])
            overall = float(shares @ losses)
            means = (overall - losses) / n
            worst = np.array([means[0], means[2], 0.0])
            scores = Scores(n * shares, means, np.array([0.0, variance / n**2, 0.0]), worst)
            error = sampling_error(scores, critical_value(ERROR, n), added=1)
            return min(overall + error, span.width)

        return -worst_case(mean - span.least), worst_case(span.most - mean)

    def width(self, span: Span) -> float:
        lower, upper = self.interval(span)
        return upper - lower
