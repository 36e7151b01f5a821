"""Draw a plan from the posterior for each new episode in a batch."""

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ctpsrl.agent.decision_maker import DecisionMaker
from ctpsrl.agent.decision_requests import DecisionContext
from ctpsrl.agent.launch.assignment import draws_for_each, plans_with_votes
from ctpsrl.agent.records import Counters, Plan
from ctpsrl.app.agents.cache import CachedAgent, LoadedAgent
from ctpsrl.app.context import Context
from ctpsrl.learners.base import Policy

# Draws that take this long are worth the cost of copying the posterior to a worker process.
_LONG_SECONDS = 0.05


def draws_for_every_episode(loaded: LoadedAgent) -> bool:
    """Return whether each episode needs a posterior draw of its own."""
    settings = loaded.configuration.settings
    if settings.mode == "safe":
        return False
    return not (settings.max_staleness and loaded.maker.learner.shares_draws)


def draw_plans(
    context: Context,
    cached: CachedAgent,
    loaded: LoadedAgent,
    contexts: Sequence[DecisionContext],
    counters: Counters,
    read_at: float,
) -> Sequence[Plan]:
    """Return a plan for each context. The caller holds `cached.lock`.

    `read_at` is the `time.monotonic()` before the agent was read from the storage.
    """
    settings, maker = loaded.configuration.settings, loaded.maker
    if settings.max_staleness and settings.mode == "learn" and not draws_for_every_episode(loaded):
        draw = partial(_from_shared_draws, context, cached, loaded, counters, read_at)
    else:
        if context.count and settings.mode == "learn":
            context.count("draws", len(contexts) * draws_for_each(settings, loaded.problem.horizon))
        draw = partial(_from_own_draws, context, maker, counters)
        if not settings.min_probability:
            return draw(contexts)
    return plans_with_votes(settings, loaded.problem.horizon, contexts, draw)


def _from_own_draws(
    context: Context, maker: DecisionMaker, counters: Counters, contexts: Sequence[DecisionContext]
) -> Sequence[Plan]:
    is_tabular = maker.evidence.shape.horizon > 1 and maker.learner.shares_draws
    draws_policies = is_tabular and maker.settings.mode == "learn"
    if not draws_policies or len(contexts) * maker.seconds_per_draw < _LONG_SECONDS:
        return maker.plans_for(contexts, counters)
    plans, counters.draws = context.offload(_plans_and_count, maker, counters, contexts)
    return plans


def _plans_and_count(
    maker: DecisionMaker, counters: Counters, contexts: Sequence[DecisionContext]
) -> tuple[Sequence[Plan], int]:
    return maker.plans_for(contexts, counters), counters.draws


def _from_shared_draws(
    context: Context,
    cached: CachedAgent,
    loaded: LoadedAgent,
    counters: Counters,
    read_at: float,
    contexts: Sequence[DecisionContext],
) -> Sequence[Plan]:
    maker = loaded.maker

    def draw(source: DecisionMaker) -> Policy:
        if context.count:
            context.count("draws", 1)
        drawn = source.learner.draw_policy(np.random.default_rng(), source.bounds_version, contexts)
        return drawn if source.budget else replace(drawn, values=None)

    def draw_in_background() -> Policy:
        # Drawing from a copy lets other decisions go on with the older draws meanwhile.
        with cached.lock:
            copy = maker.copy()
        return draw(copy)

    pool, max_age = loaded.shared, maker.settings.max_staleness
    shared = pool.fresh(max_age, read_at, draw_in_background, context.background)
    chosen = random.choices(shared or [pool.add(read_at, draw(maker))], k=len(contexts))
    plans: Sequence[Plan] = chosen
    if loaded.problem.horizon == 1:
        plans = [policy.at(0, c.observation) for policy, c in zip(chosen, contexts, strict=True)]
    return maker.with_tests(plans, contexts, counters.learned, random.getrandbits(63), 0)
