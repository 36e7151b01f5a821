"""An agent's decisions and open episodes, and the rules that make each count exactly once."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ctpsrl.agent import outcomes
from ctpsrl.agent.launch import arms
from ctpsrl.agent.outcomes import Status, Transition
from ctpsrl.agent.questions import Decided, Question
from ctpsrl.agent.records import (
    Arm,
    Counters,
    Decision,
    DecisionKey,
    OpenEpisode,
    Plan,
    Policy,
    allowed_text,
)
from ctpsrl.agent.settings import AgentSettings
from ctpsrl.causal.counts import END
from ctpsrl.errors import Conflict, NotFound, Refusal, Unavailable
from ctpsrl.problem import Definition


@dataclass(slots=True)
class Changes:
    """What some calls did to a journal, for whoever keeps it and the posterior.

    Decisions are `settled` once their outcome is final. Those of the agent's arm are `learned` too.
    """

    decided: list[Decision] = field(default_factory=list)
    started: dict[str, OpenEpisode] = field(default_factory=dict)
    reported: dict[DecisionKey, Decision] = field(default_factory=dict)
    fell_back: dict[DecisionKey, Decision] = field(default_factory=dict)
    settled: list[Decision] = field(default_factory=list)
    learned: list[Decision] = field(default_factory=list)
    ended: set[str] = field(default_factory=set)


@dataclass
class Journal:
    """The library keeps a whole one. The service reads the part that a batch touches.

    Above horizon 1, `begun` has the episodes with any decision, open or not. `salt` makes the
    arms of this agent's units unrelated to another's.
    """

    problem: Definition
    settings: AgentSettings
    counters: Counters
    now: float
    salt: str
    decisions: dict[DecisionKey, Decision] = field(default_factory=dict)
    episodes: dict[str, OpenEpisode] = field(default_factory=dict)
    begun: set[str] = field(default_factory=set)

    @property
    def traffic(self) -> float:
        return 0.0 if self.counters.halted else self.settings.traffic

    def needing_plans(self, questions: Iterable[Question]) -> dict[str, Question]:
        """The episodes that need a draw, each with the question at which it first does."""
        needing: dict[str, Question] = {}
        for question in questions:
            if question.key not in self.decisions and not self._episode_for(question):
                try:
                    self._admit(question)
                except Refusal:
                    continue
                needing.setdefault(question.key[0], question)
        return needing

    def is_replay(self, question: Question) -> bool:
        """Whether it can be answered with no change."""
        earlier = self.decisions.get(question.key)
        return earlier is not None and (not question.fallback or earlier.source == "fallback")

    def _episode_for(self, question: Question) -> OpenEpisode | None:
        episode = self.episodes.get(question.key[0])
        return episode if episode and question.fits(episode.policy) else None

    def _admit(self, question: Question) -> int | None:
        """The baseline of a new decision, or its refusal."""
        (name, step), is_split = question.key, self.traffic < 1 or question.fallback
        if episode := self.episodes.get(name):
            is_split = episode.traffic is not None or not self.traffic or question.fallback
            if question.unit not in (None, episode.unit):
                detail = f"Episode {name!r} began with another `unit`. Leave it out after that."
                raise Conflict("decision_conflict", detail)
        elif name in self.begun:
            for earlier in filter(None, (self.decisions.get((name, k)) for k in range(step))):
                if earlier.following == END:
                    detail = f"Episode {name!r} terminated at step {earlier.step}. Begin a new one."
                    raise Conflict("episode_ended", detail)
        if is_split or question.baseline is not None:
            return arms.baseline_of(self.problem, self.settings, question, is_split)
        return None

    def decide(
        self, question: Question, plans: Mapping[str, Plan], changes: Changes
    ) -> Decided | Refusal:
        """`plans` has one for each episode that `needing_plans` named."""
        if earlier := self.decisions.get(question.key):
            return self._replay(question, earlier, changes)
        (name, step), offered, counters = question.key, question.offered, self.counters
        try:
            baseline = self._admit(question)
        except Refusal as refusal:
            return refusal
        episode = self._episode_for(question) if self.episodes else None
        if not episode and name not in plans:
            return Unavailable("overtaken", "The agent's settings changed just now. Try again.")
        terms: AgentSettings | OpenEpisode
        if self.problem.horizon == 1:
            plan, terms, unit = plans[name], self.settings, question.unit
            arm, traffic = self._assign(unit)
            counters.episodes += 1
        else:
            terms = episode or self._start(question, plans[name], changes)
            plan, traffic, unit = terms.policy, terms.traffic, terms.unit
            arm = terms.arm if self.traffic else "baseline"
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
        decision.features, decision.traffic = question.features, traffic
        decision.unit, decision.baseline = unit, question.baseline
        if self.settings.min_probability:
            arms.apply_floor(decision, question, plan, self.settings)
        if baseline is not None and question.fallback:
            arms.fall_back(decision, baseline)
        elif baseline is not None and arm == "baseline":
            arms.serve_baseline(decision, baseline)
        changes.decided.append(decision)
        if step and (before := self.decisions.get((name, step - 1))) and _awaits_next_step(before):
            self._learn(before, decision, changes)
            changes.reported[name, step - 1] = before
        return self._answer(decision, replayed=False)

    def _assign(self, unit: str | None) -> tuple[Arm, float | None]:
        if (traffic := self.traffic) == 1:
            return "agent", None
        number = self.counters.episodes
        return arms.arm_of(self.salt, self.settings.seed, unit, number, traffic), traffic

    def _start(self, question: Question, policy: Plan, changes: Changes) -> OpenEpisode:
        """One that only needs a new policy, for a label that was appended, stays in its arm."""
        assert isinstance(policy, Policy)
        name, settings = question.key[0], self.settings
        expires_at = self.now + settings.episode_timeout
        episode = OpenEpisode(policy, expires_at, settings.reward_window, settings.default_reward)
        if earlier := self.episodes.get(name):
            episode.arm, episode.traffic, episode.unit = earlier.arm, earlier.traffic, earlier.unit
        else:
            episode.unit, (episode.arm, episode.traffic) = (
                question.unit,
                self._assign(question.unit),
            )
        self.episodes[name] = changes.started[name] = episode
        return episode

    def _replay(self, question: Question, earlier: Decision, changes: Changes) -> Decided | Refusal:
        label_of = self.problem.label_of
        if label_of(earlier.observation) != label_of(question.observation):
            differs = "another observation"
        elif earlier.allowed != allowed_text(question.allowed):
            differs = "other allowed actions"
        elif earlier.features != question.features:
            differs = "other features"
        elif earlier.baseline != question.baseline:
            differs = "another baseline"
        elif question.unit not in (None, earlier.unit):
            differs = "another unit"
        elif self.is_replay(question):
            return self._answer(earlier, replayed=True)
        elif question.baseline is None or earlier.learned_at is not None:
            detail = "A `fallback` needs its `baseline`, and must come before its outcome is final."
            return Conflict("decision_conflict", detail)
        else:
            arms.fall_back(earlier, question.baseline)
            changes.fell_back[question.key] = earlier
            return self._answer(earlier, replayed=False)
        return Conflict(
            "decision_conflict",
            f"Step {earlier.step} of episode {earlier.episode!r} was decided for {differs}. "
            "Ask as before, or use a new step or episode.",
        )

    def _answer(self, decision: Decision, replayed: bool) -> Decided:
        observation = self.problem.label_of(decision.observation)
        action, recommended = self.problem.actions[decision.action], decision.recommended
        return Decided(
            decision.episode,
            decision.step,
            observation,
            action,
            decision.action,
            replayed,
            decision.arm,
            action if recommended is None else self.problem.actions[recommended],
            decision.probability,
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
            taken = outcomes.override_of(self.problem, decision, transition)
            status: Status = "duplicate"
            if not outcomes.tells_only_the_action(transition):
                status = outcomes.report(self.problem, decision, transition, self.now)
        except Refusal as refusal:
            return refusal
        if status != "duplicate":
            self.counters.late += status == "late" and not was_late
            if decision.deadline is None:
                self._learn_unless_waiting(decision, changes)
            self._note(decision, changes)
        if taken is not None:
            # The outcome still counts for the action served: an override follows hidden causes.
            decision.taken, changes.reported[key] = taken, decision
        return "recorded" if taken is not None and status == "duplicate" else status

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

    def _note(self, decision: Decision, changes: Changes) -> None:
        changes.reported[decision.episode, decision.step] = decision
        if self.problem.horizon > 1 and outcomes.ends_episode(self.problem, decision):
            changes.ended.add(decision.episode)
            self.episodes.pop(decision.episode, None)


def _awaits_next_step(decision: Decision) -> bool:
    """Nothing else keeps a reported outcome with no deadline from being learned."""
    return decision.learned_at is None and decision.deadline is None and decision.reward is not None
