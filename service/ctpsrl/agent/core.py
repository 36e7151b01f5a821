"""Evidence and settings in, actions out."""

import copy
import os
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from ctpsrl import limits
from ctpsrl.agent.masks import MaskCount
from ctpsrl.agent.records import Counters, Plan, Policy, Ranking, Source, allowed_actions
from ctpsrl.agent.settings import AgentSettings
from ctpsrl.causal.bounds import Evidence
from ctpsrl.causal.values import safe_ranking
from ctpsrl.learning import Learner, Mask, Method, Release

# Packing and storing one entry of a policy.
_SECONDS_PER_STORED_ENTRY = 3e-8

# For agents without a seed. Asking the system for each would cost as much as the draw. Workers
# that are forked with a loaded agent must not all explore alike.
_seeds = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_seeds.seed)


class Agent:
    """A posterior on one version of the bounds, and the plans that come from it.

    Live outcomes go in through `learner`. It is not for two threads at once. `settings` may be
    replaced by others of the same datasets, confidence and method. `method` overrides theirs, so
    that a benchmark can switch parts of the prior off.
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
        seed, first = self.settings.seed, counters.draws
        if seed is None:
            seed = _seeds.getrandbits(63)
        else:
            counters.draws += len(observations)
        if self.evidence.shape.horizon > 1:
            numbers = range(first, first + len(observations))
            return [self.draw_policy(np.random.default_rng([seed, n])) for n in numbers]
        rankings, doubted = self.learner.rank(observations, seed, first)
        return [
            Ranking(ranking, _source(doubt), self.bounds_version)
            for ranking, doubt in zip(rankings, doubted, strict=True)
        ]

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
