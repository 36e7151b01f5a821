"""Worlds and players for a problem with features.

A world is linear in the basis functions of the agent's model. It leaves out the logs' signals,
which were fitted to the very rows that would weigh them. A sample of real contexts is the audience.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ctpsrl.agent.feature_learner import scaled_costs
from ctpsrl.agent.feature_model import FittedModel
from ctpsrl.agent.forecast.samples import ROWS_KEPT, contexts_of, sample_of, typical_cases
from ctpsrl.agent.forecast.serving import offered_actions, safe_scores
from ctpsrl.agent.forecast.situation import Situation
from ctpsrl.agent.forecast.worlds import (
    BURN_IN,
    Audience,
    Effort,
    Hyperparameters,
    Noise,
    Outcomes,
    Player,
    markov_chain,
)
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.jit import Floats, Integers
from ctpsrl.learners.linear.cases import TrainingRows
from ctpsrl.learners.linear.design import Regressors
from ctpsrl.learners.linear.fit import fit_model
from ctpsrl.learners.linear.hyperparameters import tune_spreads
from ctpsrl.learners.linear.learner import LinearLearner
from ctpsrl.learners.linear.posterior import Factor, factorise, mean_weights, project, solve
from ctpsrl.learners.linear.prior import INITIAL_SPREADS, Group, lay_out
from ctpsrl.learners.linear.sums import Sums
from ctpsrl.learners.linear.thompson import draw
from ctpsrl.learners.linear.tuning import TUNING
from ctpsrl.learners.random_streams import this_thread

_CHAIN_STEPS = 2


def effort(situation: Situation) -> Effort:
    actions, fitted = len(situation.problem.actions), _fitted(situation)
    size = max(fitted.learner.model.design.width / TUNING.basis_size, 1) ** 2
    step = 3e-4 * (actions + 1)
    reading = 0.5 + 2e-3 * len(situation.problem.features) + 0.03 * actions
    update = 5e-4 + 8e-4 * actions * size
    return Effort(
        reading + BURN_IN * step, _CHAIN_STEPS * step + update / 2, update, 2e-4 + 4e-5 * actions
    )


def _fitted(situation: Situation) -> FittedModel:
    fitted: FittedModel | None = situation.agent.learner.save()
    assert fitted is not None
    return fitted


class FeatureSimulator:
    """Inside this class, as in the linear learner, the best reward has the position 1."""

    def __init__(self, situation: Situation) -> None:
        problem, fitted, generator = situation.problem, _fitted(situation), np.random.default_rng(0)
        self._problem, self._learner, actions = problem, fitted.learner, len(problem.actions)
        logs = [d for d in situation.datasets if d.name in situation.rows]
        samples = {d: found for d in logs if (found := sample_of(situation, d, generator))}
        if situation.baseline.dataset not in (None, *(each.name for each in samples)):
            detail = "The rows of the baseline's log are not stored here. Upload that log again."
            raise Invalid("needs_rows", detail)
        outcomes = situation.baseline_outcomes
        positions = problem.reward.position(np.array([d.learned_reward for d in outcomes], float))
        columns = situation.baseline.columns[[each.observation for each in outcomes]]
        baseline = TrainingRows.of(
            contexts_of(problem, outcomes), columns, self._oriented(positions)
        )
        if fitted.fitted_as.is_blank and outcomes:
            self._learner = _first_learner(fitted.learner, baseline)

        model = self._learner.model
        plain = replace(model.design, logs=(), summary=np.empty((0, 0)), summary_offset=np.empty(0))
        trusted, confounded = Sums.zero(plain, actions + 1), Sums.zero(plain, actions + 1)
        kept, learned = np.r_[: plain.own, -1], self._learner.sums + model.logged
        trusted.products[:actions] = learned.products[:, kept][..., kept]
        trusted.add_rows(plain, baseline)
        as_baseline = Sums.zero(plain, actions + 1)
        for dataset, sample in samples.items():
            rows = TrainingRows.of_batch(sample, problem)
            # A sample is only as precise as its own number of rows.
            scale = min(ROWS_KEPT / len(situation.rows) / rows.weights.sum(), 1)
            rows = replace(rows, weights=scale * rows.weights)
            if dataset.confounded:
                confounded.add_rows(plain, rows)
            if dataset.name == situation.baseline.dataset:
                as_baseline.add_rows(plain, replace(rows, actions=np.full(len(rows), actions)))
        self._layout, self._design = lay_out(plain), plain
        self._estimate_noise(trusted.products + confounded.products)
        self._has_log = bool(confounded.counts.any())
        self._products = (trusted + as_baseline).products
        self._logged, self._leads = self._logged_weights(confounded.products)

        cases = typical_cases(situation, [*samples.values()], self._learner, generator)
        observations = np.array([case.observation for case in cases])
        shares, offered = np.full(len(cases), 1 / len(cases)), offered_actions(situation, cases)
        self.audience = Audience(observations, shares, offered)
        self.fixed, self.safe_scores = np.zeros(offered.shape), safe_scores(situation.agent, cases)
        self._regressors = model.design.regressors(contexts_of(problem, cases), actions)
        self._costs = scaled_costs(problem, fitted)

    def _oriented(self, positions: Floats) -> Floats:
        return positions if self._problem.goal == "max" else 1 - positions

    def _estimate_noise(self, products: Floats) -> None:
        rows, total = products[:, 0, 0].sum(), products[:, 0, -1].sum()
        layout = self._layout._replace(squares=1e-12, means=self._layout.means.copy())
        layout.means[0] = total / max(rows, 1)
        unexplained = factorise(products, layout, INITIAL_SPREADS).shared[-1, -1] ** 2
        total = total if self._problem.goal == "max" else rows - total
        self.noise = Noise.of(self._problem.reward, rows, total, unexplained)

    def _logged_weights(self, products: Floats) -> tuple[Floats, Floats]:
        """Regress the confounded rewards on the context, and find what each action adds to that."""
        if not self._has_log:
            level = self._oriented(np.array(self.noise.level))
            return level * np.eye(self._design.own)[0], np.zeros((len(products), self._design.own))

        def regress(sums: Floats) -> Floats:
            spreads = tune_spreads(sums, self._layout, INITIAL_SPREADS)
            return mean_weights(factorise(sums, self._layout, spreads), self._design.common)

        [logged] = regress(products.sum(axis=0, keepdims=True))
        return logged, (regress(products) - logged) * (products[:, :1, 0] > 0)

    def _condition(self, normals: Floats) -> tuple[float, tuple[Floats, Factor]]:
        noise = self.noise
        prior = Hyperparameters.of(normals, noise, self._has_log)
        spreads = np.full(len(Group), prior.both)
        spreads[[Group.LEVEL, Group.COMMON, Group.ACTION]] = (
            prior.level,
            prior.context,
            prior.action,
        )
        # Spreads are in log odds, and the linear model's are in standard deviations of the noise.
        spreads *= noise.level * (1 - noise.level) / math.sqrt(noise.variance)
        centres, products = self._logged + prior.trust * self._leads, self._products.copy()
        explained = np.einsum("aij,aj->ai", products[:, :-1, :-1], centres)
        products[:, -1, -1] += (centres * (explained - 2 * products[:, :-1, -1])).sum(axis=1)
        products[:, :-1, -1] -= explained
        products[:, -1, :-1] -= explained
        layout = self._layout._replace(means=np.zeros_like(self._layout.means))
        factor = factorise(products, layout, spreads)
        volume = np.log(factor.own.diagonal(0, 1, 2) * spreads[layout.own]).sum()
        volume += np.log(factor.shared.diagonal()[:-1] * spreads[layout.shared]).sum()
        return -(factor.shared[-1, -1] ** 2) / (2 * noise.variance) - volume, (centres, factor)

    def worlds(self, generator: np.random.Generator) -> Iterator[Floats]:
        basis, deviation = (
            self._regressors.own[:, : self._design.own],
            math.sqrt(self.noise.variance),
        )
        for centres, factor in markov_chain(self._condition, _CHAIN_STEPS, generator):
            normals = generator.normal(0, deviation, centres.size + len(factor.shared))
            weights = centres + solve(*factor, self._design.common, normals)
            yield self._oriented((basis @ weights.T).clip(0, 1))

    def player(self) -> "_Player":
        learner = LinearLearner(self._learner.model, self._learner.actions, self._learner.sums)
        return _Player(self._problem, learner, self._regressors, self._costs)


def _first_learner(blank: LinearLearner, rows: TrainingRows) -> LinearLearner:
    """Give an agent that has no model yet the design that such rows will lead it to."""
    some = rows[: 10 * TUNING.centres]
    model = fit_model(blank.actions, live=replace(some, actions=np.zeros(len(some), np.int64)))
    return LinearLearner(replace(model, spreads=blank.model.spreads), blank.actions)


class _Player(Player):
    def __init__(
        self, problem: ProblemSpec, learner: LinearLearner, regressors: Regressors, costs: Floats
    ) -> None:
        self._problem, self._learner = problem, learner
        self._regressors, self._costs = regressors, costs

    def scores(self, cases: Integers, seed: int) -> Floats:
        learner, reward = self._learner, self._problem.reward
        means, own, loadings = project(*learner.factor, *self._regressors)
        self.expected, projection = means, (means[cases], own[cases], loadings[cases])
        drawn, _ = draw(this_thread.streams, seed, 0, projection, *learner.noises())
        return np.asarray((drawn - learner.charged(self._costs)) * (reward.high - reward.low))

    def learn(self, outcomes: Outcomes) -> None:
        counts, totals, squares = outcomes
        if self._problem.goal == "min":
            totals, squares = counts - totals, counts - 2 * totals + squares
        sums, (own, signals) = (
            Sums.zero(self._learner.model.design, counts.shape[1]),
            self._regressors,
        )
        for action, products in enumerate(sums.products):
            vectors = np.hstack([own, signals[:, action]])
            products[:-1, :-1] = vectors.T @ (counts[:, [action]] * vectors)
            products[-1, :-1] = products[:-1, -1] = totals[:, action] @ vectors
            products[-1, -1] = squares[:, action].sum()
        self._learner.add_sums(sums)
