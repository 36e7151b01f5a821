"""The learner for problems with features, and an explanation of what it learned."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from ctpsrl.agent.feature_model import FittedModel
from ctpsrl.agent.features import inputs_of, live_contexts
from ctpsrl.agent.records import Decision
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.rows import RowBatch
from ctpsrl.jit import Flags, Floats, records
from ctpsrl.learners.base import (
    Assessment,
    Case,
    Draw,
    Learner,
    Policy,
    Prices,
    Prospect,
    Prospects,
    Ranking,
)
from ctpsrl.learners.linear.cases import Contexts
from ctpsrl.learners.linear.feature_importance import importances, log_uses
from ctpsrl.learners.linear.transitions import Returns
from ctpsrl.learners.linear.tuning import EPISODES

_DEFAULT_DRAWS, _MAX_DRAWN_VALUES = 400, 100_000
_DEVIATIONS_FOR_90_PERCENT = float(ndtri(0.95))
# A draw passes once through the Cholesky factor of the posterior.
_SECONDS_PER_FACTOR_ENTRY = 3e-10


class FeatureLearner(Learner[FittedModel]):
    """Serves from a fitted linear model, and ignores the live counts.

    It has no guard. An action is served where it suits the case, so its live mean may exceed
    bounds that are true on average over all cases.
    """

    def __init__(self, problem: ProblemSpec) -> None:
        self._problem, self._model = problem, FittedModel.starting(problem)

    def configure(self, problem: ProblemSpec, retired: frozenset[int]) -> None:
        self._problem = problem

    def save(self) -> FittedModel:
        return self._model

    def load(self, model: FittedModel) -> None:
        self._model = model

    def copy(self) -> Self:
        other = copy.copy(self)
        other.load(self._model.copy())
        return other

    def rank(
        self, cases: Sequence[Case], seed: int, first: int, bounds_version: int
    ) -> Sequence[Ranking | Draw]:
        problem, model = self._problem, self._model
        if problem.horizon > 1:
            drawn, design = (
                model.learner.draw_weights(seed, first, len(cases)),
                model.fitted_as.design,
            )
            if problem.costs:
                charged = model.learner.charged(scaled_costs(problem, model))
                for weights in drawn:
                    # The first regressor is the constant.
                    weights[:, 0] -= charged
            return [Draw(weights, design, "posterior", bounds_version) for weights in drawn]
        contexts = live_contexts(problem, cases, model.fitted_as.labelled)
        costs = scaled_costs(problem, model) if problem.costs else None
        rankings, _, means, net = model.learner.rank(contexts, seed, first, costs)
        # The model may already have an action that was declared after these requests were made.
        known = rankings[rankings < len(problem.actions)].reshape(len(cases), -1).tolist()
        # Its predictions are meaningless until it has been fitted to the present reward range.
        is_current = model.fitted_as.is_on_scale(problem)
        expected = self._rewards(means).tolist() if is_current else [None] * len(cases)
        values = self._rewards(net)
        return [
            Ranking(actions, "posterior", bounds_version, expected[k], values[k])
            for k, actions in enumerate(known)
        ]

    def prospects(
        self,
        plan: Ranking | Policy,
        case: Case,
        allowed: Flags,
        seed: int,
        number: int,
        prices: Prices = 0.0,
    ) -> Prospects | None:
        if not isinstance(plan, Ranking) or plan.expected is None:
            return None
        pairs, served = records(Prospect, len(allowed)), next(a for a in plan.actions if allowed[a])
        shape = self._problem.shape
        merits = shape.sign * np.array(plan.expected[: len(allowed)]) - shape.action_costs - prices
        pairs["passed"], pairs["cost"] = allowed, np.maximum(merits[served] - merits, 0)
        pairs[served].passed = 0.0
        return Prospects.of_single_step(case, pairs)

    def rank_safely(self, cases: Sequence[Case]) -> NDArray[np.uint16] | None:
        if (safe := self._model.safe) is None:
            return None
        return safe.rank(self._problem, cases)

    def worst_cases(self, cases: Sequence[Case]) -> Floats | None:
        return None if (safe := self._model.safe) is None else safe.values(self._problem, cases)

    def assess(
        self, cases: Sequence[Case], step: int, draws: int | None, seconds: float
    ) -> Assessment:
        actions, learner = len(self._problem.actions), self._model.learner
        draws = draws or min(_DEFAULT_DRAWS, _MAX_DRAWN_VALUES // actions)
        contexts = live_contexts(self._problem, cases, self._model.fitted_as.labelled)
        means, deviations = learner.estimate(contexts)
        if self._problem.horizon > 1:
            deviations = np.hypot(deviations, EPISODES.approximation_error * learner.noises()[0])
        sides = np.array([0, -1, 1]) * self._problem.shape.sign * _DEVIATIONS_FOR_90_PERCENT
        estimates = (means + np.multiply.outer(sides, deviations))[..., :actions]
        costs, shifts = scaled_costs(self._problem, self._model), self._problem.shape.net_shifts
        if self._problem.horizon > 1:
            regressors = learner.model.design.regressors(contexts, learner.actions)
            scores = np.array(
                [regressors.values(each) for each in learner.draw_weights(0, 0, draws)]
            )
            unit, least, most, _ = Returns.of(self._problem.shape)
            net = (estimates - costs[:actions]).clip(least[step], most[step])
            return Assessment((scores - learner.charged(costs))[..., :actions], unit * net)
        drawn = learner.rank(contexts[np.tile(np.arange(len(cases)), draws)], 0, 0, costs).values
        scores = self._problem.shape.sign * self._rewards(drawn).reshape(draws, len(cases), -1)
        return Assessment(scores[..., :actions], self._rewards(estimates.clip(0, 1)) + shifts)

    def mean_values(self, rows: RowBatch) -> Floats:
        problem, contexts = self._problem, Contexts.of_batch(rows, self._problem)
        if len(problem.observations) > 1 and not self._model.fitted_as.labelled:
            contexts = Contexts(contexts.numbers, contexts.categories[:, 1:])
        learner = self._model.learner
        weights, size = learner.weights(), learner.model.design.batch_size
        means = np.empty((len(rows), learner.actions))
        for start in range(0, len(rows), size):
            some = learner.model.design.regressors(contexts[start : start + size], learner.actions)
            means[start : start + size] = some.values(weights)
        return self._rewards(means)[:, : len(problem.actions)] + problem.shape.net_shifts

    def draw_cost(self, cases: int) -> float:
        return cases * self._model.learner.factor.own.size * _SECONDS_PER_FACTOR_ENTRY

    def _rewards(self, positions: Floats) -> Floats:
        """Convert from the model's scale, on which 0 is the worst reward and 1 is the best."""
        worst, unit = _scale(self._problem, self._model)
        return worst + positions * unit


