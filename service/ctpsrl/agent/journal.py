"""An agent's decisions and open episodes, and the rules that make each count exactly once."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ctpsrl.agent import corrections, outcomes
from ctpsrl.agent.launch import arms
from ctpsrl.agent.outcomes import Recorded, Status, Transition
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
from ctpsrl.compiling import Flags
from ctpsrl.errors import Conflict, Invalid, NotFound, Refusal, Unavailable
from ctpsrl.problem import Definition


@dataclass(slots=True)
class Changes:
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

    problem: Definition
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
        if not episode or not question.fits(episode.policy):
            return None
        # Once some are retired, an action that the policy lacks may be the only one left.
        is_short = episode.policy.ranking.shape[2] < len(self.problem.actions)
        return None if is_short and self.settings.retired else episode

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
        if self.settings.retired:
            self._offered(question)
        if is_split or question.baseline is not None or self.settings.uses_baseline:
            return arms.baseline_of(self.problem, self.settings, question, is_split)
        return None

    def _offered(self, question: Question) -> frozenset[int] | None:
        """Those that the agent may serve. The baseline is the caller's own, and may be retired."""
        if not self.settings.retired:
            return question.offered
        offered = question.offered or frozenset(range(len(self.problem.actions)))
        if left := offered - self.settings.retired_actions(self.problem):
            return left
        if not self.traffic or question.fallback:
            return offered
        detail = "Every action that is allowed here is `retired`. Allow another, or bring one back."
        raise Invalid("all_retired", detail)

    def _require_safe_action(self, question: Question, offered: frozenset[int] | None) -> None:
        if self.servable is None or not self.traffic or question.fallback:
            return
        if not any(
            offered is None or a in offered
            for a in self.servable[question.observation].nonzero()[0]
        ):
            label = self.problem.label_of(question.observation)
            raise Conflict(
                "no_safe_action",
                f"In safe mode the agent goes by the logs. At {label!r} "
                "they have no allowed action, or live outcomes have refuted it. Give the agent a "
                "`default_action`, upload logs, or set `mode` to `learn`.",
            )

    def decide(
        self, question: Question, plans: Mapping[str, Plan], changes: Changes
    ) -> Decided | Refusal:
        """`plans` has one for each episode that `needing_plans` named."""
        if earlier := self.decisions.get(question.key):
            return self._replay(question, earlier, changes)
        (name, step), counters = question.key, self.counters
        episode = self._episode_for(question) if self.episodes else None
        try:
            baseline, offered = self._admit(question), self._offered(question)
            if self.servable is not None and not episode:
                self._require_safe_action(question, offered)
        except Refusal as refusal:
            return refusal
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
            arms.apply_floor(decision, offered, plan, self.settings)
        if ranking.expected is not None:
            decision.expected = ranking.expected[decision.action]
        if unit is not None:
            self.by_unit.setdefault(unit, []).append(decision)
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

    def record(self, transition: Transition, changes: Changes) -> Recorded | Refusal:
        try:
            decision, reward = self._decision_of(transition), transition.reward
            if reward is not None and not self.problem.reward.admits(reward):
                self._take_out_of_range(decision, reward, changes)
            if transition.correction is None:
                status = self._report(decision, transition, changes)
            else:
                status = self._correct(decision, transition.correction, reward, changes)
        except Refusal as refusal:
            return refusal
        return Recorded(decision.episode, decision.step, status)

    def _decision_of(self, transition: Transition) -> Decision:
        if transition.episode is not None:
            key = transition.episode, self.problem.step_of(transition.step)
            if decision := self.decisions.get(key):
                return decision
            subject = f"Step {key[1]} of episode {key[0]!r}"
        else:
            own = self.by_unit.get(transition.unit or "", ())
            if decision := outcomes.latest_of_unit(own, transition):
                return decision
            subject = f"The unit {transition.unit!r}"
            if own and transition.correction and transition.event:
                subject = f"The event {transition.event!r} of this unit"
        raise NotFound(
            "decision_not_found",
            f"{subject} has no decision with this agent, or it is past the agent's retention. "
            "Report only steps that were decided.",
        )

    def _take_out_of_range(self, decision: Decision, reward: float, changes: Changes) -> None:
        if self.settings.clip_rewards:
            return
        closest, then = self.problem.reward.closest(reward), ""
        if decision.deadline is not None and decision.reward is decision.learned_at is None:
            # At the deadline a large sale would otherwise be learned as no sale.
            self.counters.out_of_range += decision.default_reward != closest
            decision.default_reward = closest
            changes.reported[decision.episode, decision.step] = decision
            then = f" Unless it is sent again by its deadline, it is learned as {closest:.15g}."
        widen = "widen the problem's range or " * self.problem.reward.is_range
        raise Invalid(
            "reward_out_of_range",
            f"The reward is {reward:.15g}; it must be {self.problem.reward}. If it is right, "
            f"{widen}set `clip_rewards`.{then}",
        )

    def _report(self, decision: Decision, transition: Transition, changes: Changes) -> Status:
        was_late = decision.reward_late or decision.following_late
        taken = outcomes.override_of(self.problem, decision, transition)
        if transition.event is not None and decision.event not in (None, transition.event):
            detail = "This unit's decisions all have their rewards. To add to one, correct it."
            raise Conflict("outcome_conflict", detail)
        status: Status = "duplicate"
        if not outcomes.tells_only_the_action(transition):
            status = outcomes.report(self.problem, decision, transition, self.now)
        if status != "duplicate":
            self.counters.late += status == "late" and not was_late
            decision.event = decision.event or transition.event
            if decision.deadline is None:
                self._learn_unless_waiting(decision, changes)
            self._note(decision, changes)
        if taken is not None:
            # The outcome still counts for the action served: an override follows hidden causes.
            decision.taken = taken
            changes.reported[decision.episode, decision.step] = decision
        return "recorded" if taken is not None and status == "duplicate" else status

    def _correct(
        self, decision: Decision, number: int, reward: float | None, changes: Changes
    ) -> Status:
        if reward is None:
            raise Invalid("incomplete_transition", "A `correction` needs the right `reward`.")
        if not corrections.is_new(decision, number, reward):
            return "duplicate"
        key, earlier = (decision.episode, decision.step), decision.learned_reward
        correction = corrections.Correction(number, reward, self.now)
        if earlier is not None:
            decision.learned_reward = self.problem.reward.closest(reward)
            if not any(each is decision for each in changes.settled):
                self.counters.corrected = decision.corrected_number = self.counters.corrected + 1
                correction = correction._replace(serial=self.counters.corrected, earlier=earlier)
                changes.corrected.setdefault(key, (decision, earlier))
        corrections.append(decision, correction)
        changes.reported[key] = decision
        return "recorded"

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
        self.index_units()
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
