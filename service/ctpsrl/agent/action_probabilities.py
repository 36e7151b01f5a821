"""How likely an agent is to serve each action, estimated from draws that it does not use."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ctpsrl.agent.decision_maker import DecisionMaker
from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.pagination import Page, PageRequest
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.learners.tabular import TabularLearner
from ctpsrl.reports.pages import bytes_of_actions

_DEFAULT_DRAWS = 200
_LEAST_DEFAULT_DRAWS = 3


@dataclass(frozen=True)
class ActionOdds:
    """`value` is the posterior mean of the return from here; 90% of the posterior lies within
    `value_lower` and `value_upper`."""

    action: str
    probability: float
    value: float
    value_lower: float
    value_upper: float


@dataclass(frozen=True)
class ObservationPolicy:
    observation: str
    actions: list[ActionOdds]


@dataclass(frozen=True)
class PolicyPage(Page[ObservationPolicy]):
    items: list[ObservationPolicy]
    step: int
    draws: int


@dataclass(frozen=True)
class PolicyQuery:
    """Without `draws`, there are as many as fit in about `seconds`."""

    step: int = 0
    observations: Sequence[str] = ()
    draws: int | None = None
    seconds: float = 2.0
    allowed: frozenset[int] | None = None
    baseline: str | None = None


def estimate_policy(
    definition: ProblemSpec, agent: DecisionMaker, query: PolicyQuery, page: PageRequest
) -> PolicyPage:
    """`agent` is a copy, which nothing else changes meanwhile."""
    if definition.fits_features:
        raise Invalid(
            "needs_features",
            "What this agent serves depends on a case's features, so it has no table of actions. "
            "Ask for the `odds` of a case instead.",
        )
    step, learner = definition.step_of(query.step), agent.learner
    shown, cursor = page.of_slice(
        definition.observations_among(query.observations), bytes_of_actions(definition)
    )
    # One draw as it would be served, and one from the plain posterior.
    cost = 2 * learner.draw_cost(len(shown))
    affordable = max(int(query.seconds / max(cost, 1e-9)), _LEAST_DEFAULT_DRAWS)
    draws = query.draws or min(_DEFAULT_DRAWS, affordable)
    if definition.horizon == 1 or draws > _LEAST_DEFAULT_DRAWS:
        remedy = "Ask for fewer `draws` or, at horizon 1, fewer observations."
        limits.require_affordable(f"Making {draws:,} draws", draws * cost, remedy)

    def draw_values(source: TabularLearner) -> NDArray[np.float64]:
        # The same stream every time, so that a figure moves only with the counts.
        generator, indices = np.random.default_rng(0), np.array(shown, np.int64)
        return np.stack([source.draw_values(step, indices, generator) for _ in range(draws)])

    with ThreadPoolExecutor(2) as pool:
        values, served = pool.map(draw_values, (learner.posterior(), learner))
    if query.baseline is not None:
        _given_pick(definition, agent, query.baseline, shown, values, served)
    available, merit = definition.shape.available, definition.shape.sign * served
    if agent.settings.mode == "safe":
        merit = -np.argsort(agent.safe_policy.ranking[step, list(shown)])[None].astype(np.float64)
    actions = range(len(definition.actions))
    offered = available[list(shown)] & np.isin(actions, list(query.allowed or actions))
    left = offered & ~np.isin(actions, list(agent.retired))
    offered = np.where(left.any(axis=1, keepdims=True), left, offered)
    merit = np.where(offered, merit, -np.inf)
    best = merit == merit.max(axis=2, keepdims=True)
    probability = (best / best.sum(axis=2, keepdims=True)).mean(axis=0)
    figures = np.stack(
        [probability, values.mean(axis=0), *np.quantile(values, [0.05, 0.95], 0)], -1
    )
    items = [
        ObservationPolicy(
            definition.observations[observation],
            [
                ActionOdds(definition.actions[action], *rows[action])
                for action in np.flatnonzero(available[observation]).tolist()
            ],
        )
        for observation, rows in zip(shown, figures.tolist(), strict=True)
    ]
    return PolicyPage(items, cursor, step, draws)


def _given_pick(
    definition: ProblemSpec,
    agent: DecisionMaker,
    baseline: str,
    shown: Sequence[int],
    values: NDArray[np.float64],
    served: NDArray[np.float64],
) -> None:
    """Replaces the share of the (draws, observations, actions) that would go by the pick."""
    if (picks := agent.picks) is None:
        raise Invalid("invalid_request", "`baseline` is for an agent that `uses_baseline`.")
    pick, generator = definition.actions.require(baseline, "action"), np.random.default_rng(0)
    for column, observation in enumerate(shown):
        draws = round(len(values) * picks.chance_to_matter(observation))
        places = np.full(draws, picks.place(observation, pick))
        for drawn, source in ((values, picks.learner.posterior()), (served, picks.learner)):
            drawn[:draws, column] = source.draw_values(0, places, generator)
