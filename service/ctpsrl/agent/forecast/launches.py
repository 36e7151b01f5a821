"""Simulate one launch in one world, until the lift has a verdict.

Time passes in stretches, within which the agent's shares of the actions stay the same. Each stretch
needs only the totals of its rewards, so the work does not grow with the traffic.
"""

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ctpsrl.agent.forecast.agent import SimulatedAgent
from ctpsrl.agent.forecast.serving import served_shares
from ctpsrl.agent.forecast.situation import Situation
from ctpsrl.agent.forecast.worlds import Outcomes, Simulator
from ctpsrl.agent.launch.differences import verdict_of
from ctpsrl.agent.launch.totals import Measurement, measure
from ctpsrl.agent.records import Decision
from ctpsrl.inference.lift import ArmTotals, LiftTotals
from ctpsrl.jit import Floats
from ctpsrl.reports.comparisons.records import Verdict

MAX_DAYS = 90
SECONDS_PER_DAY = 86_400
# The lift is checked on these days. A verdict between two of them is dated by interpolation.
_LOOKS = frozenset(np.geomspace(1, MAX_DAYS, 28).round().tolist())
# The simulated agent learns whenever its outcomes, plus this many, have grown by this factor.
_GROWTH, _FIRST_UPDATE = 1.4, 16


class Result(NamedTuple):
    """The `day` of the verdict, which is infinite without one, and the totals until then.

    The agent decided this many `episodes`, which took these `updates` and `stretches` to simulate.
    """

    day: float
    verdict: Verdict
    updates: int
    stretches: int
    episodes: float
    gain: float
    cost: float


class Repeats(NamedTuple):
    """Among this many recent `episodes`, repeat units multiplied a variance by 1 + `excess`."""

    excess: float
    episodes: int

    @classmethod
    def of(cls, recent: Sequence[Decision]) -> "Repeats":
        finished = [each for each in recent if each.learned_reward is not None]
        if not any(each.unit for each in finished):
            return cls(0.0, 1)
        rewards = np.array([each.learned_reward for each in finished])
        residuals = rewards - rewards.mean()
        sums: dict[object, float] = defaultdict(float)
        for each, residual in zip(finished, residuals.tolist(), strict=True):
            sums[each.unit or each.number] += residual
        effect = sum(each**2 for each in sums.values()) / (residuals @ residuals or math.inf)
        return cls(max(effect - 1, 0.0), len(finished))

    def added_variance(self, episodes: float, persistence: float) -> float:
        """Return the variance that repeats add to a sum over episodes, in units of one's variance.

        The excess stays the same if units return only briefly (a `persistence` of 0), and grows in
        proportion if the same units return for ever (1).
        """
        growth = episodes / self.episodes
        return episodes * self.excess * min(growth, growth**persistence)


def add_episodes(
    totals: LiftTotals,
    is_agent: bool,
    traffic: float,
    count: int,
    earned: float,
    squares: float,
) -> None:
    """Add finished episodes, each of its own unit, given the sums of their returns and squares."""
    weight = abs(is_agent - traffic)
    totals.finished += count
    (totals.agent if is_agent else totals.baseline).add(weight, earned / count, count)
    for sums, factor in ((totals.observed, weight**2), (totals.by_design, traffic * (1 - traffic))):
        sums.plain += factor * count
        sums.mixed += factor * earned
        sums.returns += factor * squares


def _margin(lift: Measurement) -> float:
    """Return how far the lift's interval is from 0. It is negative while the interval holds 0."""
    return max(lift.lower, -lift.upper)


class _Stretch(NamedTuple):
    """The outcomes in each arm, and the part of each case's return that the lift `predicted`."""

    known_at: float
    predicted: Floats
    agent: Outcomes
    baseline: Outcomes


