"""The running totals of a launch, which are kept even after its decisions are deleted."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ctpsrl.agent.journal import Journal, JournalChanges
from ctpsrl.agent.launch.assignment import unit_key
from ctpsrl.agent.launch.covariates import Predictions
from ctpsrl.agent.launch.metric_totals import MetricTotals, Remeasurement, Start
from ctpsrl.agent.limit.pacing import Spending
from ctpsrl.agent.outcomes import is_last_step
from ctpsrl.agent.records import Decision, Enrolment
from ctpsrl.domain.problem import Costs, ProblemSpec
from ctpsrl.inference.cohorts import Span, cohort_for_new, cohort_of, up_to_cut_off
from ctpsrl.inference.counts import END
from ctpsrl.inference.lift import LiftTotals, ShadowTotals, UnitTotals

# The lift's history gets a new point whenever the number of episodes has grown by this factor. That
# gives a few hundred points in all.
_GROWTH, _FIRST_POINT = 1.06, 20
# Pooling makes a variance uncertain by sqrt(2 / pools), and so an interval's width by about 1%.
_POOLS = 4096


@dataclass(frozen=True, slots=True)
class FinishedEpisode:
    """An episode whose return is final, in the arm where it began. Returns are net of costs.

    `number` is that of its first decision. If `earlier` is set, the episode was already counted
    with that return, and is being corrected.
    """

    number: int
    unit: int | None
    is_agent: bool
    traffic: float | None
    earned: float
    agrees: bool
    earlier: float | None = None
    finished_at: float = 0.0
    covariate: float | None = None


@dataclass(frozen=True, slots=True)
class Point:
    at: float
    episodes: int
    estimate: float
    lower: float
    upper: float


@dataclass(frozen=True, slots=True)
class TrafficEvent:
    """A change of the traffic. A halt names its cause, and what was tolerated of a metric."""

    at: float
    traffic: float
    cause: Literal["set", "harm"]
    halted_by: str | None = None
    tolerated_harm: float | None = None


@dataclass(slots=True)
class Totals:
    """The launch's totals for each cohort, oldest first, for split traffic and for shadow mode.

    Once `is_pooled` is set, nothing is kept about any single unit. See `pool`.

    The launch began with these `costs`, and `has_other_costs` if they have not always applied. No
    action has been charged more than the `highest_cost`.

    The launch `knows_units` if the totals of units show all that have begun an episode in it. Only
    then can it tell that an episode is a unit's first.
    """

    split: list[LiftTotals] = field(default_factory=lambda: [LiftTotals()])
    shadow: list[ShadowTotals] = field(default_factory=lambda: [ShadowTotals()])
    next_point: int = _FIRST_POINT
    is_pooled: bool = False
    costs: Costs = ()
    has_other_costs: bool = False
    highest_cost: float = 0.0
    metrics: list[MetricTotals] = field(default_factory=list)
    predictions: Predictions | None = None
    knows_units: bool = False

    @property
    def has_begun(self) -> bool:
        return any(each.finished or each.unfinished for each in (*self.split, *self.shadow))

    def note_costs(self, costs: Costs) -> None:
        """Record the costs at which an action of the launch is charged, before it is counted."""
        if costs == self.costs:
            return
        highest = max((cost for _, cost in costs), default=0.0)
        if self.has_begun:
            self.has_other_costs, self.highest_cost = True, max(self.highest_cost, highest)
        else:
            self.costs, self.highest_cost = costs, highest

    def span(self, problem: ProblemSpec) -> Span:
        """Return the range of an episode's net return, under any costs that it may be charged."""
        least, most = problem.shape.return_range
        highest = max(self.highest_cost, float(problem.shape.action_costs.max()))
        paid = problem.horizon * highest
        return Span(least - paid, most) if problem.goal == "max" else Span(least, most + paid)

    def follow(self, problem: ProblemSpec, number: int) -> None:
        """Take up the problem's metrics and features, before the episode `number` is enrolled."""
        for metric in problem.metrics[len(self.metrics) :]:
            self.metrics.append(MetricTotals(number, metric.default))
        if not (problem.features or self.metrics) or self.is_pooled:
            self.knows_units = False
        elif not any(each.finished or each.unfinished for each in self.split):
            self.knows_units = True

    def enrol(self, enrolments: Iterable[Enrolment]) -> None:
        for number, is_agent, traffic, count in enrolments:
            find = cohort_for_new if count > 0 else cohort_of
            if traffic:
                find(self.split, number).begin(is_agent, traffic, count)
            else:
                find(self.shadow, number).unfinished += count

    def begin(
        self, start: Start, prediction: float | None, units: dict[int, UnitTotals]
    ) -> float | None:
        """Count an enrolled episode for the metrics, and return its covariate if it has one."""
        unit, sign, covariate = UnitTotals(), 1, None
        if start.unit is not None:
            key, sign = self.place_of(start.unit)
            unit = units.setdefault(key, unit)
        is_first = start.unit is None or (self.knows_units and not unit.is_enrolled)
        unit.is_enrolled = True
        if prediction is not None and is_first:
            self.predictions = self.predictions or Predictions()
            covariate = self.predictions.standardise(prediction)
            cohort = cohort_of(self.split, start.number)
            cohort.add_covariate(unit, start.is_agent, start.traffic, covariate)
        if self.metrics:
            for metric, own in zip(self.metrics, unit.of_metrics(len(self.metrics)), strict=True):
                metric.begin(start, own, sign, covariate)
        return covariate

    def remeasure(self, episodes: Iterable[Remeasurement], units: dict[int, UnitTotals]) -> None:
        """Apply changes in the episodes' metrics. `units` must hold their known units."""
        for start, covariate, earlier, values in episodes:
            key, sign = (None, 1) if start.unit is None else self.place_of(start.unit)
            unit = None if key is None else units.get(key)
            for index, metric in enumerate(self.metrics):
                old, new = earlier[index], None if values is None else values[index]
                if start.number < metric.since:
                    continue
                if old != new:
                    own = (
                        unit.of_metrics(index + 1)[index]
                        if unit
                        else _alone(start.is_agent, start.traffic, sign, old, covariate)
                    )
                    metric.change(start, own, sign, old, new)
                if values is None:
                    metric.withdraw(start)

    def place_of(self, unit: int) -> tuple[int, int]:
        """Return the key of the totals that hold a unit, and the sign with which it counts."""
        if not self.is_pooled:
            return unit, 1
        rest, pool = divmod(unit, _POOLS)
        return -1 - pool, 1 if rest % 2 else -1

    def pool(self, units: dict[int, UnitTotals]) -> dict[int, UnitTotals]:
        """Merge all units into a fixed number of pools, and return the totals of those.

        Each unit joins its pool with a random sign. The sum of the pools' squares then estimates
        the sum of the units' squares without bias, also when units return later (Alon, Matias and
        Szegedy, "The space complexity of approximating the frequency moments").
        """
        self.is_pooled, self.knows_units = True, False
        pools: dict[int, UnitTotals] = {}
        for unit, own in units.items():
            key, sign = self.place_of(unit)
            pools.setdefault(key, UnitTotals()).absorb(own, sign)
        return pools

    def add(self, episodes: Iterable[FinishedEpisode], units: dict[int, UnitTotals]) -> None:
        """Add the episodes. `units` must hold their known units, and receives the new ones."""
        for each in episodes:
            if (traffic := each.traffic) is None:
                continue
            key, sign = (None, 1) if each.unit is None else self.place_of(each.unit)
            if key is None or (unit := units.get(key)) is None:
                unit = _alone(each.is_agent, traffic, sign, each.earlier, each.covariate)
                if each.earlier is None and key is not None:
                    units[key] = unit
            if traffic and each.earlier is None:
                split = cohort_of(self.split, each.number)
                split.finish(unit, sign, each.is_agent, traffic, each.earned)
            elif traffic and each.earlier is not None:
                split = cohort_of(self.split, each.number)
                split.correct(unit, sign, each.is_agent, traffic, each.earned - each.earlier)
            elif each.earlier is None:
                cohort_of(self.shadow, each.number).finish(unit, sign, each.agrees, each.earned)
            else:
                cohort_of(self.shadow, each.number).correct(each.agrees, each.earlier, each.earned)

    def new_point(self, problem: ProblemSpec, now: float) -> Point | None:
        episodes = sum(cohort.finished for cohort in self.split)
        if episodes < self.next_point:
            return None
        self.next_point = int(episodes * _GROWTH) + _FIRST_POINT
        lift = measure(self.split, self.span(problem))
        if lift.estimate is None:
            return None
        return Point(now, episodes, lift.estimate, lift.lower, lift.upper)


