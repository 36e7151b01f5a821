"""The running totals of a launch, which outlast the decisions that they came from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from ctpsrl.agent.journal import Journal, JournalChanges
from ctpsrl.agent.launch.assignment import unit_key
from ctpsrl.agent.outcomes import is_last_step
from ctpsrl.agent.records import Decision
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.counts import END
from ctpsrl.inference.lift import LiftTotals, ShadowTotals, Span, UnitTotals

# A point is kept whenever the episodes have grown by this factor, which gives a few hundred.
_GROWTH, _FIRST_POINT = 1.06, 20
_CHANGES_KEPT = 200


@dataclass(frozen=True, slots=True)
class FinishedEpisode:
    """An episode whose return is final, in the arm where it began.

    If `earlier` is set, the episode was already counted with that return, and is being corrected.
    """

    unit: int | None
    is_agent: bool
    traffic: float | None
    earned: float
    agrees: bool
    earlier: float | None = None


@dataclass(frozen=True, slots=True)
class Point:
    at: float
    episodes: int
    estimate: float
    lower: float
    upper: float


@dataclass(frozen=True, slots=True)
class TrafficEvent:
    at: float
    traffic: float
    cause: Literal["set", "harm"]


@dataclass(slots=True)
class Totals:
    lift: LiftTotals = field(default_factory=LiftTotals)
    shadow: ShadowTotals = field(default_factory=ShadowTotals)
    next_point: int = _FIRST_POINT

    def add(self, episodes: Iterable[FinishedEpisode], units: dict[int, UnitTotals]) -> None:
        """Add the episodes. `units` must hold their known units, and receives the new ones."""
        for each in episodes:
            if each.traffic is None:
                continue
            if each.earlier is not None and each.traffic:
                own = None if each.unit is None else units.get(each.unit)
                self.lift.correct(own, each.is_agent, each.traffic, each.earlier, each.earned)
            elif each.earlier is not None:
                self.shadow.correct(each.agrees, each.earlier, each.earned)
            elif each.traffic:
                unit = (
                    UnitTotals() if each.unit is None else units.setdefault(each.unit, UnitTotals())
                )
                self.lift.add(unit, each.is_agent, each.traffic, each.earned)
            else:
                self.shadow.add(each.agrees, each.earned)

    def new_point(self, problem: ProblemSpec, now: float) -> Point | None:
        episodes = self.lift.agent.episodes + self.lift.baseline.episodes
        if episodes < self.next_point:
            return None
        estimate, lower, upper = self.lift.interval(span_of(problem))
        if estimate is None:
            return None
        self.next_point = int(episodes * _GROWTH) + _FIRST_POINT
        return Point(now, episodes, estimate, lower, upper)

    def is_harmful(self, problem: ProblemSpec) -> bool:
        _, lower, upper = self.lift.interval(span_of(problem))
        return upper < 0 if problem.goal == "max" else lower > 0


@dataclass
class Launch:
    """A launch's totals and history, or the part of them that one batch needs."""

    totals: Totals = field(default_factory=Totals)
    points: list[Point] = field(default_factory=list)
    changes: list[TrafficEvent] = field(default_factory=list)
    units: dict[int, UnitTotals] = field(default_factory=dict)


def note_traffic(journal: Journal, totals: Totals, changes: list[TrafficEvent]) -> None:
    """Halt or resume the agent after new settings or outcomes, and record a change of traffic."""
    counters, halts = journal.counters, journal.settings.halt_on_harm
    counters.halted = int(halts and (counters.halted or totals.is_harmful(journal.problem)))
    if not counters.episodes:
        changes.clear()
    if not changes or changes[-1].traffic != journal.traffic:
        changes.append(
            TrafficEvent(journal.now, journal.traffic, "harm" if counters.halted else "set")
        )
        del changes[:-_CHANGES_KEPT]


def span_of(problem: ProblemSpec) -> Span:
    return Span(*problem.shape.return_range)


def finished_episodes(journal: Journal, changes: JournalChanges) -> Iterator[FinishedEpisode]:
    """Yield the episodes that this batch completed or corrected.

    The journal must hold all their steps. An episode is completed only once.
    """
    touched: dict[str, list[tuple[Decision, float | None]]] = {}
    for decision in changes.settled:
        touched.setdefault(decision.episode, []).append((decision, None))
    for decision, earlier in changes.corrected.values():
        touched.setdefault(decision.episode, []).append((decision, earlier))
    for episode, own in touched.items():
        steps = [own[0][0]] if journal.problem.horizon == 1 else _settled_steps(journal, episode)
        within = [(each.learned_reward or 0.0, old) for each, old in own if each.step < len(steps)]
        if not within:
            continue
        first, earned = steps[0], sum(step.learned_reward or 0.0 for step in steps)
        gains = [reward - old for reward, old in within if old is not None]
        yield FinishedEpisode(
            unit_key(journal.salt, first.unit) if first.unit and first.traffic else None,
            first.arm == "agent",
            first.traffic,
            earned,
            all(step.recommended in (None, step.action) for step in steps),
            earned - sum(gains) if len(gains) == len(within) else None,
        )


def _settled_steps(journal: Journal, episode: str) -> list[Decision]:
    """Return an episode's steps if all are settled up to its end, and otherwise none."""
    steps: list[Decision] = []
    while (step := journal.decisions.get((episode, len(steps)))) and step.learned_at is not None:
        steps.append(step)
        if step.learned_following == END or step.truncated or is_last_step(journal.problem, step):
            return steps
    return []
