"""Learning when to follow the staff and when to overrule them, at horizon 1.

Their pick carries what they saw (Bareinboim, Forney and Pearl, "Bandits with unobserved
confounders"). So a second learner takes each observation with each pick as an observation of its
own. To it, a log of those staff is unconfounded, as is the baseline's arm.

Picks may tell nothing, and then they only thin the outcomes out. So a draw goes by the pick with
the posterior probability that picks matter at its observation. If they do, an action's means differ
among the picks with the variance tau^2. For cells of n outcomes with the mean x, the Bayes factor
is that of the restricted likelihoods at tau and at 0, with w = 1 / (sigma^2 / n + tau^2):

    log L(tau) = sum over actions of [sum log w - log sum w - sum w (x - xbar)^2] / 2

The observations share a prior on how many of them picks matter at.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit, softmax

from ctpsrl.inference.bounds import Dataset, Evidence, weigh_evidence
from ctpsrl.inference.counts import BY_PICK, OUTCOMES_A_PICK, Counts, Table
from ctpsrl.jit import Floats
from ctpsrl.learners.tabular.learner import TabularLearner
from ctpsrl.learners.tabular.options import LearnerOptions

# tau / sigma, in units of the greatest deviation of a mean m, sqrt(m (1 - m)).
_SPREADS = np.array([0.0, 0.4, 1.2])
# That picks matter nowhere, at half of the observations, and everywhere.
_LOG_PRIOR = np.log([0.5, 0.15, 0.35])


class BaselineLearner:
    """`staff` names the dataset of the policy that picks, if there is one."""

    def __init__(self, evidence: Evidence, method: LearnerOptions, staff: str | None) -> None:
        shape, self._actions = evidence.shape, evidence.shape.actions
        by_pick = replace(shape, observations=shape.pairs, unavailable=frozenset())
        logs = [_by_own_action(d, shape.actions) for d in evidence.datasets if d.name == staff]
        self.learner = TabularLearner(weigh_evidence(by_pick, logs, evidence.confidence), method)
        positions = shape.reward.position(np.array(shape.reward.values))
        self._powers = np.power.outer(positions, range(3))
        if shape.reward.is_range:
            self._powers[:, 2] = 0
        # Of each observation with a pick, and each action: n, sum x and sum x^2.
        self._moments = np.zeros((shape.pairs, shape.actions, 3))
        self._live: dict[tuple[int, ...], float] = {}
        self._log_factors = np.zeros(shape.observations)
        self._shares: Floats | None = None
        for log in logs:
            self._add_moments(log.counts[log.counts["outcome"] >= 0])

    def place(self, observation: int, pick: int) -> int:
        return observation * self._actions + pick

    def update(self, counts: Counts, adds: bool) -> None:
        """Adds to the live counts, or sets them. Only the tables by pick are looked at."""
        own = counts[np.isin(counts["table"], list(BY_PICK.values()))]
        if not len(own):
            return
        picks, own["outcome"] = np.divmod(own["outcome"], OUTCOMES_A_PICK)
        own["observation"] = own["observation"] * self._actions + picks
        own["table"] = np.where(own["table"] == Table.REWARDS_BY_PICK, Table.REWARDS, Table.SQUARES)
        (self.learner.add_live if adds else self.learner.set_live)(own)
        for place, (*cell, weight) in enumerate(own.tolist()):
            before = self._live.get(key := tuple(cell), 0.0)
            self._live[key] = before + weight if adds else weight
            own["weight"][place] = self._live[key] - before
        self._add_moments(own)

    def _add_moments(self, counts: Counts) -> None:
        is_square = (counts["table"] == Table.SQUARES)[:, None]
        terms = np.where(is_square, [0, 0, 1], self._powers[counts["outcome"]])
        cells = counts["observation"], counts["action"]
        np.add.at(self._moments, cells, terms * counts["weight"][:, None])
        changed = np.unique(counts["observation"] // self._actions)
        by_observation = self._moments.reshape(-1, self._actions, self._actions, 3)
        self._log_factors[changed], self._shares = _log_factors(by_observation[changed]), None

    def chance_to_matter(self, observation: int) -> float:
        factors = self._log_factors
        if self._shares is None:
            fits = [0.0, (np.logaddexp(0, factors) - np.log(2)).sum(), factors.sum()]
            self._shares = softmax(_LOG_PRIOR + fits)
        return float(self._shares[1] * expit(factors[observation]) + self._shares[2])


def _by_own_action(dataset: Dataset, actions: int) -> Dataset:
    counts = dataset.counts[np.isin(dataset.counts["table"], list(BY_PICK))]
    counts["observation"] = counts["observation"] * actions + counts["action"]
    return Dataset(dataset.name, counts, confounded=False)


def _log_factors(moments: Floats) -> Floats:
    """(observations,) from (observations, picks, actions, 3)."""
    lines, totals, squares = np.moveaxis(moments, -1, 0)
    is_seen = lines > 1e-6
    lines = np.where(is_seen, lines, 1.0)
    # With half a line at each end, so that neither is ever 0.
    whole = (lines * is_seen).sum(axis=1, keepdims=True) + 1
    mean = (totals.sum(axis=1, keepdims=True) + 0.5) / whole
    variance = np.maximum((squares.sum(axis=1, keepdims=True) + 0.5) / whole - mean**2, 1e-12)
    between = np.multiply.outer(_SPREADS**2, variance * mean * (1 - mean))
    weights = 1 / (variance / lines + between)
    log_weights, weights = (np.log(weights) * is_seen).sum(axis=2), weights * is_seen
    weight = np.where(is_seen.any(axis=1), weights.sum(axis=2), 1.0)
    means = totals / lines
    scatter = (weights * means**2).sum(axis=2) - (weights * means).sum(axis=2) ** 2 / weight
    fits = (log_weights - np.log(weight) - scatter).sum(axis=2) / 2
    return np.asarray(np.logaddexp(fits[1], fits[2]) - np.log(2) - fits[0])