def _alone(
    is_agent: bool, traffic: float, sign: int, earned: float | None, covariate: float | None
) -> UnitTotals:
    """Return the totals of a unit that has only this episode, which has `earned` if it finished."""
    unit = UnitTotals()
    if earned is not None:
        unit.add(is_agent, traffic, sign, sign * earned)
    if covariate:
        unit.set_covariate(is_agent, traffic, sign * covariate)
    return unit


class Measurement(NamedTuple):
    """The estimated lift and its interval, computed from the `counted` episodes.

    `estimate` is None if an arm has no finished episode. It is also None if the unknown outcomes
    could change the verdict, because the finished episodes may then be a biased sample.
    """

    estimate: float | None
    lower: float
    upper: float
    counted: LiftTotals


def measure(cohorts: list[LiftTotals], span: Span) -> Measurement:
    counted = up_to_cut_off(cohorts, span)
    lower, upper, is_vague = counted.interval(span)
    estimate = None if is_vague and lower <= 0 <= upper else counted.estimate
    return Measurement(estimate, lower, upper, counted)


@dataclass
class Launch:
    """A launch's totals and history, or the part of them that one batch needs."""

    totals: Totals = field(default_factory=Totals)
    points: list[Point] = field(default_factory=list)
    changes: list[TrafficEvent] = field(default_factory=list)
    units: dict[int, UnitTotals] = field(default_factory=dict)
    spending: Spending = field(default_factory=Spending)