@dataclass(frozen=True)
class Schedule:
    """The times of a simulated launch, in days from now.

    The agent has `learned` this many live outcomes, and learns again `max_updates` times at most.
    """

    situation: Situation
    learned: int
    max_updates: int

    @cached_property
    def delay(self) -> float:
        return (self.situation.agent.settings.reward_window or 0) / SECONDS_PER_DAY

    @cached_property
    def looks(self) -> frozenset[float]:
        """The days on which the lift is read. They are dense again once new outcomes arrive."""
        return _LOOKS | {day + math.floor(self.delay) for day in _LOOKS}

    @cached_property
    def updates(self) -> frozenset[float]:
        """The times at which the agent learns the outcomes that have become known."""
        rate, start = self.situation.per_day * self.situation.traffic, self.learned + _FIRST_UPDATE
        if self.situation.agent.settings.mode == "safe":
            return frozenset()
        span = math.log1p(rate * MAX_DAYS / start)
        count = min(math.ceil(span / math.log(_GROWTH)), self.max_updates)
        times = start * np.expm1(np.linspace(0, span, count + 1)[1:-1]) / rate
        return frozenset((times + self.delay).tolist())

    @cached_property
    def times(self) -> list[float]:
        """The ends of the stretches. Those before 0 cover the episodes that await a deadline."""
        events = {each for each in self.looks | self.updates if each <= MAX_DAYS}
        return sorted({0.0, *events, *(each - self.delay for each in events)})


