"""An agent's decisions and open episodes. `deciding` and `recording` add to them."""

from dataclasses import dataclass, field

from ctpsrl.agent import outcomes
from ctpsrl.agent.records import Counters, Decision, DecisionKey, OpenEpisode
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.jit import Flags


@dataclass(slots=True)
class JournalChanges:
    """What some calls did to a journal, for whoever keeps it and the posterior.

    Decisions are `settled` once their outcome is final. Those of the agent's arm are `learned` too.
    One that was settled before and is `corrected` comes with what had been learned of it.
    """

    decided: list[Decision] = field(default_factory=list)
    started: dict[str, OpenEpisode] = field(default_factory=dict)
    reported: dict[DecisionKey, Decision] = field(default_factory=dict)
    fell_back: dict[DecisionKey, Decision] = field(default_factory=dict)
    settled: list[Decision] = field(default_factory=list)
    learned: list[Decision] = field(default_factory=list)
    corrected: dict[DecisionKey, tuple[Decision, float]] = field(default_factory=dict)
    ended: set[str] = field(default_factory=set)


@dataclass
class Journal:
    """The library keeps a whole one. The service reads the part that a batch touches.

    Above horizon 1, `begun` has the episodes with any decision, open or not. `salt` makes the
    arms of this agent's units unrelated to another's. In safe mode, `servable` is the agent's.
    """

    problem: ProblemSpec
    settings: AgentSettings
    counters: Counters
    now: float
    salt: str
    decisions: dict[DecisionKey, Decision] = field(default_factory=dict)
    episodes: dict[str, OpenEpisode] = field(default_factory=dict)
    begun: set[str] = field(default_factory=set)
    by_unit: dict[str, list[Decision]] = field(default_factory=dict)
    servable: Flags | None = None

    def index_units(self) -> None:
        """After `decisions` were put in or taken out by other means than `decide`."""
        self.by_unit = {}
        for decision in sorted(self.decisions.values(), key=lambda each: each.number):
            if decision.unit is not None:
                self.by_unit.setdefault(decision.unit, []).append(decision)

    @property
    def traffic(self) -> float:
        return 0.0 if self.counters.halted else self.settings.traffic

    def forget_finished(self) -> int:
        """Drops the decisions that are learned and of no open episode. Returns their number."""
        before = len(self.decisions)
        self.decisions = {
            key: each
            for key, each in self.decisions.items()
            if each.learned_at is None or each.episode in self.episodes
        }
        self.begun &= {episode for episode, _ in self.decisions}
        self.index_units()
        return before - len(self.decisions)

    def due(self) -> list[Decision]:
        """The decisions whose deadline has passed and that are not learned yet."""
        return [
            decision
            for decision in self.decisions.values()
            if decision.learned_at is None and (decision.deadline or self.now + 1) <= self.now
        ]

    def learn(
        self, decision: Decision, next_step: Decision | None, changes: JournalChanges
    ) -> None:
        outcomes.learn(self.problem, decision, next_step, self.now)
        self.counters.pending -= 1
        changes.settled.append(decision)
        if decision.arm == "baseline":
            # Whoever picked that action may have seen more than the observation.
            self.counters.observed += 1
            return
        self.counters.learned += 1
        if self.problem.fits_features:
            decision.learned_number = self.counters.learned
        changes.learned.append(decision)
