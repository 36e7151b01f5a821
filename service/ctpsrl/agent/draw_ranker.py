"""Rank the actions at each step of an episode with features, by the weights that it drew."""

from collections.abc import Callable, Sequence

import numpy as np

from ctpsrl.agent.decision_maker import DecisionMaker
from ctpsrl.agent.feature_model import FittedModel
from ctpsrl.agent.features import live_contexts
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.jit import Floats
from ctpsrl.learners.base import Case, Draw, Ranking

# This limits the memory for the regressors of one batch. The rest are computed one at a time.
_MAX_PREPARED_CELLS = 20_000_000


def _identity(case: Case) -> tuple[object, ...]:
    return case.observation, case.features, case.step, case.previous_action, case.previous_reward


class DrawRanker:
    """Uses only the parts of a model that never change, so any thread may call it."""

    def __init__(
        self, maker: DecisionMaker, problem: ProblemSpec, fitted: FittedModel, revision: int
    ) -> None:
        self._maker, self._problem, self._model = maker, problem, fitted.learner.model
        state = fitted.fitted_as
        self.version = revision, state.version
        self._labelled, self._is_on_scale = state.labelled, state.is_on_scale(problem)

    def prepared(self, likely: Sequence[Case]) -> Callable[[Draw, Case], Ranking]:
        """Return a function that ranks any case, and is faster for the `likely` ones.

        A case may yet change, if its previous step is decided or rewarded before the commit.
        """
        cells = len(self._problem.actions) * self._model.design.width
        likely = likely[: _MAX_PREPARED_CELLS // cells]
        known = dict(zip(map(_identity, likely), self._inputs(likely), strict=True))

        def follow(draw: Draw, case: Case) -> Ranking:
            if draw.source == "safe":
                safest = self._maker.safe_rankings([case])[0].tolist()
                return Ranking(safest, "safe", draw.bounds_version)
            vectors, expected = known.get(_identity(case)) or self._inputs([case])[0]
            weights = draw.weights[: len(vectors)]
            values = np.einsum("ai,ai->a", weights, vectors[: len(weights)])
            order = (-values).argsort(kind="stable").tolist()
            return Ranking(order, draw.source, draw.bounds_version, expected)

        return follow

    def _inputs(self, cases: Sequence[Case]) -> list[tuple[Floats, list[float] | None]]:
        """Return each case's regressors (actions, width), and the rewards that are expected."""
        if not cases:
            return []
        problem, model = self._problem, self._model
        states = live_contexts(problem, cases, self._labelled)
        vectors = model.design.regressors(
            states, max(len(problem.actions), model.design.actions)
        ).vectors()
        vectors = vectors[:, : len(problem.actions)]
        if not (
            model.rewards and self._is_on_scale and len(problem.actions) == model.design.actions
        ):
            return [(each, None) for each in vectors]
        expected = model.rewards[0].predict(vectors, [case.step for case in cases]).tolist()
        return list(zip(vectors, expected, strict=True))
