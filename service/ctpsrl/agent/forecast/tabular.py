"""Worlds and players for a problem without features. The model is on the scale of log odds."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple, cast

import numpy as np
from scipy.linalg import cho_solve, solve_triangular
from scipy.special import expit, logit, softmax

from ctpsrl.agent.forecast.serving import DRAWS, offered_actions, safe_scores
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
from ctpsrl.agent.records import allowed_actions
from ctpsrl.domain.problem import Shape
from ctpsrl.inference.arrays import ratio
from ctpsrl.inference.bounds import mean_reward_interval
from ctpsrl.inference.counts import Counts, Table, cells, known_outcomes, total
from ctpsrl.jit import Floats, Integers
from ctpsrl.learners.base import Case
from ctpsrl.learners.tabular import TabularLearner

_CHAIN_STEPS = 8
# The logs' mix of observations counts as this many recent decisions.
_WEIGHT_OF_LOGGED_MIX = 200
# A mean is first shrunk as if its prior had this precision in log odds, so that 0 has finite odds.
_SHRINKAGE = 4.0


def _cases(situation: Situation) -> Counter[tuple[int, str | None]]:
    """Count the expected requests by observation and allowed actions."""
    met = Counter((each.observation, each.allowed) for each in situation.recent)
    logged = sum(each.rows(situation.problem.shape) for each in situation.datasets)
    live = _moments(situation.problem.shape, [situation.live])[0, :, :-1]
    rows = (logged + live).sum(axis=1)
    weight = _WEIGHT_OF_LOGGED_MIX / max(rows.sum(), _WEIGHT_OF_LOGGED_MIX)
    seen = Counter(each.observation for each in situation.recent)
    for (observation, allowed), count in met.items():
        met[observation, allowed] += weight * rows[observation] * count / seen[observation]
    met.update({(o, None): weight * rows[o] for o in rows.nonzero()[0].tolist() if not seen[o]})
    return met


def effort(situation: Situation) -> Effort:
    shape, cases = situation.problem.shape, len(_cases(situation))
    outcomes = len(shape.reward.values)
    cells = cases * shape.actions
    step = 1.5e-4 + shape.pairs * (4e-8 + 2e-10 * shape.actions) + 1e-10 * shape.actions**3
    draws = (DRAWS + cases) * shape.actions * (2e-7 + 8e-8 * outcomes + 1e-9 * shape.actions)
    learning = shape.pairs * (1e-6 + 6e-7 * outcomes * (outcomes > 2))
    world = _CHAIN_STEPS * step + 4e-4 + shape.pairs * (1e-6 + 1e-7 * outcomes)
    return Effort(BURN_IN * step, world, 5e-4 + draws + learning, 2e-4 + 3e-7 * cells)


def _moments(shape: Shape, parts: Iterable[Counts]) -> Floats:
    """Return the number of rewards, and the sums of their positions and of the squares.

    The result is (3, observations, actions + 1), with zeros in the last column.
    """
    counts = total(parts)
    positions = shape.reward.position(np.array(shape.reward.values))
    found = known_outcomes(shape, counts, Table.REWARDS) @ np.power.outer(positions, range(3))
    if shape.reward.is_range:
        found[:, 2] = known_outcomes(shape, counts, Table.SQUARES).sum(axis=1)
    return np.pad(found.T.reshape(3, -1, shape.actions), ((0, 0), (0, 0), (0, 1)))


class _Estimates(NamedTuple):
    """Shrunk `means`, and a normal approximation of the likelihood of the log odds around them."""

    means: Floats
    log_odds: Floats
    precisions: Floats

    @classmethod
    def of(cls, moments: Floats, around: Floats | float, noise: Noise) -> "_Estimates":
        rows, totals, _ = moments
        weight = _SHRINKAGE * noise.dispersion / (around * (1 - around))
        means = (totals + weight * around) / (rows + weight)
        slopes = means * (1 - means)
        log_odds = logit(means) + ratio(totals - rows * means, rows * slopes)
        return cls(means, log_odds, rows * slopes / noise.dispersion)


class _Posterior(NamedTuple):
    """The terms of the model given its hyperparameters, with each later one integrated out."""

    centres: Floats
    own_variances: Floats
    precisions: Floats
    evidence: Floats
    row_precisions: Floats
    root: Floats
    action_means: Floats


class TabularSimulator:
    def __init__(self, situation: Situation) -> None:
        problem, agent, met = situation.problem, situation.agent, _cases(situation)
        self._shape = shape = problem.shape
        self._learner = cast(TabularLearner, agent.learner)
        is_kept = np.ones((shape.observations, shape.actions + 1), bool)
        for _, observation, action in agent.learner.released:
            is_kept[observation, action] = False
        logs = situation.datasets
        confounded = _moments(shape, (each.counts for each in logs if each.confounded)) * is_kept
        trusted = _moments(shape, (each.counts for each in logs if not each.confounded)) * is_kept
        trusted += _moments(shape, [situation.live]) + _baseline_moments(situation)

        rows, totals, squares = known = trusted + confounded
        cells = np.count_nonzero(rows)
        unexplained = (squares - ratio(totals**2, rows)).sum() / max(
            1 - cells / (rows.sum() + 1), 0.1
        )
        if situation.baseline.dataset:
            [own] = (d for d in agent.evidence.datasets if d.name == situation.baseline.dataset)
            trusted[..., -1] += _moments(shape, [own.logged_counts]).sum(axis=2)
        self.noise = noise = Noise.of(shape.reward, rows.sum(), totals.sum(), unexplained)
        self._has_log = bool(confounded.any())
        logged = _Estimates.of(confounded.sum(axis=2, keepdims=True), noise.level, noise).means
        by_action = _Estimates.of(confounded, logged, noise)
        self._logged, self._leads = logit(logged), logit(by_action.means) - logit(logged)
        # The normal terms affect only the share of the rows in which the log took another action.
        taken = ratio(confounded[0], confounded[0].sum(axis=1, keepdims=True) + 1)
        self._taken, self._logged_errors = taken, taken**2 / (by_action.precisions + _SHRINKAGE)
        around = _Estimates.of(known.sum(axis=2, keepdims=True), noise.level, noise).means
        self._trusted = _Estimates.of(trusted, around, noise)

        bounds = agent.evidence.bounds[Table.REWARDS]
        ends = (shape.reward.position(end) for end in mean_reward_interval(shape.reward, bounds))
        lower, upper = (np.pad(end.reshape(-1, shape.actions), ((0, 0), (0, 1))) for end in ends)
        is_kept[:, -1] = False
        self._bounds = np.where(is_kept, lower, 0), np.where(is_kept, upper, 1)

        cases = [Case(o, offered=_set(allowed)) for o, allowed in met]
        observations, counts = np.array([o for o, _ in met]), np.array([*met.values()], float)
        offered = offered_actions(situation, cases)
        self.audience = Audience(observations, counts / counts.sum(), offered)
        self.fixed = ((1 - bounds.slack).reshape(-1, shape.actions) * is_kept[:, :-1])[observations]
        self.safe_scores = safe_scores(agent, cases)
        every = total([situation.live, *(each.counts for each in logs)])
        self._frequencies = _reward_frequencies(shape, every)

    def _condition(self, normals: Floats) -> tuple[float, _Posterior]:
        prior = Hyperparameters.of(normals, self.noise, self._has_log)
        _, log_odds, measured = self._trusted
        loadings = 1 - self._taken
        centres = self._logged + prior.trust * self._leads
        own = (loadings * prior.both) ** 2 + self._logged_errors
        weights, residuals = measured / (1 + measured * own), log_odds - centres
        precisions, evidence = loadings**2 * weights, loadings * weights * residuals
        rows, row_evidence = prior.context**-2 + precisions.sum(axis=1), evidence.sum(axis=1)
        count, common = precisions.shape[1], (prior.level / prior.action) ** 2
        matrix = (np.eye(count) - common / (1 + count * common)) / prior.action**2
        matrix += np.diag(precisions.sum(axis=0)) - precisions.T @ (precisions / rows[:, None])
        root = np.linalg.cholesky(matrix)
        target = evidence.sum(axis=0) - (row_evidence / rows) @ precisions
        means = cho_solve((root, True), target, check_finite=False)
        fit = (row_evidence**2 / rows).sum() + target @ means - (weights * residuals**2).sum()
        volume = np.log1p(measured * own).sum() + np.log(rows * prior.context**2).sum()
        volume += 2 * np.log(root.diagonal() * prior.action).sum() + np.log1p(count * common)
        return (fit - volume) / 2, _Posterior(centres, own, precisions, evidence, rows, root, means)

    def worlds(self, generator: np.random.Generator) -> Iterator[Floats]:
        _, log_odds, measured = self._trusted
        for found in markov_chain(self._condition, _CHAIN_STEPS, generator):
            normals = generator.normal(size=len(found.root))
            actions = found.action_means + solve_triangular(found.root.T, normals)
            rows = found.evidence.sum(axis=1) - found.precisions @ actions
            rows = generator.normal(rows / found.row_precisions, found.row_precisions**-0.5)
            expected = found.centres + (1 - self._taken) * (actions + rows[:, None])
            precisions = measured + 1 / found.own_variances
            means = expected + measured * (log_odds - expected) / precisions
            drawn = expit(generator.normal(means, precisions**-0.5))
            yield drawn.clip(*self._bounds)[self.audience.observations]

    def player(self) -> "_Player":
        observations = self.audience.observations
        return _Player(self._learner.copy(), self._shape, observations, self._frequencies)


def _set(allowed: str | None) -> frozenset[int] | None:
    return None if allowed is None else frozenset(allowed_actions(allowed) or ())


def _baseline_moments(situation: Situation) -> Floats:
    shape, outcomes = situation.problem.shape, situation.baseline_outcomes
    moments = np.zeros((shape.observations, shape.actions + 1, 3))
    positions = shape.reward.position(np.array([each.learned_reward for each in outcomes], float))
    observations = np.array([each.observation for each in outcomes], int)
    places = observations, situation.baseline.columns[observations]
    np.add.at(moments, places, np.power.outer(positions, range(3)))
    return np.moveaxis(moments, 2, 0)


def _reward_frequencies(shape: Shape, counts: Counts) -> Floats | None:
    """With more than two declared rewards, return each pair's smoothed counts of them."""
    if len(shape.reward.values) <= 2:
        return None
    own = known_outcomes(shape, counts, Table.REWARDS).toarray()
    return np.asarray(own + (own.sum(axis=0) + 1) / (own.sum() + 1))


