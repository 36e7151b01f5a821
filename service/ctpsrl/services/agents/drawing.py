"""Where a new episode's ranking of actions comes from: its own draw, a shared one, or safety."""

import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ctpsrl import limits
from ctpsrl.learning import Draw
from ctpsrl.services.agents.syncing import News
from ctpsrl.services.context import Context
from ctpsrl.services.runtime.metrics import DRAWS
from ctpsrl.store.episodes import Policy

# Packing and storing one entry of a policy.
_SECONDS_PER_STORED_ENTRY = 3e-8


class Choice(NamedTuple):
    """The actions for one step and observation, best first."""

    ranking: Sequence[int]
    source: str
    bounds_version: int


def choice_of(policy: Policy, step: int, observation: int) -> Choice:
    return Choice(policy.ranking[step, observation].tolist(), policy.source, policy.bounds_version)


def _source(doubted: bool) -> str:
    return "doubt" if doubted else "posterior"


class Drawer:
    """Draws for one batch of decisions. No transaction is open while it works."""

    def __init__(self, context: Context, news: News, known_at: float) -> None:
        self._context = context
        self._mind = context.mind(news.agent)
        self._belief = self._mind.absorb(news)
        self._settings = news.settings
        self._shape = news.contents.problem.shape
        self._known_at = known_at
        self._draws_before = news.agent.draws
        self._fresh_each = self._settings.mode == "learn" and self._settings.max_staleness == 0
        self.draws = 0

    def require_affordable(self, episodes: int) -> None:
        shape, cost = self._shape, self._belief.learner.draw_cost(1)
        if shape.horizon > 1:
            cost += shape.pairs * shape.horizon * _SECONDS_PER_STORED_ENTRY
        if self._fresh_each and episodes > 1:
            remedy = "Begin fewer episodes in one batch, or set `max_staleness`."
            limits.require_affordable(f"Drawing for {episodes:,} episodes", cost * episodes, remedy)

    def policies(self, count: int) -> list[Policy]:
        if self._settings.mode == "safe":
            return [self._belief.safe_policy] * count
        if self._fresh_each:
            return [self._draw(self._next_generator()) for _ in range(count)]
        shared = self._belief.shared.fresh(
            self._settings.max_staleness,
            self._known_at,
            self._draw_aside,
            self._context.background,
        )
        return random.choices(shared, k=count)

    def choices(self, observations: list[int]) -> list[Choice]:
        """At horizon 1. A fresh draw covers only the observation asked about."""
        if not self._fresh_each:
            policies = self.policies(len(observations))
            return [choice_of(p, 0, o) for p, o in zip(policies, observations, strict=True)]
        seed, first = self._settings.seed, self._draws_before + self.draws
        if seed is None:
            seed = random.getrandbits(63)
        else:
            self.draws += len(observations)
        version = self._belief.bounds.version
        with self._mind.steady():
            drawn = zip(*self._belief.learner.rank(observations, seed, first), strict=True)
        choices = [Choice(ranking, _source(doubt), version) for ranking, doubt in drawn]
        DRAWS.inc(len(observations))
        return choices

    def _draw(self, generator: np.random.Generator) -> Policy:
        with self._mind.steady():
            return self._policy(self._belief.learner.draw(generator))

    def _draw_aside(self) -> Policy:
        """From a copy, so that the decisions that share older draws do not wait for this one."""
        with self._mind.steady():
            learner = self._belief.learner.copy()
        return self._policy(learner.draw(np.random.default_rng()))

    def _policy(self, draw: Draw) -> Policy:
        DRAWS.inc()
        return Policy.of(draw.ranking, _source(draw.doubted), self._belief.bounds.version)

    def _next_generator(self) -> np.random.Generator:
        if self._settings.seed is None:
            return np.random.default_rng()
        self.draws += 1
        return np.random.default_rng([self._settings.seed, self._draws_before + self.draws - 1])