def finished_episodes(journal: Journal, changes: JournalChanges) -> Iterator[FinishedEpisode]:
    """Yield the episodes that this batch completed or corrected.

    The journal must hold all their steps. An episode is completed only once.
    """
    touched: dict[str, list[tuple[Decision, float | None]]] = {}
    for decision in changes.settled:
        touched.setdefault(decision.episode, []).append((decision, None))
    sign = journal.problem.shape.sign

    def net(step: Decision) -> float:
        return (step.learned_reward or 0.0) - sign * (step.cost or 0.0)

    for key, (decision, _) in (changes.corrected | changes.recharged).items():
        _, reward = changes.corrected.get(key, (decision, decision.learned_reward or 0.0))
        _, cost = changes.recharged.get(key, (decision, decision.cost or 0.0))
        touched.setdefault(decision.episode, []).append((decision, reward - sign * cost))
    for episode, own in touched.items():
        steps = [own[0][0]] if journal.problem.horizon == 1 else settled_steps(journal, episode)
        within = [(net(each), old) for each, old in own if each.step < len(steps)]
        if not within:
            continue
        first, earned = steps[0], sum(map(net, steps))
        gains = [reward - old for reward, old in within if old is not None]
        yield FinishedEpisode(
            first.number,
            unit_key(journal.salt, first.unit)
            if first.unit and first.traffic is not None
            else None,
            first.arm == "agent",
            first.traffic,
            earned,
            all(step.recommended in (None, step.action) for step in steps),
            earned - sum(gains) if len(gains) == len(within) else None,
            max(step.learned_at or 0.0 for step in steps),
            first.covariate,
        )


def settled_steps(journal: Journal, episode: str) -> list[Decision]:
    """Return an episode's steps if all are settled up to its end, and otherwise none."""
    steps: list[Decision] = []
    while (step := journal.decisions.get((episode, len(steps)))) and step.learned_at is not None:
        steps.append(step)
        if step.learned_following == END or step.truncated or is_last_step(journal.problem, step):
            return steps
    return []
