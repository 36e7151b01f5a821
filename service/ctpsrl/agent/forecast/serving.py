"""The share of each case's episodes that gets each action, under an agent's settings."""

from collections.abc import Sequence

import numpy as np

from ctpsrl.agent.decision_maker import DecisionMaker
from ctpsrl.agent.forecast.situation import Situation
from ctpsrl.agent.forecast.worlds import Audience
from ctpsrl.domain.action_limit import Budget
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.inference.arrays import ratio
from ctpsrl.jit import Flags, Floats, Integers
from ctpsrl.learners import change_detection, doubt
from ctpsrl.learners.base import Case

# About this many posterior draws give the shares for one stretch of a launch.
DRAWS = 400
PRICE_STEPS = 24


def offered_actions(situation: Situation, cases: Sequence[Case]) -> Flags:
    """Return the actions (cases, actions) that are available, allowed and not retired."""
    offered = situation.problem.shape.available[[case.observation for case in cases]]
    for own, case in zip(offered, cases, strict=True):
        if case.offered and own[list(case.offered)].any():
            own &= np.isin(np.arange(len(own)), list(case.offered))
    in_use = offered & ~np.isin(np.arange(offered.shape[1]), list(situation.agent.retired))
    return np.where(in_use.any(axis=1, keepdims=True), in_use, offered)


def safe_scores(agent: DecisionMaker, cases: Sequence[Case]) -> Floats | None:
    """Return the scores by which safe mode serves, or None if the agent is not in it."""
    if agent.settings.mode != "safe":
        return None
    return np.asarray(
        agent.evidence.shape.sign * agent.safe_values(cases, agent.safe_rankings(cases))
    )


def cases_to_draw(audience: Audience) -> Integers:
    """Repeat each case in proportion to its share, and at least once."""
    repeats = np.ceil(DRAWS * audience.shares).astype(int)
    return np.repeat(np.arange(len(repeats)), repeats)


def served_shares(
    audience: Audience, cases: Integers, scores: Floats, floor: float, budget: Budget | None
) -> Floats:
    """Serve the best score of each draw, with a `floor` for every action, and within the budget.

    `cases` has the case of each draw. As in `agent.limit`, a price on the budget's use is taken
    from the scores. Cases that are indifferent at that price are split, so the budget is met.
    """
    offered = audience.offered
    count, actions = offered.shape
    floors = offered * np.minimum(floor, 1 / offered.sum(axis=1, keepdims=True))
    each = (1 - floors.sum(axis=1)) / np.bincount(cases, minlength=count)
    masked = np.where(offered[cases], scores, -np.inf)

    def at(prices: Floats | float) -> Floats:
        best = cases * actions + (masked - prices).argmax(axis=1)
        votes = np.bincount(best, minlength=offered.size).reshape(offered.shape)
        return np.asarray(floors + each.clip(0)[:, None] * votes)

    over = at(0.0)
    if budget is None or audience.shares @ over @ budget.usage <= budget.most:
        return over
    usage, steps = budget.usage, np.diff(np.unique(budget.usage))
    low, high = 0.0, 2 * (np.ptp(scores) or 1.0) / steps.min(initial=usage.max())
    within = at(high * usage)
    for _ in range(PRICE_STEPS):
        shares = at((price := (low + high) / 2) * usage)
        if audience.shares @ shares @ usage > budget.most:
            low, over = price, shares
        else:
            high, within = price, shares
    least, most = (float(audience.shares @ shares @ usage) for shares in (within, over))
    mix = min(max((budget.most - least) / (most - least), 0.0), 1.0) if most > least else 0.0
    return np.asarray(within + mix * (over - within))


def with_tests(
    settings: AgentSettings,
    shares: Floats,
    gaps: Floats,
    variance: float,
    fixed: Floats,
    learned: Floats,
    visits: Floats,
) -> Floats:
    """Add the routine tests of `learners.doubt`, at their mean rate.

    `gaps` is what each action loses, or infinity if it is not offered. `learned` counts its
    outcomes, and `visits` those that share a change detector with the case.

    The chance of a test is k times the visits since the action was last served. The waits then have
    a Rayleigh distribution, and a share sqrt(2 k / pi) of the visits are tests. An action that is
    served anyway needs fewer.
    """
    tuning, budget = doubt.TUNING, settings.doubt
    is_passed = np.isfinite(gaps) & (gaps > 0)
    squares = np.where(is_passed, gaps, 1.0) ** 2
    worth = is_passed * np.minimum(tuning.min_worth + variance / squares, tuning.max_worth)
    stale = worth * fixed**2 * np.exp(-learned * squares / (2 * (variance + squares)))
    hazard = visits / (visits + change_detection.TUNING.early_visits) ** 2
    growth = budget * (budget * stale + tuning.change_weight * worth * hazard)
    tests = np.sqrt(2 * growth / np.pi + shares**2) - shares
    if not settings.adaptive_doubt:
        tests += budget * stale / tuning.min_worth
    total = tests.sum(axis=1, keepdims=True)
    allowed = np.minimum(total, budget)
    return np.asarray((1 - allowed) * shares + tests * ratio(allowed, total))