class Launches:
    """Simulates the launches of one forecast."""

    def __init__(self, situation: Situation, simulator: Simulator, schedule: Schedule) -> None:
        self._situation, self._simulator, self._schedule = situation, simulator, schedule
        problem, self._audience = situation.problem, simulator.audience
        self._shape, self._span = problem.shape, situation.totals.span(problem)
        observations = self._audience.observations
        self._baseline = situation.baseline.shares[observations]
        costs = np.broadcast_to(self._shape.action_costs, self._audience.offered.shape)
        costs = np.column_stack([costs, situation.baseline.costs[observations]])
        # A net reward is its offset plus the width times its position.
        self._offsets = problem.reward.low - self._shape.sign * costs
        self._width = problem.reward.high - problem.reward.low
        so_far = sum(situation.totals.split, LiftTotals())
        self._start = replace(
            so_far, unfinished=0, agent_unfinished=ArmTotals(), baseline_unfinished=ArmTotals()
        )
        self._waiting = so_far.unfinished
        self.repeats = Repeats.of(situation.recent)
        # Only a unit's first episode has a covariate, so it removes that share of the variance.
        units = {each.unit or each.number for each in situation.recent}
        self._adjusted = 1 - math.sqrt(1 - (len(units) + 1) / (len(situation.recent) + 1))
        self._reached = verdict_of(measure(situation.totals.split, self._span), problem.goal)

    def baseline_mean(self, world: Floats) -> float:
        net = self._offsets + self._width * world
        return float(self._audience.shares @ (net * self._baseline).sum(axis=1))

    def shifted(self, world: Floats, change: float) -> Floats:
        """Change the baseline's mean, and with it the means of the actions that it takes."""
        return np.asarray((world + self._baseline * change / (self._width or 1)).clip(0, 1))

    def play(self, world: Floats, generator: np.random.Generator) -> Result:
        situation, schedule, audience = self._situation, self._schedule, self._audience
        agent, traffic, sign = situation.agent, situation.traffic, self._shape.sign
        every = sign * (self._offsets + self._width * world)
        usual, merits = (every * self._baseline).sum(axis=1, keepdims=True), every[:, :-1]
        ideal = served_shares(audience, np.arange(len(merits)), merits, 0.0, agent.budget)
        best = (merits * ideal).sum(axis=1, keepdims=True)
        serving = SimulatedAgent(situation, self._simulator, schedule.learned, merits, generator)
        totals, persistence = self._start + LiftTotals(), generator.random()
        queue, sums, stretches = deque[_Stretch](), np.zeros(3), 0
        last_look, last_sums, last_margin = 0.0, sums, _margin(measure([totals], self._span))
        before, begun = -schedule.delay, 0
        for now in schedule.times:
            # The episodes that await their outcome are played again, since that is not known yet.
            waited = min(1 + now / schedule.delay, 1) if schedule.delay else 1
            count = round(self._waiting * waited + situation.per_day * max(now, 0)) - begun
            if count:
                own = generator.binomial(count, traffic)
                shares = serving.shares(now - before)
                played = self._outcomes(own, shares, world[:, :-1], generator)
                others = self._outcomes(count - own, self._baseline, world, generator)
                predicted = sign * self._adjusted * serving.predicted(self._baseline, every)
                queue.append(_Stretch(now + schedule.delay, predicted, played, others))
                if now > 0:
                    gain, cost = (merits - usual) * played.counts, (best - merits) * played.counts
                    sums = sums + np.array([own, gain.sum(), cost.sum()])
            before, begun, stretches = now, begun + count, stretches + 1
            while queue and queue[0].known_at <= now + 1e-9:
                serving.note((known := queue.popleft()).agent)
                if traffic < 1:
                    self._count(totals, known, persistence, generator)
            if now in schedule.updates:
                serving.update()
            if now in schedule.looks and traffic < 1 and self._reached == "open":
                margin = _margin(lift := measure([totals], self._span))
                if (verdict := verdict_of(lift, self._shape.goal)) != "open":
                    part = max(last_margin / (last_margin - margin), 1e-9) if last_margin < 0 else 1
                    day = math.ceil(last_look + part * (now - last_look))
                    sums = last_sums + (sums - last_sums) * (day - last_look) / (now - last_look)
                    return Result(day, verdict, serving.updates, stretches, *sums)
                last_look, last_sums, last_margin = now, sums, margin
        wait = math.inf if self._reached == "open" else 0
        return Result(wait, self._reached, serving.updates, stretches, *sums)

    def _outcomes(
        self, count: int, shares: Floats, means: Floats, generator: np.random.Generator
    ) -> Outcomes:
        """Draw episodes. A mean of n rewards has the beta distribution with the right variance."""
        chances = (self._audience.shares[:, None] * shares).ravel()
        counts = generator.multinomial(count, chances / chances.sum()).reshape(shares.shape)
        if (dispersion := self._simulator.noise.dispersion) > 0.999:
            totals = generator.binomial(counts, means).astype(float)
            return Outcomes(counts.astype(float), totals, totals)
        rows = np.maximum(counts, 1)
        weights, means = rows / dispersion - 1, means.clip(1e-9, 1 - 1e-9)
        drawn = generator.beta(weights * means, weights * (1 - means))
        spread = dispersion * drawn * (1 - drawn) * (rows - 1) / (rows - dispersion)
        return Outcomes(counts.astype(float), counts * drawn, counts * (drawn**2 + spread))

    def _count(
        self,
        totals: LiftTotals,
        known: _Stretch,
        persistence: float,
        generator: np.random.Generator,
    ) -> None:
        count = known.agent.counts.sum() + known.baseline.counts.sum()
        ends = totals.finished, totals.finished + count
        before, after = (self.repeats.added_variance(each, persistence) for each in ends)
        of_repeats = (after - before) / count * self._simulator.noise.variance * self._width**2
        for is_agent, (counts, sums, squares) in ((True, known.agent), (False, known.baseline)):
            if not (own := int(counts.sum())):
                continue
            offsets = self._offsets[:, : counts.shape[1]] - known.predicted[:, None]
            sums = self._width * sums
            earned = float((offsets * counts + sums).sum())
            squared = float(
                (offsets * (offsets * counts + 2 * sums) + self._width**2 * squares).sum()
            )
            if of_repeats:
                moved = generator.normal(earned, math.sqrt(own * of_repeats))
                squared += own * of_repeats + (moved**2 - earned**2) / own
                earned = moved
            add_episodes(totals, is_agent, self._situation.traffic, own, earned, squared)