def _scale(problem: ProblemSpec, fitted: FittedModel) -> tuple[float, float]:
    """Return the rewards that are the origin and the unit of the model's scale."""
    low, high = fitted.fitted_as.ends or (problem.reward.low, problem.reward.high)
    width = (high - low) or 1.0
    return (low, width) if problem.goal == "max" else (low + width, -width)


def scaled_costs(problem: ProblemSpec, fitted: FittedModel) -> Floats:
    """Return the cost of each of the model's actions, on the model's scale."""
    costs = np.zeros(fitted.learner.actions)
    costs[: len(problem.actions)] = problem.shape.action_costs
    return costs / abs(_scale(problem, fitted)[1])


@dataclass(frozen=True)
class Explanation:
    """What a model relies on in some recent `cases`, in the reward's units. Gains are positive.

    `importances` is the reward that would be lost without each feature, greatest first. `logs` has
    each confounded log's names, its use, and the gains from imitating it and from believing it.
    """

    cases: int
    importances: list[tuple[str, float]]
    logs: list[tuple[tuple[str, ...], str, float, float]]


def unknown_categories(
    problem: ProblemSpec, fitted: FittedModel, recent: Sequence[Decision]
) -> dict[str, float]:
    """Return, by feature, the share of these decisions whose category the model does not know."""
    labelled = fitted.progress.labelled
    cases = live_contexts(problem, recent, labelled)
    names = inputs_of(problem, labelled).categories
    shares = fitted.learner.model.design.encoder.unknown_shares(cases)
    return {
        name: shares[k]
        for k, name in enumerate(names)
        if k in shares and name in problem.feature_names
    }


def explain(problem: ProblemSpec, fitted: FittedModel, recent: Sequence[Decision]) -> Explanation:
    labelled, span = fitted.progress.labelled, problem.reward.high - problem.reward.low
    cases = live_contexts(problem, recent, labelled)
    names = chain(*inputs_of(problem, labelled))
    lost = span * importances(fitted.learner, cases, scaled_costs(problem, fitted))
    losses = zip(names, lost.tolist(), strict=True)
    logs = [
        (each.names, str(each.use), span * each.imitating.mean, span * each.believing.mean)
        for each in log_uses(fitted.learner, cases)
    ]
    return Explanation(len(cases), sorted(losses, key=lambda pair: -pair[1]), logs)