class _Player(Player):
    def __init__(
        self,
        learner: TabularLearner,
        shape: Shape,
        observations: Integers,
        frequencies: Floats | None,
    ) -> None:
        self._learner, self._shape = learner, shape
        self._observations, self._frequencies = observations, frequencies

    def scores(self, cases: Integers, seed: int) -> Floats:
        generator = np.random.default_rng(seed)
        return self._shape.sign * self._learner.draw_values(0, self._observations[cases], generator)

    def learn(self, outcomes: Outcomes) -> None:
        cases, actions = outcomes.counts.nonzero()
        counts, totals, squares = (each[cases, actions] for each in outcomes)
        observations, reward = self._observations[cases], self._shape.reward
        weights = np.column_stack([counts - totals, totals])[:, -len(reward.values) :]
        if self._frequencies is not None:
            usual = self._frequencies[observations * self._shape.actions + actions]
            positions = reward.position(np.array(reward.values))
            weights = counts[:, None] * _tilted(usual, positions, totals / counts)
        rows, values = (weights > 0).nonzero()
        parts = [
            cells(Table.REWARDS, observations[rows], actions[rows], values, weights[rows, values])
        ]
        if reward.is_range:
            parts.append(cells(Table.SQUARES, observations, actions, 0, squares))
        self._learner.add_live(total(parts))


def _tilted(frequencies: Floats, positions: Floats, means: Floats) -> Floats:
    """Return the distributions with these means that are closest to the `frequencies`."""
    slopes, logarithms = np.zeros((len(means), 1)), np.log(frequencies)
    for step in 64 * 0.5 ** np.arange(16):
        shares = softmax(logarithms + slopes * positions, axis=1)
        slopes += step * np.sign(means - shares @ positions)[:, None]
    return np.asarray(shares)
