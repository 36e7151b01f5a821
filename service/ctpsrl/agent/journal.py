"""An agent's decisions and open episodes, and the rules that make each count exactly once."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ctpsrl.agent import outcomes
from ctpsrl.agent.outcomes import Status, Transition
from ctpsrl.agent.questions import Decided, Question
from ctpsrl.agent.records import (
    Counters,
    Decision,
    DecisionKey,
    OpenEpisode,
    Plan,
    Policy,
    allowed_text,
)
from ctpsrl.agent.settings import AgentSettings
from ctpsrl.errors import Conflict, NotFound, Refusal
from ctpsrl.problem import Definition


@dataclass(slots=True)
class Changes:
    """What some calls did to a journal, for whoever keeps it and the posterior."""

    decided: list[Decision] = field(default_factory=list)
    started: dict[str, OpenEpisode] = field(default_factory=dict)
    reported: dict[DecisionKey, Decision] = field(default_factory=dict)
    learned: list[Decision] = field(default_factory=list)
    ended: set[str] = field(default_factory=set)


@dataclass
class Journal:
    """The library keeps a whole one. The service reads the part that a batch touches.

    Above horizon 1, `begun` has the episodes with any decision, open or not.
    """

    problem: Definition
    settings: AgentSettings
    counters: Counters
    now: float
    decisions: dict[DecisionKey, Decision] = field(default_factory=dict)
    episodes: dict[str, OpenEpisode] = field(default_factory=dict)
    begun: set[str] = field(default_factory=set)

    def needing_plans(self, questions: Iterable[Question]) -> dict[str, Question]:
        """The episodes that need a draw, each with the question at which it first does."""
        needing: dict[str, Question] = {}
        for question in questions:
            if question.key not in self.decisions and not self._episode_for(question):
                needing.setdefault(question.key[0], question)
        return needing

    def _episode_for(self, question: Question) -> OpenEpisode | None:
        episode = self.episodes.get(question.key[0])
        return episode if episode and question.fits(episode.policy) else None

    def decide(
        self, question: Question, plans: Mapping[str, Plan], changes: Changes
    ) -> Decided | Refusal:
        """`plans` has one for each episode that `needing_plans` named."""
        if earlier := self.decisions.get(question.key):
            return self._replay(question, earlier)
        (name, step), offered, counters = question.key, question.offered, self.counters
        terms: AgentSettings | OpenEpisode
        if self.problem.horizon == 1:
            plan, terms = plans[name], self.settings
            counters.episodes += 1
        else:
            terms = self._episode_for(question) or self._start(name, plans[name], changes)
            plan = terms.policy
            counters.episodes += name not in self.begun
            self.begun.add(name)
        counters.decisions += 1
        counters.pending += 1
        ranking = plan.at(step, question.observation)
        actions = ranking.actions
        decision = self.decisions[question.key] = Decision(
            name,
            step,
            counters.decisions,
            question.observation,
            allowed_text(question.allowed),
            actions[0] if offered is None else next(a for a in actions if a in offered),
            ranking.source,
            ranking.bounds_version,
            self.now,
            None if terms.reward_window is None else self.now + terms.reward_window,
            terms.default_reward,
        )
        decision.features = question.features
        changes.decided.append(decision)
        if step and (before := self.decisions.get((name, step - 1))) and _awaits_next_step(before):
            self._learn(before, decision, changes)
            changes.reported[name, step - 1] = before
        return self._answer(decision, replayed=False)

    def _start(self, name: str, policy: Plan, changes: Changes) -> OpenEpisode:
        assert isinstance(policy, Policy)
        settings = self.settings
        expires_at = self.now + settings.episode_timeout
        episode = OpenEpisode(policy, expires_at, settings.reward_window, settings.default_reward)
        self.episodes[name] = changes.started[name] = episode
        return episode

    def _replay(self, question: Question, earlier: Decision) -> Decided | Refusal:
        label_of = self.problem.label_of
        if label_of(earlier.observation) != label_of(question.observation):
            differs = "another observation"
        elif earlier.allowed != allowed_text(question.allowed):
            differs = "other allowed actions"
        elif earlier.features != question.features:
            differs = "other features"
        else:
            return self._answer(earlier, replayed=True)
        return Conflict(
            "decision_conflict",
            f"Step {earlier.step} of episode {earlier.episode!r} was decided for {differs}. "
            "Ask as before, or use a new step or episode.",
        )

    def _answer(self, decision: Decision, replayed: bool) -> Decided:
        observation = self.problem.label_of(decision.observation)
        action = self.problem.actions[decision.action]
        return Decided(
            decision.episode, decision.step, observation, action, decision.action, replayed
        )

    def record(self, transition: Transition, changes: Changes) -> Status | Refusal:
        try:
            key = transition.episode, self.problem.step_of(transition.step)
            if (decision := self.decisions.get(key)) is None:
                raise NotFound(
                    "decision_not_found",
                    f"Step {key[1]} of episode {key[0]!r} has no decision with this agent, or it "
                    "is past the agent's retention. Report only steps that were decided.",
                )
            was_late = decision.reward_late or decision.following_late
            status = outcomes.report(self.problem, decision, transition, self.now)
        except Refusal as refusal:
            return refusal
        if status != "duplicate":
            self.counters.late += status == "late" and not was_late
            if decision.deadline is None:
                self._learn_unless_waiting(decision, changes)
            self._note(decision, changes)
        return status

    def _learn_unless_waiting(self, decision: Decision, changes: Changes) -> None:
        """One that waits for its next step is learned when that is decided."""
        next_step = None
        if outcomes.needs_next_step(self.problem, decision):
            next_step = self.decisions.get((decision.episode, decision.step + 1))
            if next_step is None and not decision.truncated:
                return
        self._learn(decision, next_step, changes)

    def forget_finished(self) -> int:
        """Drops the decisions that are learned and of no open episode. Returns their number."""
        before = len(self.decisions)
        self.decisions = {
            key: each
            for key, each in self.decisions.items()
            if each.learned_at is None or each.episode in self.episodes
        }
        self.begun &= {episode for episode, _ in self.decisions}
        return before - len(self.decisions)

    def due(self) -> list[Decision]:
        """The decisions whose deadline has passed and that are not learned yet."""
        return [
            decision
            for decision in self.decisions.values()
            if decision.learned_at is None and (decision.deadline or self.now + 1) <= self.now
        ]

    def settle(
        self, due: Iterable[Decision], next_steps: Mapping[DecisionKey, Decision], changes: Changes
    ) -> None:
        """Learns those that are `due`, from what had arrived by their deadline."""
        for decision in due:
            self._learn(decision, next_steps.get((decision.episode, decision.step + 1)), changes)
            self._note(decision, changes)

    def _learn(self, decision: Decision, next_step: Decision | None, changes: Changes) -> None:
        outcomes.learn(self.problem, decision, next_step, self.now)
        self.counters.learned += 1
        self.counters.pending -= 1
        if self.problem.fits_features:
            decision.learned_number = self.counters.learned
        changes.learned.append(decision)

    def _note(self, decision: Decision, changes: Changes) -> None:
        changes.reported[decision.episode, decision.step] = decision
        if self.problem.horizon > 1 and outcomes.ends_episode(self.problem, decision):
            changes.ended.add(decision.episode)
            self.episodes.pop(decision.episode, None)


def _awaits_next_step(decision: Decision) -> bool:
    """Nothing else keeps a reported outcome with no deadline from being learned."""
    return decision.learned_at is None and decision.deadline is None and decision.reward is not None
