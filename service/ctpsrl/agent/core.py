"""Evidence and settings in, actions out."""

import copy
import os
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from ctpsrl import limits
from ctpsrl.agent.features import values_of
from ctpsrl.agent.fitted import Fitted
from ctpsrl.agent.masks import MaskCount
from ctpsrl.agent.questions import Question
from ctpsrl.agent.records import Counters, Plan, Policy, Ranking, Source, allowed_actions
from ctpsrl.agent.settings import AgentSettings
from ctpsrl.causal.bounds import Evidence
from ctpsrl.causal.values import safe_ranking
from ctpsrl.learning import Learner, Mask, Method, Release
from ctpsrl.problem import Definition

# Packing and storing one entry of a policy.
_SECONDS_PER_STORED_ENTRY = 3e-8
# A draw with features goes once through the factor of its posterior.
_SECONDS_PER_FACTOR_ENTRY = 3e-10

# For agents without a seed. Asking the system for each would cost as much as the draw. Workers
# that are forked with a loaded agent must not all explore alike.
_seeds = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_seeds.seed)


class Agent:
    """A posterior on one version of the bounds, and the plans that come from it.

    Live outcomes go in through `learner`. It is not for two threads at once. `settings` may be
    replaced by others of the same datasets, confidence and method. `method` overrides theirs, so
    that a benchmark can switch parts of the prior off. Once given `use_features`, it draws from
    `fitted` and not from `learner`.
    """

    def __init__(
        self,
        evidence: Evidence,
        settings: AgentSettings,
        bounds_version: int = 0,
        released: Iterable[Release] = (),
        method: Method | None = None,
    ) -> None:
        self.evidence = evidence
        self.settings = settings
        self.bounds_version = bounds_version
        method = method or settings.method
        self.learner = Learner(evidence, method, released if method.guard else ())
        self._masks: dict[int, dict[int, Mask]] = defaultdict(dict)
        self._safe: Policy | None = None
        self.fitted: Fitted | None = None
        self._problem: Definition | None = None

    def use_features(self, problem: Definition, fitted: Fitted) -> None:
        self._problem, self.fitted = problem, fitted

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

    def plans(self, observations: Sequence[int], counters: Counters) -> Sequence[Plan]:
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
        return [
            Ranking(ranking, _source(doubt), self.bounds_version)
            for ranking, doubt in zip(rankings, doubted, strict=True)
        ]

    def plans_for(self, questions: Sequence[Question], counters: Counters) -> Sequence[Plan]:
        """As `plans`, and by the questions' features if the problem has any."""
        observations = [question.observation for question in questions]
        if self.fitted is None or self._problem is None:
            return self.plans(observations, counters)
        if self.settings.mode == "safe":
            return self.safe_rankings(questions)
        cases = self.fitted.cases(self._problem, observations, [q.features for q in questions])
        rankings = self.fitted.learner.rank(cases, *self._streams(len(cases), counters)).actions
        # The learner may already have an action that was declared after these were asked.
        known = rankings[rankings < len(self._problem.actions)].reshape(len(cases), -1)
        return [Ranking(each, "posterior", self.bounds_version) for each in known.tolist()]

    def safe_rankings(self, questions: Sequence[Question]) -> list[Ranking]:
        """By segment, or by label until the segments are learned."""
        observations = [question.observation for question in questions]
        if self.fitted is None or self.fitted.safe is None or self._problem is None:
            return [self.safe_policy.at(0, observation) for observation in observations]
        cases = [values_of(question.features) for question in questions]
        rankings = self.fitted.safe.rank(self._problem, observations, cases)
        return [Ranking(each, "safe", self.bounds_version) for each in rankings.tolist()]

    def _streams(self, draws: int, counters: Counters) -> tuple[int, int]:
        """The seed, and the number of the first draw."""
        seed, first = self.settings.seed, counters.draws
        if seed is None:
            return _seeds.getrandbits(63), first
        counters.draws += draws
        return seed, first

    def draw_policy(self, generator: np.random.Generator) -> Policy:
        draw = self.learner.draw(generator)
        return Policy(draw.ranking, _source(draw.doubted), self.bounds_version)

    @property
    def safe_policy(self) -> Policy:
        if self._safe is None or self._safe.bounds_version != self.bounds_version:
            self._safe = Policy(safe_ranking(self.evidence), "safe", self.bounds_version)
        return self._safe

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
        return other


def _source(doubted: bool) -> Source:
    return "doubt" if doubted else "posterior"
