"""Plans for the episodes that a batch begins. No transaction is open meanwhile."""

import random
from collections.abc import Mapping, Sequence

import numpy as np

from ctpsrl.agent.decision_requests import DecisionContext
from ctpsrl.agent.launch.assignment import draws_for_each
from ctpsrl.agent.records import Counters, Plan, Policy
from ctpsrl.app.agents.cache import Update
from ctpsrl.app.context import Context
from ctpsrl.app.runtime.batcher import TURN_ITEMS, TooMuch
from ctpsrl.app.runtime.metrics import DRAWS
from ctpsrl.domain.errors import Refusal

_TURN_POLICY_ENTRIES = 10**6


def _shares_draws(update: Update) -> bool:
    is_by_case = update.contents.problem.fits_features or update.settings.uses_baseline
    return bool(update.settings.max_staleness) and not is_by_case


def too_costly(update: Update, episodes: Mapping[int, int]) -> dict[int, Refusal]:
    """The refusals of the calls that would draw for too long. `episodes` is by call."""
    refusals: dict[int, Refusal] = {}
    if update.settings.mode == "learn" and not _shares_draws(update) and episodes:
        with update.owner.current(update, adopts=True) as agent:
            for call, count in episodes.items():
                try:
                    agent.require_affordable(
                        count * draws_for_each(agent.settings, agent.evidence.shape.horizon)
                    )
                except Refusal as refusal:
                    refusals[call] = refusal
    return refusals


def require_short_turn(update: Update, items: int, episodes: int) -> None:
    """Raises `TooMuch` if one transaction would have too many decisions or policies to store."""
    shape, most = update.contents.problem.shape, TURN_ITEMS
    if shape.horizon > 1 and update.settings.mode == "learn" and not _shares_draws(update):
        policies = max(_TURN_POLICY_ENTRIES // (shape.pairs * shape.horizon), 1)
        most = min(most, policies) if episodes > policies else most
    if items > most:
        raise TooMuch(most)


def draw_plans(
    context: Context,
    update: Update,
    questions: Sequence[DecisionContext],
    counters: Counters,
    known_at: float,
) -> Sequence[Plan]:
    """`known_at` is the `time.monotonic()` before `update` was read."""
    cached, settings = update.owner, update.settings
    with cached.current(update, adopts=True) as agent:
        if settings.mode == "safe" or not _shares_draws(update):
            DRAWS.inc(0 if settings.mode == "safe" else len(questions))
            plans, update.servable = agent.plans_for(questions, counters), agent.servable
            return plans

    def draw_aside() -> Policy:
        """From a copy, so that the decisions that share older draws do not wait for this one."""
        with cached.current(update) as agent:
            copy = agent.copy()
        DRAWS.inc()
        return copy.draw_policy(np.random.default_rng())

    assert update.loaded is not None
    pool = update.loaded.shared
    shared = pool.fresh(settings.max_staleness, known_at, draw_aside, context.background)
    chosen = random.choices(shared, k=len(questions))
    if agent.evidence.shape.horizon > 1:
        return chosen
    observations = [question.observation for question in questions]
    rankings = [policy.at(0, o) for policy, o in zip(chosen, observations, strict=True)]
    agent.recheck(rankings, observations, counters.learned, (random.getrandbits(63), 0))
    return rankings
