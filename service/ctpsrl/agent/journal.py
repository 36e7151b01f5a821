"""An agent's decisions and open episodes, which `decisions` and `transitions` add to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ctpsrl.agent import outcomes
from ctpsrl.agent.corrections import latest_reward
from ctpsrl.agent.decision_requests import DecisionContext
from ctpsrl.agent.metrics import MetricValues
from ctpsrl.agent.records import Counters, Decision, DecisionKey, Enrolment, OpenEpisode
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.jit import Floats
from ctpsrl.learners.base import Case, Draw, Ranking


@dataclass(slots=True)
class JournalChanges:
    """The changes that one batch made to a journal, to be stored and passed to the learner.

    A decision is `settled` once its outcome is final, and also `learned` if it is in the agent's
    arm. `corrected` holds the decisions of earlier batches whose reward was corrected, each with
    the reward that was learned before. `recharged` holds those whose action turned out to have been
    overridden, each with the cost that was counted before. `remeasured` holds those whose metrics
    changed, each with the values that they had before the batch. `withdrawn` has the number and the
    action of each decision that a fallback took out of the agent's arm. `predicted` has the
    model's prediction for new episodes of the split traffic, by the number of their decision.
    """

    decided: list[Decision] = field(default_factory=list)
    started: dict[str, OpenEpisode] = field(default_factory=dict)
    reported: dict[DecisionKey, Decision] = field(default_factory=dict)
    fell_back: dict[DecisionKey, Decision] = field(default_factory=dict)
    settled: list[Decision] = field(default_factory=list)
    learned: list[Decision] = field(default_factory=list)
    corrected: dict[DecisionKey, tuple[Decision, float]] = field(default_factory=dict)
    recharged: dict[DecisionKey, tuple[Decision, float]] = field(default_factory=dict)
    remeasured: dict[DecisionKey, tuple[Decision, MetricValues]] = field(default_factory=dict)
    withdrawn: list[tuple[int, int]] = field(default_factory=list)
    ended: set[str] = field(default_factory=set)
    enrolled: list[Enrolment] = field(default_factory=list)
    predicted: dict[int, float | None] = field(default_factory=dict)
    _settled_numbers: set[int] | None = None

    def has_settled(self, decision: Decision) -> bool:
        """Return whether the decision is in `settled`, in constant time on average."""
        numbers = self._settled_numbers = self._settled_numbers or set()
        numbers.update(each.number for each in self.settled[len(numbers) :])
        return decision.number in numbers


class Choice(NamedTuple):
    """A new decision, and what its action was chosen from. `floor` is its `min_probability`."""

    decision: Decision
    offered: frozenset[int] | None
    rankings: Sequence[Ranking]
    floor: float


@dataclass
class Journal:
    """An agent's decisions and open episodes, or the part of them that one batch needs.

    Above horizon 1, `begun` holds every episode with a decision, open or not. `salt` makes this
    agent's assignment of units to arms independent of other agents'.

    While a batch is decided, `logged_rows` returns the number of logged rows by observation and
    action, and `unlogged` has a ranking for each request at which safe mode has no logged action.
    With features above horizon 1, `design` is that of the draws which the agent's model can follow,
    and `follow` ranks the actions by such a draw. With a `limit`, the new decisions are collected
    in `choices`, to be priced together.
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
    logged_rows: Callable[[], Floats] | None = None
    unlogged: Mapping[DecisionKey, Ranking] | None = None
    design: int = 0
    follow: Callable[[Draw, Case], Ranking] | None = None
    choices: list[Choice] | None = None

    def index_units(self) -> None:
        """Rebuild `by_unit`. Call this after changing `decisions` other than through `decide`."""
        self.by_unit = {}
        for decision in sorted(self.decisions.values(), key=lambda each: each.number):
            if decision.unit is not None:
                self.by_unit.setdefault(decision.unit, []).append(decision)

    @property
    def traffic(self) -> float:
        """The share of the episodes with a baseline that the agent decides."""
        return self.settings.traffic_served(self.counters.halted > 0)

    def forget_finished(self) -> int:
        """Drop the learned decisions that belong to no open episode, and return their number."""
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
        """Return the decisions that are past their deadline and not yet learned."""
        return [
            decision
            for decision in self.decisions.values()
            if decision.learned_at is None and (decision.deadline or self.now + 1) <= self.now
        ]

    def recall(self, context: DecisionContext) -> None:
        """Add to a context what is known now of the previous step of its episode."""
        if before := self.decisions.get((context.key[0], context.step - 1)):
            reward = latest_reward(before) if before.learned_at is None else before.learned_reward
            context.previous_action = before.action
            context.previous_reward = (
                None if reward is None else self.problem.reward.closest(reward)
            )

    def learn(
        self, decision: Decision, next_step: Decision | None, changes: JournalChanges
    ) -> None:
        outcomes.learn(self.problem, decision, next_step, self.now)
        self.count_as_final(decision, changes)

    def count_as_final(self, decision: Decision, changes: JournalChanges) -> None:
        self.counters.pending -= 1
        changes.settled.append(decision)
        if decision.arm == "baseline" or decision.source == "baseline":
            # The baseline action may depend on unrecorded information, so its outcome is
            # confounded.
            self.counters.observed += 1
            return
        self.counters.learned += 1
        if self.problem.features:
            decision.learned_number = self.counters.learned
        changes.learned.append(decision)
