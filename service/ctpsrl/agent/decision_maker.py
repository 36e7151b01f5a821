"""Evidence and settings in, actions out."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Self

import numpy as np

from ctpsrl.agent.decision_requests import DecisionContext
from ctpsrl.agent.feature_model import FittedModel
from ctpsrl.agent.features import values_of
from ctpsrl.agent.masks import MaskCount
from ctpsrl.agent.records import Counters, Plan, Policy, Ranking, allowed_actions
from ctpsrl.agent.safe_mode import SafeMode
from ctpsrl.domain import limits
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.bounds import Evidence
from ctpsrl.inference.counts import Counts
from ctpsrl.jit import Flags
from ctpsrl.learners.change_detection import NO_PICK, ChangeDetectors
from ctpsrl.learners.random_streams import uniform_for, unseeded
from ctpsrl.learners.tabular import LearnerOptions, Mask, Release, TabularLearner
from ctpsrl.learners.tabular.baseline_learner import BaselineLearner

# Packing and storing one entry of a policy.
_SECONDS_PER_STORED_ENTRY = 3e-8
# A draw with features goes once through the factor of its posterior.
_SECONDS_PER_FACTOR_ENTRY = 3e-10

_PICKING, _RECHECKING = 1, 2


def _options_of(settings: AgentSettings) -> LearnerOptions:
    return LearnerOptions(settings.prior, settings.guard, settings.doubt, settings.adaptive_doubt)


def learner_options(settings: AgentSettings, problem: ProblemSpec) -> LearnerOptions:
    """With features, an action is served where it suits. Its live mean may then pass bounds
    that are true of all cases, so the guard cannot judge them."""
    return LearnerOptions(guard=False) if problem.fits_features else _options_of(settings)


class DecisionMaker:
    """A posterior on one version of the bounds, and the plans that come from it.

    It is not for two threads at once. `configure` takes other settings of the same datasets,
    confidence, method and use of the baseline. `method` overrides theirs, so that a benchmark can
    switch parts of the prior off. Once it has a `fitted` model of the features, it draws from that
    and not from `learner`.
    """

    def __init__(
        self,
        evidence: Evidence,
        settings: AgentSettings,
        bounds_version: int = 0,
        released: Iterable[Release] = (),
        method: LearnerOptions | None = None,
    ) -> None:
        self.evidence = evidence
        self.settings = settings
        self.bounds_version = bounds_version
        method = method or _options_of(settings)
        self.learner = TabularLearner(evidence, method, released if method.guard else ())
        self._masks: dict[int, dict[int, Mask]] = defaultdict(dict)
        self.picks: BaselineLearner | None = None
        if settings.uses_baseline:
            self.picks = BaselineLearner(evidence, method, settings.baseline_dataset)
        self.watches = ChangeDetectors(evidence.shape)
        self.retired: frozenset[int] = frozenset()
        self.fitted: FittedModel | None = None
        self._problem: ProblemSpec | None = None
        self._default: int | None = None
        self._safety: SafeMode | None = None

    def configure(self, problem: ProblemSpec, settings: AgentSettings) -> None:
        """`problem` is as agents see it."""
        self._problem, self.settings, default = problem, settings, settings.default_action
        self._default = None if default is None else problem.actions.find(default)
        self.watches.fit(problem.shape, problem.fits_features)
        if (retired := settings.retired_actions(problem)) != self.retired:
            self.retired = retired
            self.learner.retire(retired)

    def update(self, counts: Counts, *, adds: bool) -> None:
        """Adds to the live counts, or replaces the totals of these cells."""
        (self.learner.add_live if adds else self.learner.set_live)(counts)
        if self.picks:
            self.picks.update(counts, adds)

    def set_masks(self, counts: Sequence[MaskCount]) -> None:
        """Replaces the totals of these slots."""
        for each in counts:
            mask = Mask(allowed_actions(each.allowed), each.seen)
            self._masks[each.observation][each.slot] = mask
        for observation in {each.observation for each in counts}:
            seen = [mask for _, mask in sorted(self._masks[observation].items())]
            if any(mask.allowed is not None for mask in seen):
                self.learner.set_masks(observation, seen)

    @property
    def released(self) -> frozenset[Release]:
        """The pairs whose logs the next draw will leave out. Looking changes nothing."""
        return self.learner.released | self.learner.refuted()

    def plans(
        self, observations: Sequence[int], counters: Counters, picks: Sequence[int] | None = None
    ) -> Sequence[Plan]:
        """For episodes that begin at these observations, each from a draw of its own.

        With a seed, a draw's random numbers depend on `counters.draws` alone, which it advances.
        So neither batching nor a restart changes an action.
        """
        self.learner.apply_guard()
        if self.settings.mode == "safe":
            return [self.safe_policy] * len(observations)
        seed, first = self._streams(len(observations), counters)
        if self.evidence.shape.horizon > 1:
            numbers = range(first, first + len(observations))
            return [self.draw_policy(np.random.default_rng([seed, n])) for n in numbers]
        rankings, doubted = self.learner.rank(observations, seed, first)
        plans = [Ranking(ranking, "posterior", self.bounds_version) for ranking in rankings]
        for plan in compress(plans, doubted):
            plan.source = "doubt"
        if self.picks and picks:
            self.picks.learner.apply_guard()
            for k, (observation, pick) in enumerate(zip(observations, picks, strict=True)):
                if uniform_for(seed, first + k, _PICKING) < self.picks.chance_to_matter(
                    observation
                ):
                    place = self.picks.place(observation, pick)
                    [plans[k].actions], _ = self.picks.learner.rank([place], seed, first + k)
                    plans[k].source = "pick"
        self.recheck(plans, observations, counters.seen(bool(picks)), (seed, first), picks)
        return plans

    def recheck(
        self,
        plans: Sequence[Ranking],
        observations: Sequence[int],
        learned: int,
        streams: tuple[int, int],
        picks: Sequence[int] | None = None,
    ) -> None:
        """Now and then puts first an action that has been neglected, in case it has improved."""
        if not (self.settings.guard and self.settings.doubt):
            return
        seed, first = streams
        for k, plan in enumerate(plans):
            luck, pick = uniform_for(seed, first + k, _RECHECKING), picks[k] if picks else NO_PICK
            action = self.watches.recheck(observations[k], pick, learned, luck)
            if action is not None and action != plan.actions[0] and action in plan.actions:
                plan.actions = [action, *(each for each in plan.actions if each != action)]
                plan.source = "recheck"

    def plans_for(self, questions: Sequence[DecisionContext], counters: Counters) -> Sequence[Plan]:
        """As `plans`, and by the questions' features if the problem has any."""
        observations = [question.observation for question in questions]
        if self.fitted is None or self._problem is None:
            picks = [question.baseline or 0 for question in questions] if self.picks else None
            return self.plans(observations, counters, picks)
        if self.settings.mode == "safe":
            return self.safe_rankings(questions)
        cases = self.fitted.cases(self._problem, observations, [q.features for q in questions])
        streams = self._streams(len(cases), counters)
        rankings, _, means = self.fitted.learner.rank(cases, *streams)
        # The learner may already have an action that was declared after these were asked.
        known = rankings[rankings < len(self._problem.actions)].reshape(len(cases), -1)
        plans = [
            Ranking(each, "posterior", self.bounds_version, expected)
            for each, expected in zip(
                known.tolist(), self.fitted.rewards(self._problem, means), strict=True
            )
        ]
        self.recheck(plans, observations, counters.learned, streams)
        return plans

    def safe_rankings(self, questions: Sequence[DecisionContext]) -> list[Ranking]:
        """By segment, or by label until the segments are learned."""
        observations = [question.observation for question in questions]
        if self.fitted is None or self.fitted.safe is None or self._problem is None:
            return [self.safe_policy.at(0, observation) for observation in observations]
        cases = [values_of(question.features) for question in questions]
        rankings = self.fitted.safe.rank(self._problem, observations, cases)
        rankings = self.safety.reordered(rankings, observations)
        return [Ranking(each, "safe", self.bounds_version) for each in rankings.tolist()]

    def _streams(self, draws: int, counters: Counters) -> tuple[int, int]:
        """The seed, and the number of the first draw."""
        seed, first = self.settings.seed, counters.draws
        if seed is None:
            return unseeded.getrandbits(63), first
        counters.draws += draws
        return seed, first

    def draw_policy(self, generator: np.random.Generator) -> Policy:
        draw = self.learner.draw(generator)
        return Policy(draw.ranking, "doubt" if draw.doubted else "posterior", self.bounds_version)

    @property
    def safety(self) -> SafeMode:
        basis = self.bounds_version, self.learner.released, self._default
        if self._safety is None or self._safety.basis != basis:
            self._safety = SafeMode(self.evidence, *basis)
        return self._safety

    @property
    def safe_policy(self) -> Policy:
        return self.safety.policy

    @property
    def servable(self) -> Flags | None:
        """In safe mode, the (observations, actions) that it may serve."""
        return self.safety.servable if self.settings.mode == "safe" else None

    def require_affordable(self, episodes: int) -> None:
        shape, cost = self.evidence.shape, self.learner.draw_cost(1)
        if self.fitted is not None:
            cost = self.fitted.learner.factor.own.size * _SECONDS_PER_FACTOR_ENTRY
        if shape.horizon > 1:
            cost += shape.pairs * shape.horizon * _SECONDS_PER_STORED_ENTRY
        remedy = "Begin fewer episodes in one batch, or set `max_staleness`."
        limits.require_affordable(f"Drawing for {episodes:,} episodes", cost * episodes, remedy)

    def copy(self) -> Self:
        """As it will be at the next draw. Drawing from the copy leaves this one as it is."""
        other = copy.copy(self)
        other.learner, other._masks = self.learner.copy(), copy.deepcopy(self._masks)
        other.learner.apply_guard()
        other.picks = copy.deepcopy(self.picks)
        return other
