"""Explaining an agent with features: what matters to it overall, and in one given context."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import orjson

from ctpsrl.agent.action_probabilities import ActionOdds, case_odds, case_of
from ctpsrl.agent.decision_maker import DecisionMaker
from ctpsrl.agent.feature_learner import Explanation, explain
from ctpsrl.agent.feature_model import FittedModel
from ctpsrl.agent.features import inputs_of, live_contexts, values_of
from ctpsrl.agent.records import Decision
from ctpsrl.app.agents.lifecycle import copy_of_agent
from ctpsrl.app.context import Context
from ctpsrl.domain.live_requests import OddsIn
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.learners.linear.feature_importance import MAX_EVALUATIONS, MOST_CASES

_REFERENCE_CASES, _STEPS_OF_CASES = 32, 8


@dataclass(frozen=True)
class Prediction:
    """The actions for one context, likeliest first.

    `reasons` has each feature's contribution to the lead of the first action over the second, in
    the reward's units and greatest first. It is empty unless a feature model made the choice.
    """

    actions: list[ActionOdds]
    reasons: list[tuple[str, float]]


@dataclass(frozen=True)
class Explainer:
    """A copy of an agent, with its `recent` decisions."""

    problem: ProblemSpec
    agent: DecisionMaker
    recent: Sequence[Decision]

    @property
    def _model(self) -> FittedModel:
        model: FittedModel | None = self.agent.learner.save()
        assert model is not None
        return model

    def overall(self) -> Explanation:
        return explain(self.problem, self._model, self.recent)

    def categories(self, name: str) -> list[str]:
        """Return the values of a categorical feature that the agent tells apart from all others."""
        problem = self.problem
        encoder = self._model.learner.model.design.encoder
        column = inputs_of(problem, self._model.fitted_as.labelled).categories.index(name)
        return [v for c, v in zip(encoder.leveled, encoder.levels, strict=True) if c == column]

    def predict(self, case: OddsIn) -> Prediction:
        odds, sign = case_odds(self.problem, self.agent, case), self.problem.shape.sign
        actions = sorted(odds.actions, key=lambda each: (-each.probability, -sign * each.value))
        is_modelled = self.agent.settings.mode == "learn"
        reasons = self._reasons(case, *actions[:2]) if is_modelled and len(actions) > 1 else []
        return Prediction(actions, reasons)

    def _reasons(
        self, case: OddsIn, first: ActionOdds, second: ActionOdds
    ) -> list[tuple[str, float]]:
        """Measure how far the lead falls when one feature is replaced by other cases' values.

        With d(x) the first action's expected reward minus the second's, feature j contributes
        d(x) - mean over recent cases r of d(x with r_j). Without any, r_j is a missing value.
        """
        problem, given = self.problem, case_of(self.problem, case)
        if not (values := values_of(given.features)):
            return []
        most = min(MAX_EVALUATIONS // (len(problem.actions) * len(values)), _REFERENCE_CASES)
        others = [values_of(each.features) for each in self.recent[:most]] or [{}]
        variants: list[Mapping[str, object]] = [values]
        variants += [values | {name: other.get(name)} for name in values for other in others]
        known = ({k: v for k, v in each.items() if v is not None} for each in variants)
        cases = [replace(given, features=orjson.dumps(each).decode()) for each in known]
        contexts = live_contexts(problem, cases, self._model.fitted_as.labelled)
        means = self._model.learner.estimate(contexts).means
        a, b = (problem.actions.require(each.action, "action") for each in (first, second))
        leads = (means[:, a] - means[:, b]) * (problem.reward.high - problem.reward.low)
        falls = leads[0] - np.reshape(leads[1:], (len(values), -1)).mean(axis=1)
        return sorted(zip(values, falls.tolist(), strict=True), key=lambda pair: -pair[1])


def explainer_of(context: Context, problem: str, name: str) -> Explainer:
    spec, copy = copy_of_agent(context, problem, name)
    # The very latest decisions of episodes that run side by side may all be of one step.
    most = MOST_CASES * min(spec.horizon, _STEPS_OF_CASES)
    with context.storage.read() as tx:
        row = tx.agents.require(problem, name)
        recent = tx.decisions.in_order(row.id, range(row.decisions, 0, -1), most)
    return Explainer(spec, copy, recent)
