"""Learn when to follow the baseline policy and when to overrule it, at horizon 1.

The baseline's action carries information about what its staff could see (Bareinboim, Forney and
Pearl, "Bandits with unobserved confounders"). So a second learner treats each combination of an
observation and a baseline action as an observation. For that learner, the staff's own log is
unconfounded, and so is the baseline arm of a launch.

If the baseline action carries no information, conditioning on it only divides the data. So a draw
uses the second learner with the posterior probability that it matters at the observation. If it
does, an action's mean varies between baseline actions with variance tau^2. For cells of n outcomes
with mean x, the Bayes factor compares the restricted likelihoods at tau and at 0:

    log L(tau) = sum over actions of [sum log w - log sum w - sum w (x - xbar)^2] / 2
    w = 1 / (sigma^2 / n + tau^2)
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from ctpsrl.inference.bounds import Dataset, Evidence, weigh_evidence
from ctpsrl.inference.counts import BY_PICK, OUTCOMES_A_PICK, Counts, Table
from ctpsrl.jit import Flags, Floats
from ctpsrl.learners.base import Case, LiveCounts, Policy, Prices, Prospects, Ranking, Release
from ctpsrl.learners.change_detection import NO_PICK
from ctpsrl.learners.random_streams import uniform_for
from ctpsrl.learners.tabular.learner import TabularLearner
from ctpsrl.learners.tabular.options import LearnerOptions

# The `purpose` that gives the choice between the two learners its own stream of random numbers.
_CHOOSING = 1


class BaselineTuning(NamedTuple):
    """Tuned constants. `benchmarks/picks.py` measures them; how they were set is not recorded."""

    # The candidates for tau / sigma, in units of sqrt(m (1 - m)) for a mean position m.
    spreads: tuple[float, ...] = (0.0, 0.4, 1.2)
    # The prior probabilities that the baseline action matters at no observation, at half of them,
    # and at all of them.
    prior: tuple[float, ...] = (0.5, 0.15, 0.35)


TUNING = BaselineTuning()


class BaselineLearner(TabularLearner):
    """A learner that uses the baseline action. `staff` names the baseline's dataset, if any."""

    shares_draws = False

    def __init__(
        self,
        evidence: Evidence,
        options: LearnerOptions,
        released: Iterable[Release],
        staff: str | None,
    ) -> None:
        super().__init__(evidence, options, released)
        shape, self._actions = evidence.shape, evidence.shape.actions
        combined = replace(shape, observations=shape.pairs, unavailable=frozenset())
        logs = [_by_own_action(d, shape.actions) for d in evidence.datasets if d.name == staff]
        self._second = TabularLearner(weigh_evidence(combined, logs, evidence.confidence), options)
        positions = shape.reward.position(np.array(shape.reward.values))
        self._powers = np.power.outer(positions, range(3))
        if shape.reward.is_range:
            self._powers[:, 2] = 0
        # For each combination and each action: n, the sum of x and the sum of x^2.
        self._moments = np.zeros((shape.pairs, shape.actions, 3))
        self._live: dict[tuple[int, ...], float] = {}
        self._log_factors = np.zeros(shape.observations)
        self._shares: Floats | None = None
        for log in logs:
            self._add_moments(log.counts[log.counts["outcome"] >= 0])

    def rank(
        self, cases: Sequence[Case], seed: int, first: int, bounds_version: int
    ) -> Sequence[Ranking | Policy]:
        plans = list(super().rank(cases, seed, first, bounds_version))
        self._second.apply_guard()
        for k, case in enumerate(cases):
            if uniform_for(seed, first + k, _CHOOSING) < self._probability_to_matter(case):
                [drawn] = self._second.rank([Case(self._index(case))], seed, first + k, 0)
                plans[k] = replace(drawn, source="pick", bounds_version=bounds_version)
        return plans

    def surprise(self, case: Case) -> float:
        return super().surprise(case) + self._second.surprise(Case(self._index(case)))

    def prospects(
        self,
        plan: Ranking | Policy,
        case: Case,
        allowed: Flags,
        seed: int,
        number: int,
        prices: Prices = 0.0,
    ) -> Prospects:
        if plan.source != "pick":
            return super().prospects(plan, case, allowed, seed, number, prices)
        combined = self._second.prospects(
            plan, Case(self._index(case)), allowed, seed, number, prices
        )
        return Prospects.of_single_step(case, combined.pairs)

    def _draw_twice(self, cases: Sequence[Case], step: int, draws: int) -> tuple[Floats, Floats]:
        plain, served = super()._draw_twice(cases, step, draws)
        generator = np.random.default_rng(0)
        for k, case in enumerate(cases):
            if case.baseline is not None:
                share = round(draws * self._probability_to_matter(case))
                indices = np.full(share, self._index(case))
                plain[:share, k] = self._second.posterior().draw_values(0, indices, generator)
                served[:share, k] = self._second.draw_values(0, indices, generator)
        return plain, served

    def update(self, counts: LiveCounts) -> None:
        super().update(counts)
        for cells, adds in ((counts.totals, False), (counts.added, True)):
            if cells is not None and (own := np.isin(cells["table"], [*BY_PICK.values()])).any():
                self._update_second(cells[own], adds)
        if effects := counts.design_effects.items():
            self._second.set_design_effects(
                {(o * self._actions + b, a): d for (o, a, b), d in effects if b != NO_PICK}
            )

    def _update_second(self, own: Counts, adds: bool) -> None:
        baselines, own["outcome"] = np.divmod(own["outcome"], OUTCOMES_A_PICK)
        own["observation"] = own["observation"] * self._actions + baselines
        own["table"] = np.where(own["table"] == Table.REWARDS_BY_PICK, Table.REWARDS, Table.SQUARES)
        (self._second.add_live if adds else self._second.set_live)(own)
        for index, (*cell, weight) in enumerate(own.tolist()):
            before = self._live.get(key := tuple(cell), 0.0)
            self._live[key] = before + weight if adds else weight
            own["weight"][index] = self._live[key] - before
        self._add_moments(own)

    def _add_moments(self, counts: Counts) -> None:
        is_square = (counts["table"] == Table.SQUARES)[:, None]
        terms = np.where(is_square, [0, 0, 1], self._powers[counts["outcome"]])
        cells = counts["observation"], counts["action"]
        np.add.at(self._moments, cells, terms * counts["weight"][:, None])
        changed = np.unique(counts["observation"] // self._actions)
        by_observation = self._moments.reshape(-1, self._actions, self._actions, 3)
        self._log_factors[changed], self._shares = _log_factors(by_observation[changed]), None

    def _index(self, case: Case) -> int:
        """Return the case's observation in the second learner."""
        return case.observation * self._actions + (case.baseline or 0)

    def _probability_to_matter(self, case: Case) -> float:
        factors = self._log_factors
        if self._shares is None:
            fits = [0.0, (np.logaddexp(0, factors) - np.log(2)).sum(), factors.sum()]
            self._shares = softmax(np.log(TUNING.prior) + fits)
        return float(self._shares[1] * expit(factors[case.observation]) + self._shares[2])


def _by_own_action(dataset: Dataset, actions: int) -> Dataset:
    counts = dataset.counts[np.isin(dataset.counts["table"], list(BY_PICK))]
    counts["observation"] = counts["observation"] * actions + counts["action"]
    return Dataset(dataset.name, counts, confounded=False)


def _log_factors(moments: Floats) -> Floats:
    """Return each observation's log Bayes factor, from (observations, baselines, actions, 3)."""
    rows, totals, squares = np.moveaxis(moments, -1, 0)
    is_seen = rows > 1e-6
    rows = np.where(is_seen, rows, 1.0)
    # Half a row at each end of the range keeps the mean away from 0 and 1.
    whole = (rows * is_seen).sum(axis=1, keepdims=True) + 1
    mean = (totals.sum(axis=1, keepdims=True) + 0.5) / whole
    variance = np.maximum((squares.sum(axis=1, keepdims=True) + 0.5) / whole - mean**2, 1e-12)
    between = np.multiply.outer(np.square(TUNING.spreads), variance * mean * (1 - mean))
    weights = 1 / (variance / rows + between)
    log_weights, weights = (np.log(weights) * is_seen).sum(axis=2), weights * is_seen
    weight = np.where(is_seen.any(axis=1), weights.sum(axis=2), 1.0)
    means = totals / rows
    scatter = (weights * means**2).sum(axis=2) - (weights * means).sum(axis=2) ** 2 / weight
    fits = (log_weights - np.log(weight) - scatter).sum(axis=2) / 2
    return np.asarray(np.logaddexp(fits[1], fits[2]) - np.log(2) - fits[0])
